//! Problems of libibverbs, modules, memory and transports. `name` is the signal's, or a list of several.

use super::shown;
use crate::diagnose::problem::setup::*;
use crate::diagnose::signal::Signal;
use crate::diagnose::wording::Description;
use crate::diagnose::wording::phrases::{count_of, list_of};
use crate::knowledge::consumers::{NFS, NVME};
use crate::model::setup::{CORE_ABI, Fit};
use crate::model::{Cause, Severity};

const PASS_IN: &str = "Pass the folder into the container: --device /dev/infiniband, or an RDMA device plugin in Kubernetes.";
const ONE_STACK: &str = "Install the vendor's build of it (MLNX_OFED and DOCA: mlnx-nfsrdma, mlnx-nvme), or remove the vendor's stack.";

pub fn library(problem: &LibraryProblem, listed: Option<&[String]>, name: &str) -> Description {
    use LibraryProblem::*;
    let because = |reason: &str, fact: &str| {
        let text = format!(
            "Programs cannot use {name}: {reason}. Kernel \
                 consumers such as NFS are not affected."
        );
        shown(text, "libibverbs", fact)
    };
    let description = match problem {
        NoUverbs => {
            because("ib_uverbs is not loaded", "/sys/class/infiniband_verbs does not exist")
                .advising(["modprobe ib_uverbs, on the host"])
        }
        CoreAbi(abi) => because(
            "the kernel's verbs interface has another version",
            &format!(
                "the kernel's verbs ABI is {abi}; libibverbs accepts {} to {}",
                CORE_ABI.start(),
                CORE_ABI.end()
            ),
        ),
        NodeMissing(number) => because(
            "the device file is missing, as in a container that was not given it",
            &format!("/dev/infiniband/uverbs{number} does not exist"),
        )
        .advising(["ls -l /dev/infiniband", PASS_IN]),
        NodeDenied(number) => because(
            "this user may not open the device file",
            &format!("/dev/infiniband/uverbs{number} is not readable and writable by this user"),
        )
        .advising([
            "ls -l /dev/infiniband",
            "Install rdma-core's udev rules, which open the files to \
                 everyone, or join the group that owns them.",
        ]),
        CmNodeMissing => shown(
            "Programs that connect through librdmacm find no \
                 device: its device file is missing.",
            "libibverbs",
            "the kernel offers rdma_cm, and /dev/infiniband/rdma_cm does not exist",
        )
        .advising(["ls -l /dev/infiniband", PASS_IN]),
        NotInstalled => because(
            "libibverbs is not installed",
            "libibverbs.so.1 is in none of the usual folders",
        )
        .advising([
            "ldconfig -p | grep libibverbs",
            "Install libibverbs1 and ibverbs-providers (Debian) or libibverbs (RHEL).",
        ]),
        NoProvider(provider) => because(
            &format!("the {provider} provider is not installed"),
            &format!("there is no lib{provider}-rdmav*.so"),
        ),
        OtherRelease { provider, library, wanted, installed } => because(
            &format!("the {provider} provider is from another rdma-core than the library"),
            &format!(
                "{library} loads lib{provider}-rdmav{wanted}.so, and \
                 the one installed is for release {}",
                list_of(installed)
            ),
        ),
        NotConfigured(provider) => because(
            &format!("libibverbs is not told to load the {provider} provider"),
            &format!("no file in /etc/libibverbs.d says `driver {provider}`"),
        )
        .advising([
            "IBV_SHOW_WARNINGS=1 ibv_devices",
            "Restore the provider's file in /etc/libibverbs.d, \
                 by installing its package again.",
        ]),
        DriverAbi { abi, accepted } => because(
            "the driver and its provider have different ABI versions",
            &format!(
                "the driver's ABI is {abi}; rdma-core's provider accepts {} to {}",
                accepted.start(),
                accepted.end()
            ),
        ),
        NoProviderAccepts => {
            because("no provider of libibverbs accepts it", "its files show no reason")
        }
    };
    match listed {
        Some([]) => description.citing("libibverbs", "ibv_get_device_list gives nothing"),
        Some(all) => {
            description.citing("libibverbs", format!("ibv_get_device_list gives {}", list_of(all)))
        }
        None => description,
    }
}

pub fn module(problem: &ModuleProblem, signal: &Signal, name: &str) -> Description {
    let module = signal.subject.module().unwrap_or_default();
    match problem {
        ModuleProblem::StaleCore(difference) => shown(
            "ib_core on disk is not the one that runs, so a \
                 module that is loaded now may be refused.",
            "module",
            difference,
        )
        .advising([
            "modinfo ib_core | head; cat /sys/module/ib_core/srcversion",
            "Rebuild the initramfs and reboot, or restart the RDMA \
                 stack (MLNX_OFED: /etc/init.d/openibd restart).",
        ]),
        ModuleProblem::Refused => Description::sentence(format!(
            "The kernel refused {name}, which was built for another RDMA stack."
        ))
        .advising([
            format!("modinfo -n ib_core {module}"),
            Cause::ModuleMismatch.article().remedy.into(),
        ]),
        ModuleProblem::Unusable(fault, needed_by) => {
            let (state, fact, remedy) = module_fault(fault);
            let text = match module {
                _ if signal.severity == Severity::Info => {
                    format!("{name} would not work, which matters only if you need that.")
                }
                _ if module == NFS.module => format!(
                    "{name} {state}. NFS over RDMA then fails with \"Protocol not supported\"."
                ),
                _ if module == NVME.module => {
                    format!("{name} {state}. NVMe cannot connect over RDMA.")
                }
                _ => format!("{name} {state}."),
            };
            let description = shown(text, "module", format!("{module}: {fact}")).advising([
                format!("modprobe -n -v {module}; modinfo {module} | head"),
                remedy.into(),
            ]);
            needed_by.iter().fold(description, |it, file| {
                it.citing("configuration", format!("{file} asks for RDMA"))
            })
        }
    }
}

/// What is wrong with a module, the fact that shows it, and the remedy.
fn module_fault(fault: &ModuleFault) -> (&'static str, String, &'static str) {
    use ModuleFault::*;
    const DUMMY: &str = "is a dummy that stands in for the real module";
    const OTHER_STACK: &str = "was built for another RDMA stack, so the kernel will refuse it";
    match fault {
        LoadedDummy => (
            DUMMY,
            "it is loaded, out of tree, and uses neither ib_core nor rdma_cm".into(),
            ONE_STACK,
        ),
        Blocked(setting) => {
            ("is kept from loading", setting.clone(), "Remove that setting, then load the module.")
        }
        BadFile(path, Fit::Dummy(description)) => (
            DUMMY,
            format!("{path} uses no RDMA function, and calls itself {description:.80?}"),
            ONE_STACK,
        ),
        BadFile(path, Fit::Broken(how)) => (
            "cannot load",
            format!("modules.dep names {path}, which {how}"),
            "Install its package again, then run depmod.",
        ),
        BadFile(path, Fit::Disagrees(symbols)) => {
            let count = count_of(symbols.len(), "symbol");
            (
                OTHER_STACK,
                format!("{path} disagrees with the RDMA core on {count}: {}", list_of(symbols)),
                ONE_STACK,
            )
        }
        BadFile(path, _) | InTreeOnVendorCore(path) => (
            OTHER_STACK,
            format!(
                "{path} came with the kernel, and ib_core did not; \
                 their symbols could not be compared"
            ),
            ONE_STACK,
        ),
        NotInstalled { has_vendor_core } => {
            let install =
                "Install the package that has it (Ubuntu: linux-modules-extra-$(uname -r)).";
            let remedy = if *has_vendor_core { ONE_STACK } else { install };
            ("is not installed", "the running kernel's modules.dep does not list it".into(), remedy)
        }
        UnknownOnVendorCore => (
            "is not loaded, and may not fit the vendor's RDMA stack",
            "ib_core is a vendor's, and /lib/modules is not there to show whose this is".into(),
            ONE_STACK,
        ),
    }
}

/// Whole units, as `ulimit -l` is set.
pub fn size(bytes: u64) -> String {
    if bytes < 1 << 20 { format!("{} KiB", bytes >> 10) } else { format!("{} MiB", bytes >> 20) }
}

pub fn memory(problem: &MemoryProblem, name: &str) -> Description {
    let limited = |text: String, limit: u64| {
        shown(text, "limits", format!("RLIMIT_MEMLOCK is {limit} bytes"))
    };
    match *problem {
        MemoryProblem::SessionLimit(limit) => {
            let text = format!(
                "Programs started from this session can register only {} of memory.",
                size(limit)
            );
            limited(text, limit).advising(["ulimit -l", Cause::MemlockLimit.article().remedy])
        }
        MemoryProblem::JobLimit(limit) => limited(
            format!("{name}, limits its jobs to {} of registered memory.", size(limit)),
            limit,
        ),
        MemoryProblem::NearLimit { pinned, limit } => limited(
            format!("{name}, has pinned {} of its limit of {}.", size(pinned), size(limit)),
            limit,
        ),
        MemoryProblem::FailedAllocations(count, free) => {
            let count = count_of(count, "failed allocation");
            let description = Description::sentence(format!(
                "The kernel's log has {count} in RDMA or IPoIB code."
            ));
            free.iter().fold(description, |it, FreePages { order, large, all }| {
                it.citing(
                    "buddyinfo",
                    format!(
                        "of {all} free pages, {large} are now in blocks of order {order} or more"
                    ),
                )
            })
        }
    }
}

pub fn transport(problem: &TransportProblem, name: &str) -> Description {
    use TransportProblem::*;
    let of_daemon = |text: String, sockets: usize| {
        shown(
            text,
            "process",
            format!("it has {}, and no QP or RDMA listener", count_of(sockets, "TCP socket")),
        )
    };
    match problem {
        NfsdNotOnRdma(portlist, asked_in) => {
            let mut listeners =
                Vec::from_iter(portlist.iter().map(|(name, port)| format!("{name} {port}")));
            listeners.dedup();
            let fact = format!("its portlist has only {}", list_of(listeners));
            let description = shown(
                "nfsd does not listen on RDMA, so it refuses RDMA mounts.",
                "nfsd.listener",
                fact,
            )
            .advising([
                "echo rdma 20049 >/proc/fs/nfsd/portlist",
                "To keep it, set rdma=y under [nfsd] in /etc/nfs.conf.",
            ]);
            asked_in.iter().fold(description, |it, file| {
                it.citing("configuration", format!("{file} asks for RDMA"))
            })
        }
        NfsdListenerUnbound(port) => shown(
            format!("nfsd's RDMA listener on port {port} has no device behind it."),
            "nfsd.listener",
            format!("the portlist has `rdma {port}`, and no device has a listener on that port"),
        )
        .advising([
            "rdma resource show cm_id",
            "Restart nfsd. If it still has no listener, the devices lack a \
                 connection manager or are in another network namespace.",
        ]),
        MountOnTcp { fstab_asks_for_rdma } => {
            let sign = if *fstab_asks_for_rdma {
                "/etc/fstab gives it the rdma option"
            } else {
                "its port is that of NFS over RDMA"
            };
            Description::clause("it was meant for RDMA, and goes over TCP")
                .citing("mount.added", format!("{name} has proto=tcp, and {sign}"))
        }
        StorageQpInError => {
            Description::clause("its connection has failed, and has not been set up again yet")
                .citing("qp.listed", format!("the QP of {name} is in ERR"))
                .advising(["rdmatrace postmortem, which looks for the reason"])
        }
        TcpByDesign(sockets) => of_daemon(
            format!(
                "{name}, uses TCP by design: it carries no file data. The \
                 other daemons' rows tell whether RDMA is in use."
            ),
            *sockets,
        ),
        DaemonOnTcp(sockets, remedy) => of_daemon(
            format!("{name}, offers its clients TCP only, though this host has an RDMA device."),
            *sockets,
        )
        .advising(["rdmatrace doctor", remedy]),
    }
}
