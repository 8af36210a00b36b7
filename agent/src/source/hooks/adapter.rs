//! Decodes what an adapter's driver reports about its firmware and its health.

use std::fs;

use rdmatrace_records as raw;

use super::format::Format;
use crate::model::{
    Device, Errno, Event, FirmwareCommand, FirmwareOpcode, FirmwareStatus, HealthReport, Subject,
};

/// `MLX5_DRIVER_STATUS_ABORTED`
const STATUS_DRIVER_ABORTED: u8 = 0xfe;

/// The RDMA device of a PCI function or a subfunction, if it has one.
pub fn rdma_device(bus_device: &str) -> Option<Device> {
    ["pci", "auxiliary"].iter().find_map(|bus| {
        let mut devices =
            fs::read_dir(format!("/sys/bus/{bus}/devices/{bus_device}/infiniband")).ok()?;
        Some(Device::new(devices.next()?.ok()?.file_name().to_str()?, None))
    })
}

/// A command that the firmware refused or never answered. `None` if the driver did not send it.
pub fn firmware_command(record: &raw::FirmwareCommand) -> Option<Event> {
    let errno = Errno::of_result(record.head.value)?;
    let [opcode_high, opcode_low, .., modifier_high, modifier_low] = record.command;
    let [status, _, _, _, syndrome @ ..] = record.answer;
    let is_answered = match errno {
        Errno::ETIMEDOUT => false,
        // The adapter is down, and the driver made the answer up.
        Errno::ENXIO => return None,
        _ if status == 0 || status == STATUS_DRIVER_ABORTED => return None,
        _ => true,
    };
    Some(Event::FirmwareCommand(FirmwareCommand {
        opcode: FirmwareOpcode(u16::from_be_bytes([opcode_high, opcode_low]).into()),
        op_mod: u16::from_be_bytes([modifier_high, modifier_low]),
        firmware_status: is_answered.then_some(FirmwareStatus(status.into())),
        syndrome: is_answered.then_some(u32::from_be_bytes(syndrome)),
    }))
}

/// The tracepoint `devlink_health_report`. `None` for an adapter that has no RDMA device.
pub fn health_report(format: &Format, record: &[u8]) -> Option<(Subject, Event)> {
    let device = rdma_device(&format.text(record, "dev_name")?)?;
    let report = HealthReport {
        reporter: format.text(record, "reporter_name")?,
        text: format.text(record, "msg").unwrap_or_default(),
    };
    Some((Subject { device: Some(device), ..Subject::default() }, Event::DeviceHealth(report)))
}

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable;

    use super::*;

    fn create_qp(error: i32, status: u8) -> Option<Event> {
        let mut record = raw::FirmwareCommand::zeroed();
        record.head.value = -error;
        record.command = [0x05, 0x00, 0, 9, 0, 0, 0, 2];
        record.answer = [status, 0, 0, 0, 0x00, 0x65, 0x43, 0x21];
        firmware_command(&record)
    }

    #[test]
    fn an_answer_is_read_only_if_the_firmware_gave_it() {
        let unanswered = FirmwareCommand {
            opcode: FirmwareOpcode::CREATE_QP,
            op_mod: 2,
            firmware_status: None,
            syndrome: None,
        };
        let refused = FirmwareCommand {
            firmware_status: Some(FirmwareStatus::BAD_PARAM_ERR),
            syndrome: Some(0x65_4321),
            ..unanswered
        };
        assert_eq!(create_qp(libc::EREMOTEIO, 3), Some(Event::FirmwareCommand(refused)));
        assert_eq!(create_qp(libc::ETIMEDOUT, 3), Some(Event::FirmwareCommand(unanswered)));
        assert_eq!(create_qp(libc::ENXIO, 3), None);
        assert_eq!(create_qp(libc::EIO, STATUS_DRIVER_ABORTED), None);
        assert_eq!(create_qp(libc::ENOMEM, 0), None);
    }
}
