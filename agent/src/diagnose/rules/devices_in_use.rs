//! On a host with many devices the quiet ones are read seldom. This names those that have connected
//! QPs, whose counters may be the only sign of a failure.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Context;
use crate::model::{Device, Event, Mono, Name, Request};

/// Well within the minute for which the reader remembers it.
const REPEAT_EVERY: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct DevicesInUse {
    /// When each was last named.
    named: BTreeMap<Name, Mono>,
}

impl DevicesInUse {
    pub fn apply(&mut self, Context { entry, state, now, requests, .. }: &mut Context) {
        let mut name = |device: &str| {
            if state.devices.len() > Request::FEW_DEVICES {
                requests.push(Request::QueryQps { device: device.to_owned(), qps: Vec::new() });
            }
        };
        match (&entry.event, entry.subject.device_name(), entry.subject.qp) {
            (Event::QpState(_) | Event::QpListed(_), Some(device), Some(qp))
                if qp.num > 1
                    && !self.named.contains_key(device)
                    && state.devices.contains_key(device) =>
            {
                self.named.insert(device.into(), *now);
                name(device);
            }
            (Event::Tick, ..) => self.named.retain(|device, named| {
                if now.since(*named) < REPEAT_EVERY {
                    return true;
                }
                let mut qps = state.qps_on(&Device::new(device, None));
                let is_in_use = qps.any(|qp| qp.is_in_use() && qp.gone.is_none());
                if is_in_use {
                    *named = *now;
                    name(device);
                }
                is_in_use
            }),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::diagnose::Diagnosis;
    use crate::model::{DeviceInfo, Moment, Observation, Subject};

    /// The seconds at which `mlx5_0` is named, if it has a connected QP from second 1 to second 70.
    fn named_at(devices: usize) -> Vec<u64> {
        let mut diagnosis = Diagnosis::new("test");
        for name in (0..devices).map(|number| format!("mlx5_{number}")) {
            let subject = Subject::of_device(&name, None);
            let event = Event::DeviceState(DeviceInfo { name, ..DeviceInfo::default() });
            diagnosis.observe(Observation { at: Moment::default(), subject, event });
        }
        let wanted = Request::QueryQps { device: "mlx5_0".into(), qps: Vec::new() };
        let is_named = |second: &u64| {
            let mut line: Value = match second {
                1 => {
                    json!({"type": "qp.state", "new_state": {"code": 3}, "asked_by": {}, "peer": {"lid": 2}})
                }
                70 => json!({"type": "qp.destroyed"}),
                _ => json!({"type": "agent.tick"}),
            };
            if matches!(second, 1 | 70) {
                (line["device"], line["qp"]) = (json!({"name": "mlx5_0"}), json!({"num": 17}));
            }
            line["time"] = "2026-03-01T03:00:00Z".into();
            line["mono_us"] = (second * 1_000_000).into();
            diagnosis.observe(serde_json::from_value(line).unwrap()).requests.contains(&wanted)
        };
        (0..200).filter(is_named).collect()
    }

    #[test]
    fn among_many_devices_one_is_named_while_it_has_a_connected_qp() {
        assert_eq!(named_at(Request::FEW_DEVICES + 1), [1, 31, 61]);
        assert_eq!(named_at(Request::FEW_DEVICES), [0; 0]);
    }
}
