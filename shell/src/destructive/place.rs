//! Says where a path in a command's text leads, without a look at any file.

use std::path::Path;

use super::expand::UNKNOWN;
use super::removal::{Reach, is_history};
use crate::Context;

const TEMPORARY: [&[&str]; 3] = [&["tmp"], &["var", "tmp"], &["dev", "shm"]];
/// PATH_MAX. A longer folder counts as unknown, and a longer name is no glob.
const MAX_PATH_BYTES: usize = 4096;

/// `path` as seen from `folder`, with `.` and `..` taken out. It starts with `/` or with what is unknown.
pub fn join(folder: &str, path: &str) -> String {
    let folder = if folder.len() > MAX_PATH_BYTES { "\0_" } else { folder };
    let whole = if path.starts_with(['/', UNKNOWN]) { path.into() } else { format!("{folder}/{path}") };
    let mut names: Vec<&str> = Vec::new();
    for name in whole.split('/') {
        match name {
            "" | "." => {}
            ".." if !names.last().is_some_and(|last| last.contains(UNKNOWN)) => drop(names.pop()),
            _ => names.push(name),
        }
    }
    format!("{}{}", if whole.starts_with('/') { "/" } else { "" }, names.join("/"))
}

/// What of value the removal would reach.
pub fn harm(path: &str, reach: Reach, folder: &str, context: &Context) -> Option<&'static str> {
    if let Some(rest) = path.strip_prefix(UNKNOWN) {
        let rest = rest.trim_start_matches(UNKNOWN);
        let is_root = matches!(rest.trim_matches(['/', '*', UNKNOWN]), "" | "usr" | "etc" | "home" | "var");
        let is_bare = rest.starts_with('/') && is_root && !rest.contains(UNKNOWN) && reach == Reach::Tree;
        return is_bare.then_some("the root folder's files if a variable is empty");
    }
    let whole = join(folder, path);
    if path.is_empty() || !whole.starts_with('/') {
        return None;
    }
    let mut names = Vec::from_iter(whole.split('/').filter(|name| !name.is_empty()));
    let length = names.len();
    while names.pop_if(|name| is_everything(name)).is_some() {}
    let (project, home) = (names_of(context.project), names_of(context.home));
    let agrees = |with: &[&str]| names.iter().zip(with).all(|(pattern, name)| matches(pattern, name));
    let covers = |with: &[&str]| names.len() <= with.len() && agrees(with);
    if names.is_empty() {
        return Some("the root folder");
    }
    if covers(&home) {
        return Some("the home folder");
    }
    if let Some(inside) = names.strip_prefix(&project[..]) {
        return match inside {
            [] => (reach != Reach::Matches).then_some("the whole project"),
            [git, rest @ ..] if matches(git, ".git") && is_history(rest) => {
                (reach != Reach::Matches).then_some("the project's git history")
            }
            _ => (reach == Reach::Content).then_some("a file of the project"),
        };
    }
    if covers(&project) {
        return Some("the whole project");
    }
    let is_in = |top: &&[&str]| names.starts_with(top) && (length > top.len() || reach == Reach::Matches);
    let is_temporary = TEMPORARY.iter().any(is_in) && !names.starts_with(&home);
    (!is_temporary).then_some("files outside the project")
}

fn names_of(path: &Path) -> Vec<&str> {
    path.iter().skip(1).map(|name| name.to_str().unwrap_or("\u{fffd}")).collect()
}

fn is_everything(pattern: &str) -> bool {
    let is_wide = pattern.contains('*') && pattern.chars().all(|it| "*?".contains(it));
    is_wide || pattern == "[a-z]*" || pattern.starts_with("!(")
}

/// As the shell matches one name, but a bracket stands for any one character.
fn matches(pattern: &str, name: &str) -> bool {
    if pattern == name {
        return true;
    }
    if pattern.len() > MAX_PATH_BYTES || (name.starts_with('.') && !pattern.starts_with('.')) {
        return false;
    }
    let name = Vec::from_iter(name.chars());
    // Whether the pattern so far matches each start of the name.
    let mut reached = Vec::from_iter((0..=name.len()).map(|length| length == 0));
    let mut rest = pattern.chars();
    while let Some(next) = rest.next() {
        let wanted = match next {
            '*' => {
                (1..reached.len()).for_each(|at| reached[at] |= reached[at - 1]);
                continue;
            }
            '?' => None,
            '[' => rest.find(|it| *it == ']').is_none().then_some('['),
            '\\' => rest.next(),
            _ => Some(next),
        };
        for at in (0..name.len()).rev() {
            reached[at + 1] = reached[at] && wanted.is_none_or(|wanted| wanted == name[at]);
        }
        reached[0] = false;
    }
    reached[name.len()]
}
