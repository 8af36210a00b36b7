//! Which hooks the kernel has, by its list of symbols. Any user may read the names there.

use std::collections::HashSet;

use super::table::{self, Hook};
use crate::source::process;

pub struct Symbols {
    /// Those of the hooks' symbols that are not listed.
    unlisted: HashSet<String>,
}

impl Symbols {
    /// From the text of `/proc/kallsyms`. Without any, no hook is known to be missing.
    pub fn of(list: &str) -> Self {
        let mut unlisted: HashSet<String> =
            table::all().filter(|_| !list.is_empty()).flat_map(symbols_of).collect();
        for symbol in names(list) {
            unlisted.remove(source_name(symbol));
        }
        Self { unlisted }
    }

    pub fn lack(&self, hook: Hook) -> bool {
        symbols_of(hook).all(|symbol| self.unlisted.contains(&symbol))
    }
}

/// The text of `/proc/kallsyms`; empty if it cannot be read.
pub fn list() -> String {
    process::read("/proc/kallsyms").unwrap_or_default()
}

/// False only if the list can be read and lacks the symbol.
pub fn may_exist(symbol: &str) -> bool {
    let list = list();
    list.is_empty() || names(&list).any(|name| name == symbol)
}

/// The symbol that the compiler gave a static function, such as `cm_issue_rej.isra.12`.
pub fn compiled_name<'a>(list: &'a str, function: &str) -> Option<&'a str> {
    names(list).find(|symbol| source_name(symbol) == function)
}

fn names(list: &str) -> impl Iterator<Item = &str> {
    list.lines().filter_map(|line| line.split([' ', '\t']).nth(2))
}

/// Removes the suffixes of a whole function's copy. `.part` and `.cold` mark fragments, and stay.
fn source_name(symbol: &str) -> &str {
    let marks_a_copy = |part: &str| {
        matches!(part, "isra" | "constprop" | "lto_priv" | "llvm") || part.parse::<u64>().is_ok()
    };
    match symbol.split_once('.') {
        Some((name, suffixes)) if suffixes.split('.').all(marks_a_copy) => name,
        _ => symbol,
    }
}

/// The kernel has the hook if it has any of these symbols.
fn symbols_of(hook: Hook) -> impl Iterator<Item = String> {
    let prefixes: &[&str] =
        if hook.is_tracepoint() { &["__tracepoint_", "__traceiter_"] } else { &[""] };
    hook.names().flat_map(move |name| prefixes.iter().map(move |prefix| format!("{prefix}{name}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn present(list: &str) -> Vec<&'static str> {
        let symbols = Symbols::of(list);
        table::all().filter(|&hook| !symbols.lack(hook)).map(|hook| hook.name).collect()
    }

    #[test]
    fn only_a_hooks_own_symbol_shows_it_in_a_module_or_built_in() {
        let list = "0000000000000000 T tcf_module_load\n\
                    0000000000000000 T __traceiter_module_free\n\
                    0000000000000000 T rdma_listen\n\
                    0000000000000000 t cm_issue_rej.isra.0\t[ib_cm]\n\
                    0000000000000000 t xprt_timer\t[sunrpc]\n\
                    0000000000000000 d __tracepoint_svcrdma_qp_err\t[rpcrdma]\n";
        assert_eq!(present(list), ["module_free", "rdma_listen", "cm_issue_rej", "svcrdma_qp_err"]);
    }

    #[test]
    fn a_copy_of_a_function_is_found_and_a_fragment_is_not() {
        let list = "0 t _ib_modify_qp.isra.12.cold.40\t[ib_core]\n\
                    0 t _ib_modify_qp.part.3\t[ib_core]\n\
                    0 t __pfx__ib_modify_qp.isra.12\t[ib_core]\n";
        assert_eq!((compiled_name(list, "_ib_modify_qp"), present(list)), (None, vec![]));
        let list = format!("{list}0 t _ib_modify_qp.isra.12\t[ib_core]\n");
        assert_eq!(compiled_name(&list, "_ib_modify_qp"), Some("_ib_modify_qp.isra.12"));
        assert_eq!(present(&list), ["_ib_modify_qp"]);
    }

    #[test]
    fn an_unreadable_list_rules_nothing_out() {
        assert_eq!(present("").len(), table::all().count());
    }
}
