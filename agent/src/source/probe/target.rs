//! A peer as someone typed it, turned into an address.

use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::time::Duration;

use anyhow::{Context, bail, ensure};

use crate::source::background::Task;
use crate::source::deadline::Deadline;

const LOOK_UP: Duration = Duration::from_secs(5);

/// Takes an address, with `%interface` if it is link-local, or a host name.
pub fn resolve(text: &str) -> anyhow::Result<SocketAddr> {
    let text = text.trim();
    if let Ok(endpoint) = text.parse::<SocketAddr>() {
        bail!("give the port on its own: {} --port {}", endpoint.ip(), endpoint.port());
    }
    let lower = text.to_ascii_lowercase();
    let number =
        ["lid ", "lid:", "lid="].iter().find_map(|it| lower.strip_prefix(it)).unwrap_or(&lower);
    ensure!(
        number
            .strip_prefix("0x")
            .map_or(number.parse::<u16>(), |hex| u16::from_str_radix(hex, 16))
            .is_err(),
        "{text:?} is neither an IP address nor a host name. The probe cannot reach a peer by its LID: \
         give its IPoIB address, or any address of a peer that runs rdmatrace serve"
    );
    let host = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text);
    let address = match host.parse::<IpAddr>() {
        Ok(addr) => SocketAddr::new(addr.to_canonical(), 0),
        Err(_) => {
            // The resolver would read 192.0.2 as 192.0.0.2, and a typing error would probe a stranger.
            let is_number = host.chars().all(|c| c.is_ascii_digit() || c == '.');
            let is_name = host.chars().all(|c| c.is_alphanumeric() || "-_.".contains(c));
            let is_scoped =
                host.split_once('%').is_some_and(|(addr, _)| addr.parse::<IpAddr>().is_ok());
            ensure!(
                is_scoped || (is_name && !is_number),
                "{text:?} is neither an IP address nor a host name"
            );
            look_up(host).with_context(|| format!("cannot resolve {text:?}"))?
        }
    };
    let addr = address.ip();
    let is_broadcast = matches!(addr, IpAddr::V4(addr) if addr.is_broadcast());
    ensure!(
        !(addr.is_unspecified() || addr.is_multicast() || is_broadcast),
        "{addr} is not the address of one host"
    );
    if let SocketAddr::V6(address) = address {
        ensure!(
            !address.ip().is_unicast_link_local() || address.scope_id() != 0,
            "{addr} is link-local: name its interface, as in {addr}%eth0"
        );
    }
    Ok(address)
}

fn look_up(host: &str) -> anyhow::Result<SocketAddr> {
    #[cfg(target_env = "gnu")]
    keep_to_built_in_resolvers();
    let host = host.to_owned();
    let answer = Task::start(move || (host, 0).to_socket_addrs());
    let mut found = answer.result(Deadline::after(LOOK_UP)).context("no answer in time")??;
    found.next().context("it has no address")
}

/// A static binary would load the host's NSS modules, which are built for another glibc and can
/// crash it.
#[cfg(target_env = "gnu")]
fn keep_to_built_in_resolvers() {
    use std::ffi::{c_char, c_int};

    unsafe extern "C" {
        fn __nss_configure_lookup(database: *const c_char, services: *const c_char) -> c_int;
    }
    static ONCE: std::sync::Once = std::sync::Once::new();
    // SAFETY: the strings are static, and no look-up has started. A static binary has no loader's base.
    ONCE.call_once(|| unsafe {
        if libc::getauxval(libc::AT_BASE) == 0 {
            __nss_configure_lookup(c"hosts".as_ptr(), c"files dns".as_ptr());
        }
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lid_is_refused_as_one() {
        for lid in ["17", "0x11", "LID 17", "lid:0x11"] {
            assert!(resolve(lid).unwrap_err().to_string().contains("by its LID"), "{lid}");
        }
    }
}
