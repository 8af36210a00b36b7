//! The text of `status` and `doctor`.

use super::rates::{MOUNT_HEADINGS, PORT_HEADINGS, mount_cells, port_cells};
use super::report;
use super::text::{Style, plain};
use crate::model::setup::{Check, CheckStatus};
use crate::model::usage::User;
use crate::model::{
    DeviceInfo, Event, Finding, Gid, Observation, PortInfo, Severity, Transport, scaled,
};

pub fn status(
    style: &Style,
    devices: &[DeviceInfo],
    users: &[User],
    notes: &[String],
    findings: &[Finding],
) -> String {
    status_with(style, devices, users, &[], notes, findings)
}

/// The same with the rates of ports and mounts.
pub(crate) fn status_with(
    style: &Style,
    devices: &[DeviceInfo],
    users: &[User],
    rates: &[Observation],
    notes: &[String],
    findings: &[Finding],
) -> String {
    let mut blocks: Vec<String> =
        devices.iter().map(|device| self::device(style, device)).collect();
    if devices.is_empty() {
        blocks.push("No RDMA device was found. Next: rdmatrace doctor\n".into());
    }
    let heading = ["TRANSPORT", "OWNER", "PEER", "DEVICE", "STATE", "USER", "PINNED", "MOUNTS"]
        .map(String::from);
    blocks.push(match users {
        [] => "No user of RDMA was found.\n".into(),
        _ => table("", [heading].into_iter().chain(users.iter().map(user))),
    });
    let ports = rates.iter().filter_map(|Observation { subject, event, .. }| match event {
        Event::PortTraffic(traffic) => {
            Some((subject.device.as_ref()?.to_string(), port_cells(traffic)))
        }
        _ => None,
    });
    blocks.push(rate_table("PORT", PORT_HEADINGS, ports.collect()));
    let mounts = rates.iter().filter_map(|Observation { subject, event, .. }| match event {
        Event::NfsActivity(activity) => Some((subject.mounts.join(" "), mount_cells(activity))),
        _ => None,
    });
    blocks.push(rate_table("BUSY MOUNT", MOUNT_HEADINGS, mounts.collect()));
    blocks.push(notes.iter().map(|note| format!("Note: {}.\n", plain(note))).collect());
    blocks.push(report::findings(style, findings));
    paragraphs(blocks)
}

pub fn examination(
    style: &Style,
    checks: &[Check],
    findings: &[Finding],
    is_complete: bool,
) -> String {
    let line = |check: &Check| {
        let outcome = match check.outcome {
            CheckStatus::Ok => style.paint(Severity::Info, "ok     "),
            CheckStatus::Failed => style.paint(Severity::Error, "FAILED "),
            CheckStatus::Skipped => "skipped".into(),
        };
        format!("{outcome}  {:14}  {}\n", check.name, plain(&check.message))
    };
    let is_faultless = findings.iter().all(|finding| finding.severity == Severity::Info);
    let verdict = match (is_faultless, is_complete) {
        (true, true) => {
            "No fault was found. To test the path to another host: rdmatrace probe PEER\n"
        }
        (true, false) => "Could not tell: part of the set-up could not be read.\n",
        (false, _) => "",
    };
    paragraphs(vec![
        checks.iter().map(line).collect(),
        report::findings(style, findings),
        verdict.into(),
    ])
}

fn paragraphs(mut blocks: Vec<String>) -> String {
    blocks.retain(|block| !block.is_empty());
    blocks.join("\n")
}

fn device(style: &Style, device: &DeviceInfo) -> String {
    let facts = [
        device.driver.clone(),
        device.protocol.clone(),
        device.is_virtual.then(|| "virtual".into()),
        device.firmware.as_ref().map(|version| format!("firmware {version}")),
        device.board.as_ref().map(|board| format!("board {board}")),
        device.node_guid.as_ref().map(|guid| format!("GUID {guid}")),
    ];
    let ports: String =
        device.ports.iter().map(|info| port(style, info, device.is_virtual)).collect();
    format!("{}  {}\n{ports}", plain(&device.name), listed(facts))
}

fn port(style: &Style, port: &PortInfo, is_virtual: bool) -> String {
    let state = port.state.map_or("unknown".into(), |state| state.to_string());
    let keys: Vec<String> = port.pkeys.iter().map(|key| format!("{key:#06x}")).collect();
    let facts = [
        port.link_condition().filter(|_| !port.is_active()).map(str::to_owned),
        port.link_layer.clone(),
        // A soft device makes its rate up.
        port.rate.clone().filter(|_| port.is_active() && !is_virtual),
        port.netdev.clone(),
        port.lid.map(|lid| format!("LID {lid}")),
        port.sm_lid.map(|lid| format!("SM LID {lid}")),
        (!keys.is_empty()).then(|| format!("P_Keys {}", keys.join(" "))),
        port.truncated.then(|| "lists cut short".into()),
    ];
    let gid = |entry: &Gid| {
        let known = |text: &Option<String>| text.clone().unwrap_or_default();
        [
            format!("GID {}", entry.index),
            entry.gid.to_string(),
            known(&entry.gid_type),
            known(&entry.netdev),
        ]
    };
    let state =
        style.paint(if port.is_active() { Severity::Info } else { Severity::Warning }, &state);
    format!(
        "  port {}  {state}  {}\n{}",
        port.port,
        listed(facts),
        table("    ", port.gids.iter().map(gid))
    )
}

fn listed<const N: usize>(facts: [Option<String>; N]) -> String {
    plain(&facts.into_iter().flatten().collect::<Vec<_>>().join(", ")).into_owned()
}

fn user(user: &User) -> [String; 8] {
    fn cell(value: Option<impl ToString>) -> String {
        value.map_or("-".into(), |value| value.to_string())
    }
    let peer = match (user.subject.peer, user.local.and_then(|local| local.port)) {
        _ if user.listening => format!("on {}", cell(user.local)),
        (Some(peer), Some(port)) => format!("{peer} to port {port}"),
        (peer, _) => cell(peer),
    };
    let state = match (user.qps, user.sockets) {
        _ if user.listening => "listening".into(),
        (Some(0), _) if user.transport == Some(Transport::Rdma) => "no QP now".into(),
        (Some(0), _) => "no QP now: TCP, or idle".into(),
        (Some(qps), _) => {
            let states: Vec<String> =
                user.qp_states.iter().map(|(state, count)| format!("{count} {state}")).collect();
            format!("{}: {}", if qps == 1 { "QP" } else { "QPs" }, states.join(", "))
        }
        (None, sockets) => cell(sockets.map(|count| format!("{count} connected"))),
    };
    let state = match user.controller_state.as_deref() {
        None | Some("live") => state,
        Some(other) => format!("controller {other}; {state}"),
    };
    [
        user.transport.map_or("unknown".into(), |transport| transport.to_string()),
        user.subject
            .owner
            .as_ref()
            .map_or("outside this pid namespace".into(), ToString::to_string),
        peer,
        cell(user.subject.device.as_ref()),
        state,
        cell(user.user.as_ref()),
        cell(user.pinned_bytes.map(|bytes| scaled(bytes as f64) + "B")),
        user.subject.mounts.join(" "),
    ]
}

fn rate_table<const N: usize>(
    name: &str,
    headings: [&str; N],
    mut rows: Vec<(String, [String; N])>,
) -> String {
    if !rows.is_empty() {
        rows.insert(0, (name.to_owned(), headings.map(String::from)));
    }
    table("", rows.into_iter().map(|(name, cells)| [name].into_iter().chain(cells)))
}

/// Rows of equal length, with their columns aligned.
fn table(indent: &str, rows: impl Iterator<Item = impl IntoIterator<Item = String>>) -> String {
    let rows: Vec<Vec<String>> =
        rows.map(|row| row.into_iter().map(|cell| plain(&cell).into_owned()).collect()).collect();
    let width = |column: usize| {
        rows.iter().map(|row| row[column].chars().count().min(60)).max().unwrap_or(0)
    };
    let widths = Vec::from_iter((0..rows.first().map_or(0, Vec::len)).map(width));
    let line = |row: &Vec<String>| {
        let cells: Vec<String> =
            row.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}")).collect();
        format!("{indent}{}\n", cells.join("  ").trim_end())
    };
    rows.iter().map(line).collect()
}
