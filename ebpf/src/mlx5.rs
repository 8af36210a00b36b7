//! Commands that mlx5's firmware refuses.
//!
//! The `mlx5_cmd` tracepoint reports these too, but attaching to it would keep the driver from being
//! unloaded. The firmware's interface fixes the headers of a command and its answer.

use aya_ebpf::macros::{kprobe, kretprobe};
use aya_ebpf::programs::{ProbeContext, RetProbeContext};
use bytemuck::Zeroable;
use rdmatrace_records::Field::*;
use rdmatrace_records::{FirmwareCommand, Kind};

use crate::calls::Call;
use crate::kernel::{Address, Kernel, argument, copy, copy_text, read};
use crate::ring;

/// `mlx5_cmd_exec(struct mlx5_core_dev *, void *in, int in_size, void *out, int out_size)`, and
/// `mlx5_cmd_do` with the same arguments.
#[kprobe]
pub fn firmware_command(probe: ProbeContext) -> u32 {
    // Read now, since the answer may overwrite the command.
    let command: u64 = read(argument(&probe, 1));
    let arguments = [argument(&probe, 0), command, argument(&probe, 3)];
    Call::current(Kind::FIRMWARE_COMMAND, 0).enter(arguments);
    0
}

#[kretprobe]
pub fn firmware_answered(probe: RetProbeContext) -> u32 {
    Kernel::with(|kernel| {
        let call = Call::current(Kind::FIRMWARE_COMMAND, 0).leave();
        let (Some([adapter, command, answer]), error @ ..0) = (call, probe.ret::<i32>()) else {
            return;
        };
        let mut record = FirmwareCommand {
            head: ring::head(Kind::FIRMWARE_COMMAND, error),
            command: command.to_ne_bytes(),
            ..Zeroable::zeroed()
        };
        copy(answer, &mut record.answer);
        let device: Address = kernel.get(adapter, Mlx5Device);
        copy_text(kernel.get(device, BusDeviceName), &mut record.bus_device);
        kernel.calling_process(&mut record.caller);
        ring::submit(&record, &record.head, &record.caller);
    })
}
