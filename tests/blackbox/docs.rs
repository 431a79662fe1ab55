//! Holds the documentation to the product: its references and its links.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

use crate::world::*;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

pub fn read(path: impl AsRef<Path>) -> String {
    let path = Path::new(ROOT).join(path);
    std::fs::read_to_string(&path).unwrap_or_else(|cause| panic!("cannot read {path:?}: {cause}"))
}

pub fn pages_in(folder: &str) -> Vec<PathBuf> {
    let entries = Path::new(ROOT).join(folder).read_dir().expect("it is a folder");
    let paths = entries.map(|entry| Path::new(folder).join(entry.expect("it is readable").file_name()));
    paths.filter(|path| path.extension().is_some_and(|it| it == "md")).collect()
}

/// The fenced blocks, each with its language as the first line.
fn blocks(page: &str) -> impl Iterator<Item = &str> {
    page.split("```").skip(1).step_by(2)
}

fn prose(page: &str) -> String {
    page.split("```").step_by(2).collect()
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && c != '_' && c != '-').filter(|word| !word.is_empty())
}

/// Each link's label and target.
fn links(page: &str) -> Vec<(String, String)> {
    let prose = prose(page);
    let link = |(at, _): (usize, &str)| {
        let (before, after) = (&prose[..at], &prose[at + 2..]);
        let is_code = before.rsplit("\n\n").next()?.matches('`').count() % 2 == 1;
        (!is_code).then_some((before.rsplit('[').next()?.to_owned(), after.split(')').next()?.to_owned()))
    };
    prose.match_indices("](").filter_map(link).collect()
}

/// The headings, as forges turn them into anchors.
fn anchors(page: &str) -> Vec<String> {
    let anchor = |line: &str| {
        let title = line.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        title.replace(|c: char| !c.is_alphanumeric() && c != '_' && c != '-', "")
    };
    prose(page).lines().filter(|line| line.starts_with('#')).map(anchor).collect()
}

#[track_caller]
pub fn assert_none(faults: &[String]) {
    assert!(faults.is_empty(), "\n{}", faults.join("\n"));
}

#[test]
fn every_link_leads_somewhere() {
    let mut faults = Vec::new();
    for page in [pages_in(""), pages_in("docs")].concat() {
        for (_, target) in links(&read(&page)).into_iter().filter(|(_, target)| !target.contains("://")) {
            let (file, anchor) = target.split_once('#').unwrap_or((&target, ""));
            let file = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let exists = Path::new(ROOT).join(&file).exists();
            if !exists || !anchor.is_empty() && !anchors(&read(&file)).iter().any(|it| it == anchor) {
                faults.push(format!("{}: the link to {target} is dead", page.display()));
            }
        }
    }
    assert_none(&faults);
}

#[test]
fn the_readme_lists_every_page() {
    let table = links(read("README.md").split_once("## Documentation").unwrap().1);
    let missing = pages_in("docs")
        .into_iter()
        .filter(|page| !table.iter().any(|(_, target)| page == Path::new(target)));
    assert_none(&Vec::from_iter(missing.map(|page| format!("README.md's table lacks {}", page.display()))));
}

#[test]
fn the_tests_that_the_pitfalls_name_exist() {
    let page = read("docs/pitfalls.md");
    let black_box = page.split('`').filter_map(|code| code.split_once("::"));
    let mut named =
        Vec::from_iter(black_box.map(|(file, name)| (format!("tests/blackbox/{file}.rs"), name.to_owned())));
    named
        .extend(links(&page).into_iter().map(|(name, file)| (format!("docs/{file}"), name.replace('`', ""))));
    assert!(named.len() > 40);
    named.retain(|(file, name)| !read(file).contains(&format!("fn {name}()")));
    assert_none(&Vec::from_iter(named.iter().map(|(file, name)| format!("{file} has no test {name}"))));
}

/// The subcommands and the long flags that `--help` lists after `path`.
fn offered(path: &[&str]) -> (Vec<String>, BTreeSet<String>) {
    let out = Command::new(env!("CARGO_BIN_EXE_egressjail")).args(path).arg("--help").output();
    let help = String::from_utf8(out.expect("it runs").stdout).expect("help is text");
    assert_has(&help, "Usage:");
    let is_listing = |line: &&str| !["Subcommands:", "Commands:"].contains(line);
    let listed = help.lines().skip_while(is_listing).skip(1).take_while(|line| !line.is_empty());
    let names = listed.filter(|line| !line.starts_with("   ")).filter_map(|line| words(line).next());
    let options = help.lines().filter(|line| line.starts_with("  -") || line.starts_with("      --"));
    let flags = options.filter_map(|line| words(line).find(|word| word.starts_with("--")));
    (
        names.filter(|name| *name != "help").map(String::from).collect(),
        flags.filter(|flag| *flag != "--help").map(String::from).collect(),
    )
}

#[test]
fn the_reference_has_each_subcommand_with_just_its_flags() {
    let page = read("docs/command-line.md");
    let table = |title: &str| -> String {
        let section = page.split("\n## ").find(|it| it.starts_with(title)).expect("the section exists");
        section.lines().filter_map(|row| row.strip_prefix("| ")?.split(" | ").next()).collect()
    };
    let synopsis = (blocks(&page).next().unwrap().replace("\n ", " "))
        .replace("[OPTIONS]", &format!("[POLICY] {}", table("Options of a run")))
        .replace("[POLICY]", &table("Policy options"));
    let subcommands = offered(&[]).0;
    assert!(subcommands.len() > 20);

    let mut faults = Vec::new();
    for name in synopsis.lines().filter_map(|line| words(line).nth(1)) {
        if !subcommands.iter().any(|it| it == name) {
            faults.push(format!("there is no subcommand {name}"));
        }
    }
    for name in subcommands.iter().map(String::as_str) {
        let (actions, mut real) = offered(&[name]);
        actions.iter().for_each(|action| real.extend(offered(&[name, action]).1));
        real.extend(actions);
        real.insert(name.to_owned());
        let lines = synopsis.lines().filter(|line| words(line).nth(1) == Some(name));
        let written = BTreeSet::from_iter(lines.flat_map(words).map(String::from));
        faults.extend(real.difference(&written).map(|word| format!("{name}: {word} is not documented")));
        let invented = written.difference(&real).filter(|word| word.starts_with("--") && word.len() > 2);
        faults.extend(invented.map(|flag| format!("{name}: there is no flag {flag}")));
    }
    assert_none(&faults);
}

/// The name of every key at or below `node`.
fn keys_below<'a>(schema: &'a Value, node: &'a Value, keys: &mut BTreeSet<&'a str>) {
    if let Some(pointer) = node["$ref"].as_str() {
        keys_below(schema, schema.pointer(&pointer[1..]).expect("it is defined"), keys);
    }
    for (key, below) in node["properties"].as_object().into_iter().flatten() {
        keys.insert(key);
        keys_below(schema, below, keys);
    }
    let choices = ["anyOf", "oneOf", "allOf"].into_iter().filter_map(|kind| node[kind].as_array()).flatten();
    for below in choices.chain(node.get("items")).chain(node.get("additionalProperties")) {
        keys_below(schema, below, keys);
    }
}

/// A key counts if it is set as code in its table's sections or row of policy.md, or on a page that they link to.
#[test]
fn the_reference_has_each_policy_key() {
    let schema: Value = serde_json::from_str(&read("policy/policy.schema.json")).unwrap();
    let page = read("docs/policy.md");
    let sections = Vec::from_iter(page.split("\n## "));
    let mut faults = Vec::new();
    for (table, node) in schema["properties"].as_object().unwrap() {
        let is_own = |it: &&str| it.starts_with('`') && words(it).next() == Some(table.as_str());
        let rows = page.split_once("## The other tables").unwrap().1.split("\n| ");
        let own = String::from_iter(sections.iter().copied().chain(rows).filter(is_own));
        let own = if own.is_empty() { sections[0].to_owned() } else { own };
        let targets = links(&own);
        let files = targets.iter().filter_map(|(_, target)| target.split('#').next());
        let linked = files.filter(|file| file.ends_with(".md")).map(|file| read(format!("docs/{file}")));
        let texts = Vec::from_iter(linked.chain([own]));
        let code = texts.iter().flat_map(|text| text.split('`').skip(1).step_by(2));
        let written = BTreeSet::from_iter(code.flat_map(words));

        let mut keys = BTreeSet::from([table.as_str()]);
        keys_below(&schema, node, &mut keys);
        faults.extend(keys.difference(&written).map(|key| format!("{table}: {key} is not documented")));
    }
    assert_none(&faults);
}
