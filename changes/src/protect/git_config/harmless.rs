//! The keys and values that cannot make git run a program, read another config, or use a credential.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::merge::{Settings, values};
use crate::git::refs;
use host::git::config_syntax::{Name, Value};
use host::git::git_folder;

/// Harmless with any value. `.*` after a section stands for a subsection.
#[rustfmt::skip]
const ANY_VALUE: &[(&str, &str)] = &[
    ("core", "repositoryformatversion filemode bare logallrefupdates ignorecase precomposeunicode symlinks autocrlf \
        eol safecrlf whitespace quotepath abbrev commentchar compression longpaths preloadindex untrackedcache \
        commitgraph multipackindex sparsecheckout sparsecheckoutcone"),
    ("extensions", "objectformat refstorage worktreeconfig relativeworktrees"),
    ("user", "name email useconfigonly"), ("author", "name email"), ("committer", "name email"),
    ("branch", "autosetupmerge autosetuprebase sort"),
    ("branch.*", "merge rebase description vscode-merge-base gh-merge-base github-pr-owner-number"),
    ("remote.*", "fetch tagopt prune prunetags promisor partialclonefilter skipdefaultupdate skipfetchall \
        followremotehead gh-resolved"),
    ("submodule", "active fetchjobs"), ("submodule.*", "active branch shallow fetchrecursesubmodules"),
    ("pull", "rebase ff autostash"), ("push", "autosetupremote"), ("fetch", "prune prunetags parallel writecommitgraph"),
    ("merge", "ff conflictstyle log renames renamelimit autostash stat"),
    ("rebase", "autosquash autostash updaterefs stat"), ("rerere", "enabled autoupdate"),
    ("diff", "algorithm renames renamelimit colormoved mnemonicprefix indentheuristic"),
    ("commit", "verbose cleanup"), ("status", "short branch showstash"), ("log", "date decorate follow abbrevcommit"),
    ("tag", "sort"), ("blame", "ignorerevsfile markignoredlines"),
    ("init", "defaultbranch"), ("index", "version sparse"), ("feature", "manyfiles"),
    ("gc", "auto autodetach autopacklimit"), ("maintenance", "auto"), ("color", "ui branch diff status"),
    ("lfs", "repositoryformatversion locksverify fetchinclude fetchexclude"), ("lfs.*", "access locksverify"),
];

/// Harmless with one of these values, which `|` parts.
#[rustfmt::skip]
const SOME_VALUES: &[(&str, &str, &str)] = &[
    ("submodule.*", "update", "checkout|rebase|merge|none"),
    ("push", "default", "nothing|current|upstream|simple"),
];

/// What `git lfs install` writes under `[filter "lfs"]`.
#[rustfmt::skip]
const LFS_FILTER: &[(&str, &str)] = &[
    ("clean", "git-lfs clean -- %f"), ("smudge", "git-lfs smudge -- %f|git-lfs smudge --skip -- %f"),
    ("process", "git-lfs filter-process|git-lfs filter-process --skip"), ("required", "true"),
];

/// Whether a jail may take a key of an existing config from `old` to `new`. A key that it could not have set is
/// the user's, and may be a safeguard.
pub(crate) fn may_change(name: &Name, old: &[Value], new: &[Value], path: &Path) -> bool {
    if name.is("core", "repositoryformatversion") {
        return matches!(new, [Some(version)] if version == b"0" || version == b"1");
    }
    let layout = [("core", "bare"), ("extensions", "objectformat"), ("extensions", "refstorage")];
    // A submodule's old work tree has gone by the time that git says so.
    let was_open = allows(name, old, path) || name.is("core", "worktree") && is_of_submodule(path);
    was_open && allows(name, new, path) && !layout.iter().any(|(section, key)| name.is(section, key))
}

/// Whether the key gives a remote or a submodule its address.
pub(crate) fn is_address(name: &Name) -> bool {
    name.is("remote", "url") || name.is("submodule", "url")
}

/// Whether the change could send a plain `git push` anywhere else than under the config `old`.
pub(crate) fn moves_push(name: &Name, new: &[Value], old: &Settings, config: &Path) -> bool {
    let sub = name.section.sub.as_deref().unwrap_or_default();
    let remotes = Vec::from_iter(
        old.keys().filter(|key| key.is("remote", "url")).filter_map(|key| key.section.sub.as_deref()),
    );
    let usual: &[u8] = if let [only] = remotes[..] { only } else { b"origin" };
    let is_usual =
        |values: &[Value]| values.iter().all(|value| [Some(usual), Some(b".")].contains(&value.as_deref()));
    let was = values(old, name);
    let branch = || format!("refs/heads/{}", String::from_utf8_lossy(sub));
    let is_gone =
        || new.is_empty() && config.parent().is_some_and(|git| matches!(refs::one(git, &branch()), Ok(None)));
    match (&*name.section.name, &*name.key) {
        // Beside `origin`, a new remote gets nothing until some key names it.
        ("remote", "url") => {
            let is_named =
                |(key, values): (&Name, &Vec<Value>)| names_place(key) && values.contains(&name.section.sub);
            !was.is_empty() || !remotes.contains(&&b"origin"[..]) || old.iter().any(is_named)
        }
        ("submodule", "url") => !was.is_empty() && !new.is_empty(),
        ("branch", "remote") if new.is_empty() => !is_gone(),
        ("branch", "remote") => {
            let is_local = new.iter().all(|value| value.as_deref() == Some(b"."));
            !is_usual(was) || !is_usual(new) || remotes.is_empty() && !is_local
        }
        ("branch", "pushremote") => !is_gone(),
        // With `push.default = upstream` this names the branch that a push changes.
        ("branch", "merge") => {
            !was.is_empty() && new.iter().any(|value| value.as_deref() != Some(branch().as_bytes()))
        }
        ("remote", "pushdefault") | ("push", _) => true,
        _ => false,
    }
}

fn names_place(name: &Name) -> bool {
    match name.section.sub {
        Some(_) => is_address(name) || name.is("branch", "remote") || name.is("branch", "pushremote"),
        None => name.is("remote", "pushdefault"),
    }
}

/// Whether the host's git can safely read this setting, which a jail wrote in the config at `path`.
pub(crate) fn allows(name: &Name, values: &[Value], path: &Path) -> bool {
    let sub = name.section.sub.as_deref();
    let section = format!("{}{}", name.section.name, if sub.is_some() { ".*" } else { "" });
    let each = |test: &dyn Fn(&[u8]) -> bool| values.iter().all(|value| value.as_deref().is_some_and(test));
    let one_of = |choices: &str| each(&|value| choices.split('|').any(|choice| choice.as_bytes() == value));
    // git hands names on as arguments, and makes paths of them.
    if sub.is_some_and(|sub| !is_plain(sub) || sub.split(|byte| *byte == b'/').any(|part| part == b"..")) {
        return values.is_empty();
    }
    match (&*section, &*name.key) {
        _ if values.is_empty() => true,
        // There it could move a remote of the main config, which is judged apart.
        _ if names_place(name) => !path.ends_with("config.worktree") && each(&is_plain_address),
        ("core", "worktree") => each(&|value| leads_back(value, path)),
        ("branch.*", "merge") | ("remote.*", "fetch") | ("submodule.*", "branch") => each(&is_plain),
        ("filter.*", key) => {
            sub == Some(b"lfs") && LFS_FILTER.iter().any(|(known, choices)| *known == key && one_of(choices))
        }
        ("advice", _) => true,
        (section, key) => {
            ANY_VALUE
                .iter()
                .any(|(known, keys)| *known == section && keys.split(' ').any(|known| known == key))
                || SOME_VALUES.iter().any(|known| (known.0, known.1) == (section, key) && one_of(known.2))
        }
    }
}

fn is_plain(text: &[u8]) -> bool {
    !text.is_empty() && !text.starts_with(b"-") && !text.iter().any(u8::is_ascii_control)
}

/// A remote's name, a path, or an address that git reaches without a helper of the writer's choosing.
fn is_plain_address(address: &[u8]) -> bool {
    let Some(text) = str::from_utf8(address).ok().filter(|_| is_plain(address)) else { return false };
    let login = match text.split_once(':') {
        Some((scheme, rest)) if rest.starts_with("//") && !scheme.contains('/') => {
            if !["https", "http", "ssh", "git", "file"].contains(&scheme) {
                return false;
            }
            rest[2..].split('/').next().unwrap_or_default()
        }
        Some((host, path)) if !host.contains('/') => {
            if path.starts_with([':', '-']) {
                return false;
            }
            host
        }
        _ => "",
    };
    // ssh puts the user and the host into a ProxyCommand, and a password here would be the writer's own.
    let (user, host) = login.rsplit_once('@').unwrap_or(("", login));
    let only = |part: &str, extra: &str| {
        !part.starts_with('-') && part.chars().all(|it| it.is_ascii_alphanumeric() || extra.contains(it))
    };
    let encoded_line_end = ["%0a", "%0d"].iter().any(|code| text.to_ascii_lowercase().contains(code));
    only(user, "._-+") && only(host, "._-:[]") && !host.starts_with("[-") && !encoded_line_end
}

fn is_of_submodule(config: &Path) -> bool {
    config.ancestors().skip(2).any(|above| above.ends_with("modules"))
}

/// Whether `work_tree` has a `.git` file that names the submodule's folder in which `config` lies.
fn leads_back(work_tree: &[u8], config: &Path) -> bool {
    let Some(own) = config.parent().filter(|_| is_of_submodule(config)) else { return false };
    let Ok(work_tree) = own.join(OsStr::from_bytes(work_tree)).canonicalize() else { return false };
    let dot_git = work_tree.join(".git");
    // git empties that file each time it writes it. In the superproject a jail could as well fill it in.
    let superproject = own.ancestors().find(|above| above.ends_with(".git")).and_then(Path::parent);
    let is_being_written = superproject.is_some_and(|top| work_tree.starts_with(top))
        && dot_git.symlink_metadata().is_ok_and(|it| it.is_file() && it.len() == 0);
    is_being_written || git_folder::named_by(&dot_git).is_some_and(|back| back == own)
}

#[cfg(test)]
mod tests {
    use super::super::{Version, is_harmless};
    use super::*;

    fn judge(text: &str) -> bool {
        is_harmless(Path::new("/project/.git/config"), &Version::file(text.into()))
    }

    #[test]
    fn what_git_writes_itself_is_harmless() {
        assert!(judge(
            "\u{feff}[Core]\r\n\tbare = false ; why\r\n\tfileMode\n[remote \"o\"]\nurl = git@git.example.com:a/b.git\n\
             url = https://git.example.com:8443/a\nurl = ../other\nfetch = +refs/heads/*:refs/remotes/o/*\n\
             [branch.main] remote = o\n[filter \"lfs\"]\nclean = git-lfs clean -- %f\n[submodule \"a/b\"]\nupdate = none"
        ));
    }

    #[test]
    fn what_runs_or_is_unclear_is_not() {
        for text in [
            "[core]\nfsmonitor = x",
            "[core]\nfsmonitor",
            "[core] bare = false\n[core] pager = x",
            "[user]\nname = a # \\\n[alias]\nst = !x",
            "[user]\nname = a\\\\\n[alias]\nst = !x",
            "[user]\nname = \"a\n[alias]\nst = !x\"",
            "[include]\npath = x",
            "[core]\nworktree = /",
            "[core \"x\"]\nbare = true",
            "[branch \"a\0\"]\nrebase = true",
            "[remote \"o\"]\nurl = ext::sh -c x",
            "[remote \"o\"]\nurl = helper://x",
            "[remote \"o\"]\nurl = ssh://-oProxyCommand=x/a",
            "[remote \"o\"]\nurl = `x`@git.example.com:a",
            "[remote \"o\"]\npushurl = https://git.example.com/a",
            "[remote \"--upload-pack=x\"]\nurl = .",
            "[branch \"a\"]\nremote = ext::x",
            "[submodule \"a\"]\nupdate = !x",
            "[filter \"lfs\"]\nclean = \"git-lfs clean -- %f; x\"",
            "[lfs \"customtransfer.a\"]\npath = x",
            "bare = true",
        ] {
            assert!(!judge(text), "{text}");
        }
    }
}
