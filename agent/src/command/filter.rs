//! The flags of `watch` and `replay` that choose which lines are shown.

use crate::diagnose::merge::Wanted;
use crate::model::{Cause, Event, Severity};
use crate::sink::output::{Filter, PeerPattern, names_type};

#[derive(clap::Args)]
pub struct FilterFlags {
    /// Show only this mount
    #[arg(long = "mount", value_name = "PATH", help_heading = "Filters")]
    mounts: Vec<String>,
    /// Show only incidents with these causes
    #[arg(long = "cause", value_name = "CAUSE", value_delimiter = ',', help_heading = "Filters")]
    causes: Vec<Cause>,
    /// Show only this severity and worse: info, warning, error or critical
    #[arg(long, value_name = "LEVEL", value_parser = severity, help_heading = "Filters")]
    severity: Option<Severity>,
    /// Show only these types or families, such as completion.error or incident
    #[arg(long = "type", value_name = "TYPE", value_delimiter = ',', value_parser = kind, help_heading = "Filters")]
    types: Vec<String>,
    /// Show only these peers: an address, ADDRESS:PORT, a network such as 192.0.2.0/24, a GID or lid:N
    #[arg(long = "peer", value_name = "PEER", value_delimiter = ',', value_parser = PeerPattern::parse, help_heading = "Filters")]
    peers: Vec<PeerPattern>,
    /// Show only these owners: a pid, command, kernel module, NVMe controller, job, pod or container
    #[arg(long = "owner", value_name = "OWNER", value_delimiter = ',', help_heading = "Filters")]
    owners: Vec<String>,
}

impl FilterFlags {
    /// The conditions that an incident may come to meet later, and is then shown from its opening.
    pub(crate) fn wanted(&self) -> Wanted {
        Wanted { mounts: self.mounts.clone(), causes: self.causes.clone(), ..Wanted::default() }
    }

    pub(crate) fn filter(&self) -> Filter {
        Filter {
            severity: self.severity,
            types: self.types.clone(),
            peers: self.peers.clone(),
            owners: self.owners.clone(),
            ..Filter::default()
        }
    }
}

fn severity(text: &str) -> Result<Severity, &'static str> {
    serde_json::from_value(text.to_ascii_lowercase().into())
        .map_err(|_| "the severities are info, warning, error and critical")
}

fn kind(text: &str) -> Result<String, String> {
    let name = text.trim().trim_end_matches(['.', '*']).to_ascii_lowercase();
    let known = Event::TYPES.iter().any(|kind| names_type(&name, kind));
    known.then_some(name).ok_or_else(|| format!("the types are {}", Event::TYPES.join(", ")))
}

#[cfg(test)]
mod tests {
    use clap::{Args, FromArgMatches};
    use serde_json::json;

    use super::*;
    use crate::sink::output::samples::{entry, routine};

    fn filter(flags: &str) -> Result<Filter, clap::Error> {
        let command = FilterFlags::augment_args(clap::Command::new("test").no_binary_name(true));
        Ok(FilterFlags::from_arg_matches(&command.try_get_matches_from(flags.split(' '))?)?
            .filter())
    }

    #[test]
    fn every_flag_must_pass_by_one_of_its_values() {
        let line = entry(
            "qp.destroyed",
            json!({
                "severity": "error",
                "peer": {"addr": "192.0.2.2", "port": 20049, "gid": "fe80::2", "lid": 17},
                "owner": {"pid": 7, "comm": "a_very_long_nam", "module": "nvme_rdma", "container": "0123456789abcdef"},
            }),
        );
        for (flag, passing, failing) in [
            ("severity", "warning ERROR", "critical"),
            ("type", "qp qp.* cm,qp.destroyed", "qp.state incident"),
            (
                "peer",
                "192.0.2.2 192.0.2.2:20049 192.0.2.0/24 ::/0 fe80::2 lid:0x11",
                "192.0.2.22 192.0.2.2:1 192.0.3.0/24 lid:11",
            ),
            ("owner", "7 a_very_long_name nvme-rdma 0123456789ab dd,7", "70 a_very 0123"),
        ] {
            for (values, expected) in [(passing, true), (failing, false)] {
                for value in values.split(' ') {
                    assert_eq!(
                        filter(&format!("--{flag} {value}")).unwrap().admits(&line),
                        expected,
                        "{flag} {value}"
                    );
                }
            }
        }
        assert!(!filter("--owner 7 --type cm").unwrap().admits(&line));
        assert!(!filter("--peer ::/0").unwrap().admits(&routine()));
    }

    #[test]
    fn an_incident_is_followed_to_its_end_and_the_agent_always_passes() {
        let filter = filter("--severity critical").unwrap();
        let admits = |kind, id, severity| {
            filter.admits(&entry(kind, json!({"incident": id, "severity": severity})))
        };
        assert!(
            !admits("incident.opened", "a", "error") && !admits("incident.opened", "b", "error")
        );
        assert!(
            admits("incident.updated", "a", "critical") && !admits("qp.destroyed", "a", "error")
        );
        assert!(
            admits("incident.resolved", "a", "info") && !admits("incident.resolved", "b", "info")
        );
        assert!(filter.followed.borrow().is_empty());
        assert!(filter.admits(&entry("agent.loss", json!({"source": "ring", "lost": 1}))));
    }

    #[test]
    fn a_value_that_could_never_match_is_refused() {
        for flags in [
            "--severity loud",
            "--type incidents",
            "--type=",
            "--peer server",
            "--peer 192.0.2.0/33",
        ] {
            assert!(filter(flags).is_err(), "{flags}");
        }
    }
}
