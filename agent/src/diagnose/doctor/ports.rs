//! Ports' states, their management QPs and their rates.

use super::{Advice, Port, Summary, active_ports, listing, ports};
use crate::diagnose::meaning;
use crate::diagnose::wording::phrases::count_of;
use crate::model::setup::Setup;
use crate::model::{Cause, Finding, Hypothesis, PortState, QpState, QpType, Severity, driver};

pub fn states(setup: &Setup, findings: &mut Vec<Finding>) -> Summary {
    for port in ports(setup) {
        let Some((state, reading)) =
            port.info.state.and_then(|state| Some((state, meaning::of_port_state(state)?)))
        else {
            continue;
        };
        // A virtual device is no stand-in for an adapter.
        let mut others =
            ports(setup).filter(|other| port.device.is_virtual || !other.device.is_virtual);
        let physical = port
            .info
            .phys_state
            .map(|state| format!(", physically {state}: {}", state.meaning()))
            .unwrap_or_default();
        let usage = sign_of_use(setup, port);
        let finding = if state != PortState::DOWN {
            let severity = if usage.is_none() && others.any(|other| other.info.is_active()) {
                Severity::Warning
            } else {
                Severity::Error
            };
            waiting(port, state, severity, reading)
        } else {
            let spare =
                others.find(|other| other.info.state.is_some_and(|state| state > PortState::DOWN));
            down(port, reading, spare, usage.is_some(), port.qps(setup) > 0)
        };
        let finding = finding.citing("sysfs", format!("{port} is {state}{physical}"));
        findings
            .push(usage.into_iter().fold(finding, |finding, sign| finding.citing("sysfs", sign)));
    }
    listing(
        ports(setup).filter_map(|port| Some(format!("{port} {}", port.info.state?))),
        "no port's state is known",
    )
}

fn waiting(port: Port, state: PortState, severity: Severity, reading: Hypothesis) -> Finding {
    if port.info.is_ethernet() {
        let message = format!("{port} has a link, and its driver has not activated it.");
        return Finding::new(
            severity,
            Hypothesis::possible(Cause::PortDown, &[]),
            message,
            port.subject(),
        );
    }
    let finding = Finding::new(
        severity,
        reading,
        format!("{port} carries nothing: {}.", state.meaning()),
        port.subject(),
    );
    match port.info.sm_lid {
        Some(0) => {
            finding.citing("sysfs", "its SM LID is 0: no subnet manager has ever reached it")
        }
        Some(lid) => finding
            .citing("sysfs", format!("its SM LID is {lid}: a subnet manager has been here before")),
        None => finding,
    }
}

fn down(
    port: Port,
    reading: Hypothesis,
    spare: Option<Port>,
    was_used: bool,
    has_qps: bool,
) -> Finding {
    let finding =
        |severity, reading, message| Finding::new(severity, reading, message, port.subject());
    match spare {
        None => finding(
            Severity::Error,
            reading,
            format!("{port} is down, and no other port has a link."),
        ),
        Some(_) if has_qps => {
            finding(Severity::Error, reading, format!("{port} is down under its users."))
        }
        Some(_) if was_used => finding(
            Severity::Warning,
            reading,
            format!("{port} is down, and seems meant to be up."),
        ),
        Some(spare) => {
            let message = format!(
                "{port} is down and shows no sign of use, which is no fault: {spare} has a link."
            );
            let unused = finding(
                Severity::Info,
                Hypothesis::likely(Cause::Harmless, &[Cause::PortDown]),
                message,
            );
            unused.advising(["Nothing, unless it should be cabled; then: rdma link show"])
        }
    }
}

fn sign_of_use(setup: &Setup, port: Port) -> Option<String> {
    let totals = port.detail.into_iter().flat_map(|detail| &detail.totals);
    let mut traffic = totals.filter(|total| {
        driver::meaning(port.device.driver.as_deref(), &total.name)
            .is_some_and(driver::Meaning::is_traffic)
    });
    match port.qps(setup) {
        0 if port.has_ip_address() => Some("its interface has an IP address".into()),
        // Before a subnet manager comes, the count is of its own attempts.
        0 if port.info.state != Some(PortState::DOWN) => None,
        0 => traffic
            .next()
            .map(|total| format!("it has carried traffic: {} is {}", total.name, total.delta)),
        qps => Some(format!("it has {}", count_of(qps, "QP"))),
    }
}

pub fn management(setup: &Setup, findings: &mut Vec<Finding>) -> Summary {
    let mut seen = Vec::new();
    for port in active_ports(setup) {
        for (subject, qp) in setup
            .listing
            .qps
            .iter()
            .filter(|(subject, qp)| qp.qp_type == QpType::GSI && port.is(subject))
        {
            seen.push(format!("{port} {}", qp.state));
            if qp.state == QpState::ERR {
                let message =
                    format!("{port} is active, and no connection can be set up through it.");
                let mut about = port.subject();
                about.qp = subject.qp;
                let finding = Finding::new(
                    Severity::Error,
                    Hypothesis::confirmed(Cause::ManagementQpError),
                    message,
                    about,
                );
                findings.push(finding.citing(
                    "qp.listed",
                    "QP 1, which carries the connection manager's messages, is in ERR",
                ));
            }
        }
    }
    listing(
        seen,
        if setup.listing.is_exhaustive() {
            "no active port has one"
        } else {
            "its state comes from netlink only"
        },
    )
}

/// `100 Gb/sec (4X EDR)`
struct Rate<'a> {
    text: &'a str,
    gigabits: f64,
    lanes: Option<u32>,
    /// SDR, which older kernels leave unnamed.
    is_slowest: bool,
}

fn rate(port: Port<'_>) -> Option<Rate<'_>> {
    let text = port.info.rate.as_deref().filter(|_| !port.device.is_virtual)?;
    let (lanes, speed) =
        text.split_once('(').and_then(|(_, inner)| inner.split_once(['X', 'x'])).unzip();
    Some(Rate {
        text,
        gigabits: text.split(' ').next()?.parse().ok()?,
        lanes: lanes.and_then(|lanes| lanes.parse().ok()),
        is_slowest: speed.is_some_and(|speed| matches!(speed.trim_matches([' ', ')']), "" | "SDR")),
    })
}

pub fn rates(setup: &Setup, findings: &mut Vec<Finding>) -> Summary {
    let rated: Vec<_> = active_ports(setup).filter_map(|port| Some((port, rate(port)?))).collect();
    // Ethernet has one lane at many speeds, and its ports are often unequal by design.
    for (port, own) in rated.iter().filter(|(port, _)| port.is_infiniband()) {
        let is_equal = |other: &Port| {
            other.device.name == port.device.name
                || (other.device.board.is_some() && other.device.board == port.device.board)
        };
        let faster = rated.iter().find(|(other, rate)| {
            other.is_infiniband() && is_equal(other) && rate.gigabits > own.gigabits
        });
        let (reading, sign): (fn(_, _) -> _, _) = match faster {
            _ if own.lanes == Some(1) => {
                (Hypothesis::likely, "only one of its lanes is up".to_owned())
            }
            _ if own.is_slowest && port.device.driver.as_deref() != Some("mthca") => {
                (Hypothesis::likely, "it fell back to SDR, the slowest speed".to_owned())
            }
            Some((other, rate)) => {
                (Hypothesis::possible, format!("{other}, an equal port, runs at {}", rate.text))
            }
            None => continue,
        };
        let message = format!("{port} runs at a reduced rate, {}.", own.text);
        let finding = Finding::new(
            Severity::Warning,
            reading(Cause::LinkErrors, &[]),
            message,
            port.subject(),
        );
        findings.push(finding.citing("sysfs", sign).advising([
            "iblinkinfo, for what the two ends of the link could do",
            "Reseat or replace the cable, and check the speeds that the switch port allows.",
        ]));
    }
    listing(
        rated.iter().map(|(port, rate)| format!("{port} {}", rate.text)),
        "no adapter has an active port",
    )
}
