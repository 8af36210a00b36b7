//! Rates, and mounts and servers that are slow, in words.

use std::fmt::Write;

use super::Description;
use super::phrases::{count_of, list_of};
use crate::diagnose::problem::{LossSite, RequestKind, SlowReason, Slowdown};
use crate::model::probe::brief;
use crate::model::*;

pub fn of_mount(Slowdown { kind, latency, usual, reason }: Slowdown, port: &str) -> Description {
    let kind = match kind {
        RequestKind::Reads => "reads",
        RequestKind::Writes => "writes",
        RequestKind::Lookups => "look-ups of files",
    };
    let why = match reason {
        SlowReason::Backlog => {
            "Replies are as fast as ever; the requests wait here before they are sent".into()
        }
        SlowReason::Loss { percent, site } => {
            let site = match site {
                LossSite::OwnLink => "Its own link damages packets",
                LossSite::OwnPort => "It discards packets itself",
                LossSite::Elsewhere => {
                    "It counts none as damaged or discarded, so they are lost further on"
                }
            };
            format!("Up to {percent:.1}% of the packets of port {port} are sent again. {site}")
        }
        SlowReason::Timeouts => {
            format!("Port {port} sends packets again after timeouts, so they are lost or late")
        }
        SlowReason::Congestion { is_receiver, by_pauses } => {
            let means = if by_pauses { "pause frames" } else { "congestion signals" };
            match is_receiver {
                true => format!(
                    "Port {port} sends many {means}: more arrives than this host or its link can take"
                ),
                false => {
                    format!("Port {port} gets many {means}: the network holds its packets back")
                }
            }
        }
        SlowReason::OthersAreFast(time) => {
            format!(
                "Other requests to the same server take {}, so the network is not slow",
                brief(time)
            )
        }
        SlowReason::ProbeIsFast(time) => {
            format!(
                "A probe reaches the server and returns in {}, so the network is not slow",
                brief(time)
            )
        }
        SlowReason::ProbeIsSlow(time) => {
            format!("Even a probe takes {} there and back", brief(time))
        }
        SlowReason::Unknown => {
            "No packets are lost, and the counters cannot tell a slow server from a slow network"
                .into()
        }
    };
    Description::clause(format!("{kind} take {}, usually {}. {why}", brief(latency), brief(usual)))
}

pub fn of_nfsd(activity: &NfsdActivity, usual: f64, usual_threads: u32) -> Description {
    let (rate, threads) = (per_second(activity.operations, activity.interval_ms), activity.threads);
    let mut text = format!(
        "it answers {} requests a second, usually {}, with {} and none idle",
        scaled(rate),
        scaled(usual),
        count_of(threads, "thread")
    );
    let storage = "iostat -x 1, for the exported storage".to_owned();
    let more_threads = format!(
        "rpc.nfsd {}, which starts more threads at once; set threads in /etc/nfs.conf too",
        usual_threads.max(threads.saturating_mul(2))
    );
    let steps = if threads < usual_threads {
        let _ = write!(text, ". It had {usual_threads} threads before");
        [more_threads, storage]
    } else {
        activity.waits_in.iter().for_each(|function| _ = write!(text, ". They wait in {function}"));
        [storage, format!("If the storage has time to spare: {more_threads}")]
    };
    Description::clause(text).advising(steps)
}

pub fn nfs_activity(subject: &Subject, activity: &NfsActivity) -> String {
    format!(
        "{}: {}",
        list_of(&subject.mounts),
        load_in_words(activity.total(), activity.interval_ms)
    )
}

pub fn nfsd_activity(activity: &NfsdActivity) -> String {
    let [requests, bytes] = [activity.operations, activity.bytes]
        .map(|it| scaled(per_second(it, activity.interval_ms)));
    format!(
        "nfsd: {requests} requests/s, {bytes}B/s; no thread was idle {}% of the time",
        activity.busy_percent
    )
}

pub fn port_traffic(port: &str, traffic: &PortTraffic) -> String {
    let rate = |count| scaled(per_second(count, traffic.interval_ms));
    let kinds =
        [(traffic.octets, "bytes"), (traffic.packets, "packets"), (traffic.pauses, "pause frames")];
    let rates = kinds.into_iter().filter_map(|(counts, unit)| {
        counts.map(|it| format!("{} {unit} in and {} out", rate(it.received), rate(it.sent)))
    });
    match list_of(rates) {
        rates if rates.is_empty() => format!("{port} does not count its traffic"),
        rates => format!("{port}, each second: {rates}"),
    }
}
