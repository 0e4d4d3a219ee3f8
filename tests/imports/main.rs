//! Checks that the files of a crate do not import each other in a circle, and that sibling folders do not either.
//! `make lint` runs it. It needs no server.
//!
//! Any path that begins with `crate`, `super`, `self` or a child module counts, in a `use` or elsewhere. It leads to
//! the file of the last module that it names, so an item that a `mod.rs` re-exports counts as that file's.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fs;
use std::path::Path;

use proc_macro2::{TokenStream, TokenTree};

/// A path from the root of a crate, such as `["sql", "views"]`.
type Module = Vec<String>;

/// A folder, and the name of a file or a folder in it. `None` is its own `mod.rs`.
type Entry = (Module, Option<String>);

/// The source text of each module that has a file.
type Sources = BTreeMap<Module, String>;

fn child(module: &[String], name: &str) -> Module {
    [module, &[name.into()]].concat()
}

fn read_sources(folder: &Path, module: &[String], sources: &mut Sources) {
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        let name = path.file_stem().unwrap().to_str().unwrap();
        let is_root_of_folder = ["lib", "main", "mod"].contains(&name);
        let module = if is_root_of_folder { module.to_vec() } else { child(module, name) };
        if path.is_dir() {
            read_sources(&path, &module, sources);
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            sources.entry(module).or_default().push_str(&fs::read_to_string(&path).unwrap());
        }
    }
}

/// Adds each path in `tokens`, with the module in which it is written. Inside `a::{…}`, `prefix` is `a`.
fn find_paths(tokens: TokenStream, module: &[String], prefix: &[String], found: &mut Vec<(Module, Module)>) {
    let (mut path, mut previous) = (Module::new(), [String::new(), String::new()]);
    for token in tokens {
        let continues_path = previous == [":", ":"];
        let text = if let TokenTree::Group(_) = token { String::new() } else { token.to_string() };
        match token {
            TokenTree::Group(group) if continues_path => {
                find_paths(group.stream(), module, &std::mem::take(&mut path), found)
            }
            // `pub(in crate::a)` imports nothing.
            TokenTree::Group(_) if previous[1] == "pub" => {}
            TokenTree::Group(group) if previous[0] == "mod" => {
                find_paths(group.stream(), &child(module, &previous[1]), &[], found)
            }
            TokenTree::Group(group) => find_paths(group.stream(), module, &[], found),
            _ if continues_path => path.push(text.clone()),
            _ if text == ":" => {}
            _ => {
                let begins_path = text != "," && text != "as" && previous[1] != "as";
                let next = if begins_path { child(prefix, &text) } else { Module::new() };
                found.push((module.to_vec(), std::mem::replace(&mut path, next)));
            }
        }
        previous = [std::mem::take(&mut previous[1]), text];
    }
    found.push((module.to_vec(), path));
}

/// The file that has `module`, which may be an item or an inline module.
fn file_of(mut module: Module, sources: &Sources) -> Module {
    while !sources.contains_key(&module) && module.pop().is_some() {}
    module
}

/// The file that `path` leads to from `module`. A single word, or a path into another crate, leads to none.
fn resolve(module: &[String], path: &[String], sources: &Sources) -> Option<Module> {
    let [first, _, ..] = path else { return None };
    if !["crate", "super", "self"].contains(&first.as_str()) && !sources.contains_key(&child(module, first)) {
        return None;
    }
    let mut target = module.to_vec();
    for segment in path {
        match segment.as_str() {
            "crate" => target.clear(),
            "super" => _ = target.pop(),
            "self" => {}
            _ => target.push(segment.clone()),
        }
    }
    Some(file_of(target, sources))
}

/// Each import is an edge between two entries of the innermost folder that holds both its ends. Any circle of files
/// is then a circle of entries in one folder. An edge's label is one of its imports, as `importer -> imported`.
fn edges(sources: &Sources) -> BTreeMap<[Entry; 2], String> {
    let (mut paths, mut edges) = (Vec::new(), BTreeMap::new());
    sources.iter().for_each(|(module, text)| find_paths(text.parse().unwrap(), module, &[], &mut paths));
    for (module, path) in paths {
        let to = resolve(&module, &path, sources);
        let from = file_of(module, sources);
        if let Some(to) = to.filter(|to| *to != from) {
            let depth = from.iter().zip(&to).take_while(|(a, b)| a == b).count();
            let ends = [&from, &to].map(|end| (end[..depth].to_vec(), end.get(depth).cloned()));
            let names = [from, to].map(|end| if end.is_empty() { "crate".into() } else { end.join("::") });
            edges.insert(ends, names.join(" -> "));
        }
    }
    edges
}

/// The shortest circle that begins with `first`, by breadth-first search.
fn shortest_circle(first: &[Entry; 2], edges: &BTreeMap<[Entry; 2], String>) -> Option<Vec<[Entry; 2]>> {
    let (mut reached, mut routes) = (BTreeSet::new(), VecDeque::from([vec![first]]));
    loop {
        let route = routes.pop_front()?;
        let end = &route[route.len() - 1][1];
        if *end == first[0] {
            return Some(route.into_iter().cloned().collect());
        }
        if reached.insert(end) {
            routes.extend(
                edges.keys().filter(|edge| edge[0] == *end).map(|edge| [&route[..], &[edge]].concat()),
            );
        }
    }
}

/// The imports of each circle, shortest circle first. A circle that shares an edge with an earlier one is left out.
fn circles(sources: &Sources) -> Vec<String> {
    let (mut edges, mut found) = (edges(sources), Vec::new());
    while let Some(circle) =
        edges.keys().filter_map(|edge| shortest_circle(edge, &edges)).min_by_key(Vec::len)
    {
        found.push(Vec::from_iter(circle.iter().filter_map(|edge| edges.remove(edge))).join(", "));
    }
    found
}

#[test]
fn no_crate_has_a_circle_of_imports() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let crates = fs::read_dir(root.join("crates")).unwrap().map(|entry| entry.unwrap().path());
    let mut report = String::new();
    for folder in BTreeSet::from_iter(crates.chain([root.into()]).map(|package| package.join("src"))) {
        let mut sources = Sources::new();
        read_sources(&folder, &[], &mut sources);
        for circle in circles(&sources) {
            report += &format!("\n{}: {circle}", folder.strip_prefix(root).unwrap().display());
        }
    }
    assert!(report.is_empty(), "these imports form circles:{report}");
}

#[test]
fn circles_of_files_and_of_folders_are_found() {
    let check = |files: &[(&str, &str)], expected: &[&str]| {
        let module = |name: &str| name.split_terminator('/').map(String::from).collect();
        let sources = files.iter().map(|&(name, text)| (module(name), text.into())).collect();
        assert_eq!(circles(&sources), expected, "{files:?}");
    };
    check(
        &[
            ("a", "use crate::{d, b::{self, B as C}};"),
            ("b", "fn f() { g!(super::c::C) }"),
            ("c", "use crate::a::*;"),
            ("d", ""),
        ],
        &["a -> b, b -> c, c -> a"],
    );
    check(
        &[("a/x", "use crate::b::x::X;"), ("a/y", ""), ("b/x", ""), ("b/y", "use super::super::a::y;")],
        &["a::x -> b::x, b::y -> a::y"],
    );
    check(&[("a", "pub use x::X;"), ("a/x", "use super::Y;")], &["a -> a::x, a::x -> a"]);
    check(
        &[
            ("a", "pub use x::X;"),
            ("a/x", "pub(in crate::a) struct X; /* super::Y */ mod tests { use super::*; }"),
        ],
        &[],
    );
}
