//! The examples in the table of programs. The black-box tests run what the crate's own tests declare.

pub const TABLE: &str = include_str!("../../src/programs/programs.txt");

/// Each example of a kind (`reads`, `writes` or `manual`), once for each name of its entry: (name, command).
pub fn examples(kind: &str) -> Vec<(String, String)> {
    let (mut names, mut all) = (Vec::new(), Vec::new());
    for line in TABLE.lines().filter(|line| !line.starts_with('#')) {
        if let Some(example) = line.strip_prefix("  ") {
            let (its_kind, command) = example.split_once(' ').unwrap_or((example, "%"));
            if its_kind == kind {
                all.extend(names.iter().map(|name: &String| (name.clone(), command.replace('%', name))));
            }
        } else if let Some((path, _)) = line.split_once(": ") {
            names = names_of(path);
        }
    }
    all
}

pub fn names_of(path: &str) -> Vec<String> {
    let (before, names) = path.split_at(path.rfind(' ').map_or(0, |space| space + 1));
    names.split(',').map(|name| format!("{before}{name}")).collect()
}
