//! Imports go one way: between the layers of docs/architecture.md, and between the modules of a folder.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use regex::Regex;

/// Each layer, and the others that it may use.
const LAYERS: &[(&str, &[&str])] = &[
    ("model", &[]),
    ("knowledge", &["model"]),
    ("source", &["model", "knowledge"]),
    ("diagnose", &["model", "knowledge"]),
    ("sink", &["model", "knowledge"]),
    // The second binary. It reads the clock and the routes as the first one does.
    ("verbs", &["model", "knowledge", "source"]),
    ("command", &["model", "knowledge", "source", "diagnose", "sink"]),
];

/// A path such as `sink::output::Filter`, by its parts.
type ItemPath = Vec<String>;

/// The code of each module, without comments, strings and unit tests.
fn modules() -> BTreeMap<ItemPath, String> {
    fn add(folder: &Path, parent: &[String], found: &mut BTreeMap<ItemPath, String>) {
        for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
            let name = path.file_stem().unwrap().to_str().unwrap();
            let module = [parent, &[name.to_owned()]].concat();
            match name {
                "tests" | "compat" => {}
                _ if path.is_dir() => add(&path, &module, found),
                _ if parent.is_empty() || path.extension().is_none_or(|end| end != "rs") => {}
                "mod" | "main" => _ = found.insert(parent.to_vec(), code(&path)),
                _ => _ = found.insert(module, code(&path)),
            }
        }
    }
    let mut found = BTreeMap::new();
    add(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), &[], &mut found);
    found
}

fn code(file: &Path) -> String {
    thread_local! {
        static IGNORED: Regex = Regex::new(concat!(
            r"(?s)#\[cfg\(test\)\]\s*mod \w+ \{.*",
            // An old name that is kept for users of the library.
            r"|pub use crate::compat[^;]*;",
            r##"|//[^\n]*|r#".*?"#|\br"[^"]*"|'\\?"'|"(?:[^"\\]|\\.)*""##,
        ))
        .unwrap();
    }
    IGNORED.with(|ignored| ignored.replace_all(&fs::read_to_string(file).unwrap(), "").into())
}

/// The paths that the code of `module` names, from the crate's root. `a::{b, c}` is two paths.
fn imports(module: &[String], code: &str) -> Vec<ItemPath> {
    thread_local!(static TOKEN: Regex = Regex::new(r"\w+|::|\S").unwrap());
    let tokens: Vec<_> = TOKEN.with(|token| token.find_iter(code).map(|t| t.as_str()).collect());
    let (mut tokens, mut found) = (&tokens[..], Vec::new());
    while !tokens.is_empty() {
        match tokens {
            ["crate" | "rdmatrace" | "super" | "self", "::", ..] => {
                expand(module.to_vec(), &mut tokens, &mut found)
            }
            _ => tokens = &tokens[1..],
        }
    }
    found
}

fn expand(mut path: ItemPath, tokens: &mut &[&str], found: &mut Vec<ItemPath>) {
    while let Some(&token) = tokens.split_off_first() {
        match token {
            "crate" | "rdmatrace" => path.clear(),
            "super" => _ = path.pop(),
            "self" => {}
            "{" => loop {
                match tokens {
                    ["}", rest @ ..] => return *tokens = rest,
                    [",", rest @ ..] | ["as", _, rest @ ..] => *tokens = rest,
                    _ => expand(path.clone(), tokens, found),
                }
            },
            name => path.push(name.to_owned()),
        }
        let ["::", rest @ ..] = tokens else { break };
        *tokens = rest;
    }
    found.push(path);
}

/// The modules that are part of a circle, or lie between two.
///
/// Modules of one folder are compared, each together with all that is below it. So a module may use
/// its own parent and children, but two neighbours may not use each other, through whichever files.
fn circles(modules: &BTreeMap<ItemPath, String>) -> BTreeSet<(String, String)> {
    let mut edges = BTreeSet::new();
    for (module, code) in modules {
        for path in imports(module, code) {
            let shared = module.iter().zip(&path).take_while(|(a, b)| a == b).count();
            if let (Some(from), Some(to)) = (module.get(..=shared), path.get(..=shared))
                && modules.contains_key(to)
            {
                edges.insert((from.join("::"), to.join("::")));
            }
        }
    }
    loop {
        let (users, used): (BTreeSet<_>, BTreeSet<_>) = edges.iter().cloned().unzip();
        let before = edges.len();
        edges.retain(|(from, to)| used.contains(from) && users.contains(to));
        if edges.len() == before {
            return edges;
        }
    }
}

#[test]
fn a_layer_uses_only_those_below_it() {
    let mut wrong = Vec::new();
    for (module, code) in modules() {
        let (layer, allowed) = LAYERS.iter().find(|(name, _)| *name == module[0]).expect("a layer");
        for path in imports(&module, &code) {
            let Some(used) = path.first().map(String::as_str) else { continue };
            let is_layer = used == "compat" || LAYERS.iter().any(|(name, _)| *name == used);
            if is_layer && used != *layer && !allowed.contains(&used) {
                wrong.push(format!("{} uses {}", module.join("::"), path.join("::")));
            }
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn only_commands_use_clap() {
    let clap = Regex::new(r"\bclap(_\w+)?::").unwrap();
    let users = modules().into_iter().filter(|(_, code)| clap.is_match(code));
    let layers: BTreeSet<_> = users.map(|(module, _)| module[0].clone()).collect();
    assert_eq!(layers, ["command".to_owned()].into());
}

#[test]
fn no_modules_use_each_other_in_a_circle() {
    let circles = circles(&modules());
    assert!(circles.is_empty(), "{circles:#?}");
}

#[test]
fn a_circle_is_found_through_nested_imports_but_not_through_a_parent() {
    let tree = |last: &str| {
        let files = [
            ("a", "use self::x::X;"),
            ("a::x", "use super::A; use crate::{b::{self, B as C}, c};"),
            ("b", "fn f() { super::c::g() }"),
            ("c", last),
        ];
        files.map(|(name, code)| (name.split("::").map(Into::into).collect(), code.into())).into()
    };
    assert_eq!(circles(&tree("")).len(), 0);
    assert_eq!(circles(&tree("use crate::a::x::*;")).len(), 4);
}
