//! Processes, from the files in `/proc` that never touch their mounts.

use std::fs;
use std::path::Path;

use crate::model::{Owner, ProcessCondition};

/// The process that a thread belongs to, with its cgroup. A thread that is gone keeps its number.
pub fn of_thread(thread: u32) -> Owner {
    let status = read(format!("/proc/{thread}/status")).unwrap_or_default();
    let pid = field(&status, "Tgid:").and_then(|pid| pid.parse().ok()).unwrap_or(thread);
    let comm = read(format!("/proc/{pid}/comm")).map(|comm| comm.trim_end_matches('\n').into());
    with_cgroup(Owner { pid: Some(pid), comm, ..Owner::default() })
}

pub(crate) fn condition(pid: u32) -> ProcessCondition {
    let status = read(format!("/proc/{pid}/status")).unwrap_or_default();
    match field(&status, "State:").and_then(|state| state.chars().next()) {
        Some('T' | 't') => ProcessCondition::Stopped,
        Some('Z' | 'X') | None => ProcessCondition::Ended,
        Some(_) => ProcessCondition::Running,
    }
}

/// A directory service is not asked for the user's name, since it may hang.
pub(crate) fn user_and_pinned_bytes(pid: u32) -> (Option<String>, Option<u64>) {
    let status = read(format!("/proc/{pid}/status")).unwrap_or_default();
    let name = |uid: &str| {
        let users = read("/etc/passwd").unwrap_or_default();
        let entry = users.lines().find(|line| line.split(':').nth(2) == Some(uid));
        entry.and_then(|line| line.split(':').next()).unwrap_or(uid).to_owned()
    };
    (field(&status, "Uid:").and_then(|ids| ids.split('\t').next()).map(name), pinned_bytes(&status))
}

/// From the text of a `status` file.
pub(crate) fn pinned_bytes(status: &str) -> Option<u64> {
    field(status, "VmPin:")?.split(' ').next()?.parse::<u64>().ok()?.checked_mul(1024)
}

/// A value in the text of a `status` file.
pub(crate) fn field<'a>(status: &'a str, name: &str) -> Option<&'a str> {
    status.lines().find_map(|line| line.strip_prefix(name)).map(str::trim)
}

/// Adds a process's cgroup, and the container, pod or job that it names.
pub fn with_cgroup(owner: Owner) -> Owner {
    let table = owner.pid.and_then(|pid| read(format!("/proc/{pid}/cgroup")));
    table.map_or(owner.clone(), |table| add_cgroup(owner, &table))
}

/// The kernel function in which a thread sleeps. Debian's 5.10 gives `0` as every thread's `wchan`.
pub fn waits_in(thread: u32) -> Option<String> {
    let from_stack = || {
        let stack = read(format!("/proc/{thread}/stack"))?;
        Some(stack.split_once("] ")?.1.split_once('+')?.0.to_owned())
    };
    read(format!("/proc/{thread}/wchan")).filter(|name| name.len() > 1).or_else(from_stack)
}

/// A file's text, whatever bytes it holds.
pub fn read(path: impl AsRef<Path>) -> Option<String> {
    fs::read(path).ok().map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
}

/// The numbered entries of a folder in `/proc`: processes or threads.
pub fn ids(folder: impl AsRef<Path>) -> impl Iterator<Item = u32> {
    fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

/// Each thread with its process. On a host with more than 50,000, the rest are not looked at.
pub fn threads() -> impl Iterator<Item = (u32, u32)> {
    let own = |pid| ids(format!("/proc/{pid}/task")).map(move |thread| (pid, thread));
    ids("/proc").flat_map(own).take(50_000)
}

const CGROUP_LIMIT: usize = 512;

/// Adds what a `/proc/PID/cgroup` file says.
pub(super) fn add_cgroup(owner: Owner, table: &str) -> Owner {
    // Under cgroup v1 the hierarchies differ, and the deepest is the most specific.
    let paths = table.lines().filter_map(|line| line.splitn(3, ':').nth(2));
    let Some(path) = paths.max_by_key(|path| path.matches('/').count() * CGROUP_LIMIT + path.len())
    else {
        return owner;
    };
    let parts =
        || path.split('/').map(|part| part.trim_end_matches(".scope").trim_end_matches(".slice"));
    let is_id = |id: &&str, length: usize| {
        id.len() == length && id.chars().all(|c| c.is_ascii_hexdigit() || "-_".contains(c))
    };
    let container = parts().filter_map(|part| part.rsplit('-').next()).rfind(|id| is_id(id, 64));
    let pod = parts().filter_map(|part| Some(part.rsplit_once("pod")?.1)).find(|id| is_id(id, 36));
    let job =
        parts().filter_map(|part| part.strip_prefix("job_")).find(|id| id.parse::<u64>().is_ok());
    Owner {
        cgroup: Some(path[..path.floor_char_boundary(CGROUP_LIMIT)].to_owned()),
        container: container.map(str::to_owned),
        pod: pod.map(|uid| uid.replace('_', "-")),
        job: job.map(str::to_owned),
        ..owner
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ID: &str = "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef";

    #[test]
    fn a_cgroup_names_its_pod_and_container() {
        for path in [
            format!(
                "/kubepods.slice/kubepods-pod1b2c3d4e_0000_1111_2222_333344445555.slice/cri-containerd-{ID}.scope"
            ),
            format!("/kubepods/burstable/pod1b2c3d4e-0000-1111-2222-333344445555/{ID}"),
        ] {
            let owner = add_cgroup(Owner::default(), &format!("0::{path}\n"));
            assert_eq!(owner.pod.as_deref(), Some("1b2c3d4e-0000-1111-2222-333344445555"));
            assert_eq!(owner.container.as_deref(), Some(ID));
        }
    }

    #[test]
    fn a_slurm_job_is_found_among_v1_hierarchies() {
        let owner = add_cgroup(
            Owner::default(),
            "5:cpuset:/slurm/uid_1000/job_4211/step_0\n1:name=systemd:/system.slice\n0::/\n",
        );
        assert_eq!((owner.job.as_deref(), owner.container), (Some("4211"), None));
    }
}
