//! Every hook: where it goes, which programs run there, and what it needs.

use rdmatrace_records::Field::{self, *};

use crate::knowledge::drivers::DRIVERS;

#[derive(Clone, Copy)]
pub enum Attach {
    /// Kprobes at a function's entry, its return, or both. They do not pin the module.
    Function { entry: Option<&'static str>, exit: Option<&'static str> },
    /// A raw tracepoint and its program.
    Raw(&'static str),
    /// A tracepoint of that system, read by its `format` file. It needs tracefs, and no BTF.
    Formatted(&'static str),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum When {
    Always,
    /// A fallback, used while one of these fields is unknown.
    WithoutLayout(&'static [Field]),
    /// It is needed to learn the layout of a module that has no BTF.
    Learning,
    /// A fallback, used where the kernel lacks that hook, which comes before it in the table.
    Without(&'static str),
    DeepKernel,
    DeepProcess,
}

#[derive(Clone, Copy)]
pub struct Hook {
    /// The function or tracepoint.
    pub name: &'static str,
    pub module: &'static str,
    pub attach: Attach,
    /// Its names in other kernels.
    pub aliases: &'static [&'static str],
    /// The fields without which it is of no use. Its programs read any other unknown field as zero.
    pub needs: &'static [Field],
    pub when: When,
    /// It runs on the healthy data path.
    pub hot: bool,
    /// A static function, which the compiler may have renamed.
    pub is_static: bool,
    /// Another module has a function of the same name.
    pub is_ambiguous: bool,
    /// Most hosts have no use for it, so coverage leaves it out until it is there.
    pub is_optional: bool,
}

const fn hook(module: &'static str, name: &'static str, attach: Attach) -> Hook {
    Hook {
        name,
        module,
        attach,
        aliases: &[],
        needs: &[],
        when: When::Always,
        hot: false,
        is_static: false,
        is_ambiguous: false,
        is_optional: false,
    }
}

const fn entry(program: &'static str) -> Attach {
    Attach::Function { entry: Some(program), exit: None }
}

const fn exit(program: &'static str) -> Attach {
    Attach::Function { entry: None, exit: Some(program) }
}

const fn around(entry: &'static str, exit: &'static str) -> Attach {
    Attach::Function { entry: Some(entry), exit: Some(exit) }
}

impl Hook {
    const fn needs(self, needs: &'static [Field]) -> Self {
        Self { needs, ..self }
    }

    const fn or(self, aliases: &'static [&'static str]) -> Self {
        Self { aliases, ..self }
    }

    const fn when(self, when: When) -> Self {
        Self { when, ..self }
    }

    const fn hot(self) -> Self {
        Self { hot: true, ..self }
    }

    const fn static_function(self) -> Self {
        Self { is_static: true, ..self }
    }

    const fn ambiguous(self) -> Self {
        Self { is_ambiguous: true, ..self }
    }

    const fn optional(self) -> Self {
        Self { is_optional: true, ..self }
    }

    pub fn names(&self) -> impl Iterator<Item = &'static str> + use<> {
        [self.name].into_iter().chain(self.aliases.iter().copied())
    }

    /// A tracepoint keeps its module from being unloaded.
    pub fn is_tracepoint(&self) -> bool {
        !matches!(self.attach, Attach::Function { .. })
    }
}

/// `getsid`, which few programs call. The agent does, to see whether kprobes fire.
pub const KPROBE_CHECK: &str =
    if cfg!(target_arch = "aarch64") { "__arm64_sys_getsid" } else { "__x64_sys_getsid" };

const DEVICE: &[Field] = &[DeviceName];
pub const QP: &[Field] = &[
    DeviceName, QpDevice, QpNum, QpKind, QpPort, QpResource, QpSelf, QpSendCq, QpRecvCq, AttrState,
    WcSize,
];
const PROGRAMS_QP: &[Field] = &[QpNum, QpResource, QpUserObject, ResourceTask];
pub const ID: &[Field] = &[IdPublic, IdLocal, IdRemote];
const COMPLETION: Attach = Attach::Raw("completion_traced");

/// A handler that creates a program's QP, for kernels where the handlers share no function. It needs
/// ib_core's layout, or a successful retry after a failure would not be seen.
const fn creation(handler: &'static str) -> Hook {
    hook("ib_uverbs", handler, exit("create_refused"))
        .needs(QP)
        .when(When::Without("ib_create_qp_user"))
}

#[rustfmt::skip]
const HOOKS: &[Hook] = &[
    hook("vmlinux", "module_load", Attach::Raw("module_changed")),
    hook("vmlinux", "module_free", Attach::Raw("module_changed")),

    // The connection managers come first: a mount connects moments after it has loaded them.
    hook("rdma_cm", "cm_event_handler", Attach::Raw("cm_event")).needs(ID),
    hook("rdma_cm", "cm_event_handler", Attach::Formatted("rdma_cma")).when(When::WithoutLayout(ID)),
    hook("rdma_cm", "rdma_resolve_addr", around("cm_resolve", "cm_resolved")),
    hook("rdma_cm", "rdma_create_qp", around("cm_create_qp", "cm_created_qp")),
    hook("rdma_cm", "rdma_connect_locked", around("cm_connect", "cm_connected")).or(&["rdma_connect"]),
    hook("rdma_cm", "rdma_bind_addr", around("cm_bind", "cm_bound")),
    hook("rdma_cm", "rdma_listen", around("cm_listen", "cm_listened")),
    hook("rdma_cm", "rdma_accept", around("cm_accept", "cm_accepted")),
    hook("rdma_cm", "rdma_reject", entry("cm_reject")),
    // Its usual names spare a search of the kernel's symbols.
    hook("ib_cm", "cm_issue_rej", entry("cm_refuse")).static_function()
        .or(&["cm_issue_rej.constprop.0.isra.0", "cm_issue_rej.constprop.0", "cm_issue_rej.isra.0"]),

    hook("ib_core", "ib_device_get_by_index", exit("device_found")).when(When::Learning),
    hook("ib_core", "ib_query_qp", around("listed_qp_query", "listed_qp_queried")).when(When::Learning),
    hook("ib_core", "fill_res_qp_entry", around("entry_fill", "entry_filled")).static_function().ambiguous().when(When::Learning),
    hook("ib_core", "fill_res_cm_id_entry", around("entry_fill", "entry_filled")).static_function().when(When::Learning),
    hook("ib_core", "ib_modify_qp_is_ok", entry("transition_checked")).when(When::Learning).optional(),
    hook("ib_core", "ib_create_srq_user", entry("srq_create")).when(When::Learning).optional(),

    hook("ib_core", "_ib_modify_qp", around("qp_modify", "qp_modified")).static_function().needs(QP),
    // Its two callers, where the compiler has inlined it.
    hook("ib_core", "ib_modify_qp_with_udata", around("qp_modify", "qp_modified")).needs(QP).when(When::Without("_ib_modify_qp")),
    hook("ib_core", "ib_modify_qp", around("kernel_qp_modify", "qp_modified")).needs(QP).when(When::Without("_ib_modify_qp")),
    hook("ib_core", "ib_modify_qp_with_udata", exit("modify_refused")).when(When::WithoutLayout(QP)),
    hook("ib_core", "ib_create_qp_user", around("qp_create", "qp_created")).needs(QP),
    hook("ib_core", "ib_create_qp_kernel", exit("qp_created"))
        .or(&["ib_create_named_qp", "ib_create_qp"]).needs(QP),
    hook("ib_core", "ib_destroy_qp_user", entry("qp_destroy")).needs(QP),
    hook("ib_core", "ib_dispatch_event", entry("port_event")).needs(DEVICE),
    hook("ib_core", "ib_unregister_device", entry("device_leaves")).needs(DEVICE),
    hook("ib_core", "ib_unregister_device_and_put", entry("device_leaves")).needs(DEVICE),
    hook("ib_core", "__ib_qp_event_handler", entry("kernel_qp_event")).needs(QP),
    hook("ib_core", "ib_wc_status_msg", entry("status_named")).needs(QP),
    hook("ib_core", "rdma_create_user_ah", around("ah_create", "ah_created")),
    hook("ib_core", "ib_query_qp", entry("qp_query")).needs(PROGRAMS_QP).when(When::DeepProcess),
    hook("ib_uverbs", "ib_umem_get", around("memory_pin", "memory_pinned")).or(&["__ib_umem_get_va"]),
    // MLNX_OFED and Ubuntu have this one, for GPU memory, and their mlx5 pins all memory through it.
    hook("ib_uverbs", "ib_umem_get_peer", around("memory_pin", "memory_pinned")).optional(),
    hook("ib_uverbs", "ib_umem_dmabuf_get", around("dmabuf_attach", "dmabuf_attached")).optional(),
    hook("ib_uverbs", "ib_umem_dmabuf_get_pinned", around("dmabuf_attach", "dmabuf_attached")).optional(),
    hook("ib_uverbs", "ib_uverbs_qp_event_handler", entry("user_qp_event")).needs(QP),
    hook("ib_uverbs", "ib_uverbs_cq_event_handler", entry("cq_event")).needs(DEVICE),
    hook("ib_uverbs", "ib_uverbs_cq_event_handler", entry("cq_failed")).when(When::WithoutLayout(DEVICE)),
    hook("ib_uverbs", "ib_uverbs_srq_event_handler", entry("srq_event")).needs(DEVICE),
    creation("ib_uverbs_handler_UVERBS_METHOD_QP_CREATE"),
    creation("ib_uverbs_create_qp"),
    creation("ib_uverbs_ex_create_qp"),

    hook("sunrpc", "svc_xprt_create", around("listener_on_port", "listener_made")).or(&["svc_create_xprt"]),
    hook("sunrpc", "svc_xprt_create_from_sa", around("listener_on_address", "listener_made")),
    hook("sunrpc", "xprt_force_disconnect", entry("xprt_broken")).needs(&[XprtPublic, QpSelf, QpSendCq, QpNum, QpKind, QpPort, WcSize]),
    hook("rpcrdma", "svcrdma_wc_send_err", COMPLETION).needs(QP),
    hook("rpcrdma", "svcrdma_wc_recv_err", COMPLETION).needs(QP),
    hook("rpcrdma", "svcrdma_wc_read_err", COMPLETION).needs(QP),
    hook("rpcrdma", "svcrdma_wc_write_err", COMPLETION).needs(QP),
    hook("rpcrdma", "svcrdma_wc_reply_err", COMPLETION).needs(QP),
    hook("rpcrdma", "xprtrdma_connect", Attach::Formatted("rpcrdma")),
    hook("rpcrdma", "xprtrdma_disconnect", Attach::Formatted("rpcrdma")),
    hook("rpcrdma", "xprtrdma_post_send_err", Attach::Formatted("rpcrdma")),
    hook("rpcrdma", "xprt_timer", Attach::Formatted("sunrpc")),
    hook("rpcrdma", "svcrdma_qp_error", Attach::Formatted("rpcrdma")),
    hook("rpcrdma", "svcrdma_accept_err", Attach::Formatted("rpcrdma")),
    hook("rpcrdma", "svcrdma_qp_err", Attach::Formatted("rpcrdma")),
    hook("rpcrdma", "svcrdma_sq_post_err", Attach::Formatted("rpcrdma")),

    hook("mlx5_core", "mlx5_cmd_exec", around("firmware_command", "firmware_answered")).optional(),
    hook("mlx5_core", "mlx5_cmd_do", around("firmware_command", "firmware_answered")).optional(),
    hook("vmlinux", "devlink_health_report", Attach::Formatted("devlink")).optional(),
    hook("vmlinux", KPROBE_CHECK, entry("kprobe_check")),
];

/// The table, and each driver's poll function.
pub fn all() -> impl Iterator<Item = Hook> {
    let polls = DRIVERS
        .iter()
        .filter_map(|driver| Some(hook(driver.module, driver.poll_cq?, around("poll", "polled"))));
    HOOKS.iter().copied().chain(polls.map(|poll| poll.needs(QP).when(When::DeepKernel).hot()))
}

#[cfg(test)]
mod tests {
    use object::{Object, ObjectSymbol};

    use super::*;

    #[test]
    fn every_program_is_in_both_objects() {
        for architecture in ["x86_64", "aarch64"] {
            let bytes = std::fs::read(format!("../ebpf/objects/{architecture}.o")).unwrap();
            let object = object::File::parse(&*bytes).unwrap();
            let mut slots = 0..;
            for hook in all() {
                let programs = match hook.attach {
                    Attach::Function { entry, exit } => {
                        [entry, exit].into_iter().flatten().map(str::to_owned).collect()
                    }
                    Attach::Raw(program) => vec![program.to_owned()],
                    Attach::Formatted(_) => vec![format!("traced_{}", slots.next().unwrap())],
                };
                for program in programs {
                    assert!(
                        object.symbols().any(|symbol| symbol.name() == Ok(&program)),
                        "{program} on {architecture}"
                    );
                }
            }
        }
    }
}
