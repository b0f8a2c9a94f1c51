//! The source keeps the shape that docs/architecture.md gives it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use regex::Regex;

type Module = Vec<String>;

/// Each module's code, without its comments and its tests.
fn read_modules(folder: &Path, parent: &[String], modules: &mut BTreeMap<Module, String>) {
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        let name = path.file_stem().unwrap().to_str().unwrap();
        let mut module = parent.to_vec();
        module.extend((name != "mod").then(|| name.to_owned()));
        if ["tests", "properties", "lib", "main"].contains(&name) {
            continue;
        } else if path.is_dir() {
            read_modules(&path, &module, modules);
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            let text = fs::read_to_string(&path).unwrap();
            let lines = text.split("#[cfg(test)]\nmod tests {").next().unwrap().lines();
            modules.insert(module, lines.filter(|line| !line.trim().starts_with("//")).collect());
        }
    }
}

/// Each pair of a module and another that it names. A name that is exported again counts for the module that has it.
fn imports() -> BTreeSet<(Module, Module)> {
    let mut modules = BTreeMap::new();
    read_modules(Path::new("src"), &[], &mut modules);
    let path = Regex::new(r"\b((?:\w+::)+)(\w+|\{[^}]*\})").unwrap();
    let paths_in = |module: &Module| {
        let mut paths = Vec::new();
        for (_, [prefix, names]) in path.captures_iter(&modules[module]).map(|found| found.extract()) {
            let mut start = module.clone();
            for part in prefix.split_terminator("::") {
                match part {
                    "crate" => start.clear(),
                    "super" => drop(start.pop()),
                    "self" => {}
                    _ => start.push(part.to_owned()),
                }
            }
            let names = names.trim_matches(['{', '}']).split(',');
            paths.extend(names.map(|name| [&start[..], &[name.trim().to_owned()]].concat()));
        }
        paths
    };
    let paths: BTreeMap<_, _> = modules.keys().map(|module| (module, paths_in(module))).collect();
    let owner = |path: &Module| {
        (1..=path.len()).rev().map(|length| path[..length].to_vec()).find(|start| modules.contains_key(start))
    };
    let home = |path: &Module| {
        let named = owner(path)?;
        let exported = paths[&named].iter().filter(|own| own.last() == path.get(named.len()));
        exported
            .filter_map(owner)
            .find(|child| child.len() > named.len() && child.starts_with(&named))
            .or(Some(named))
    };
    let pairs =
        paths.iter().flat_map(|(from, paths)| paths.iter().filter_map(home).map(|to| ((*from).clone(), to)));
    pairs.collect()
}

#[test]
fn each_part_of_the_source_uses_only_those_below_it() {
    let manual = fs::read_to_string("docs/architecture.md").unwrap();
    let table =
        manual.split("## The source").nth(1).unwrap().lines().skip_while(|line| !line.starts_with("| `"));
    let rows: Vec<_> = table.map_while(|line| line.split('|').nth(1)).collect();
    let level = |part: &str| {
        let row = rows
            .iter()
            .position(|row| row.contains(&format!("`{part}/`")) || row.contains(&format!("`{part}.rs`")));
        row.unwrap_or_else(|| panic!("docs/architecture.md does not list src/{part}"))
    };

    let imports = imports();
    let upward: Vec<_> =
        imports.iter().filter(|(from, to)| from[0] != to[0] && level(&to[0]) <= level(&from[0])).collect();

    assert!(imports.contains(&(vec!["dispatch".into()], vec!["queue".into(), "item".into()])));
    assert!(upward.is_empty(), "{upward:?}");
}

/// A module and its own children may use each other, since they are one part.
#[test]
fn no_modules_in_one_folder_use_each_other_in_a_circle() {
    let siblings = |(from, to): (Module, Module)| {
        let shared = from.iter().zip(&to).position(|(own, other)| own != other)?;
        Some((from[..=shared].join("/"), to[..=shared].join("/")))
    };
    let mut edges: BTreeSet<_> = imports().into_iter().filter_map(siblings).collect();
    assert!(edges.contains(&("queue/poller".into(), "queue/store".into())));

    // Whatever survives the removal of every beginning and every end is in a circle.
    loop {
        let (sources, targets): (BTreeSet<_>, BTreeSet<_>) = edges.iter().cloned().unzip();
        if edges.extract_if(.., |(from, to)| !targets.contains(from) || !sources.contains(to)).count() == 0 {
            break;
        }
    }

    assert!(edges.is_empty(), "{edges:?}");
}
