//! Reads the arguments of programs that delete or overwrite files, and says which files.

use super::options::Options;

/// Tests of `find` that leave most files alone. So does each `-newerXY`.
const NARROWING: &str = "-name -iname -path -ipath -wholename -iwholename -regex -iregex -lname -ilname -empty -size \
    -mtime -mmin -atime -amin -ctime -cmin -anewer -cnewer -used -inum -samefile -perm -links -xtype -context \
    -user -group -uid -gid -nouser -nogroup";
/// The other words of `find` that take one value.
const FIND_VALUED: &str =
    "-type -fstype -maxdepth -mindepth -regextype -files0-from -printf -fprint -fprint0 -fls";
const RSYNC: &str = "@ B e f M T address= backup backup-dir= block-size= bwlimit= cc= checksum checksum-choice= \
    checksum-seed= chmod= chown= compare-dest= compress compress-choice= compress-level= compress-threads= \
    confine-root= contimeout= copy-as= copy-dest= debug= early-input= exclude= exclude-from= files-from= filter= \
    group groupmap= iconv= include= include-from= info= link-dest= log-file= log-file-format= max-alloc= max-delete= \
    max-size= min-size= modify-window= only-write-batch= out-format= outbuf= partial partial-dir= password-file= \
    port= protocol= read-batch= remote-option= rsh= rsync-path= skip-compress= sockopts= stderr= stop-after= \
    stop-at= suffix= temp-dir= timeout= usermap= write-batch= zc= zl=";
const SGDISK: &str = "a A b c d h i j l m n N r R t T u U attributes= backup= change-name= delete= disk-guid= info= \
    largest-new= load-backup= new= partition-guid= replicate= set-alignment= transpose= typecode=";

/// A path that a command deletes or overwrites.
pub struct Removal {
    pub path: String,
    pub reach: Reach,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    /// It and all below it.
    Tree,
    /// Chosen files at any depth below it.
    Matches,
    /// It, unless it is a folder.
    File,
    /// One file's content.
    Content,
    /// A tree on another machine.
    Remote,
}

pub fn removals(program: &str, arguments: &[String]) -> Vec<Removal> {
    let all = |options: Options, reach| match options.wants_help() {
        true => Vec::new(),
        false => Vec::from_iter(options.operands.iter().map(|path| Removal { path: (*path).into(), reach })),
    };
    match program {
        "rm" | "rimraf" if is_recursive(program, arguments) => {
            all(Options::parse(arguments, ""), Reach::Tree)
        }
        "shred" => all(Options::parse(arguments, "n s iterations= size= random-source="), Reach::Content),
        "find" if find_deletes(arguments) => found_by(arguments),
        // This is asked of every program that starts, and sorting rsync's options takes long.
        "rsync" if arguments.iter().any(|word| word.starts_with("--d")) => rsync(arguments),
        _ => Vec::new(),
    }
}

/// As [`removals`], and also the single files of a program for which [`is_remover`] holds.
pub fn named_by(program: &str, arguments: &[String]) -> Vec<Removal> {
    if program == "shred" || is_recursive(program, arguments) {
        return removals(program, arguments);
    }
    let files = Options::parse(arguments, "").operands.into_iter();
    files.map(|path| Removal { path: path.into(), reach: Reach::File }).collect()
}

pub fn is_remover(program: &str) -> bool {
    matches!(program, "rm" | "unlink" | "shred" | "rimraf")
}

pub fn is_recursive(program: &str, arguments: &[String]) -> bool {
    program == "rimraf" || Options::parse(arguments, "").has("rR", "recursive")
}

/// The words of `find`'s expression, each with the values that belong to it.
fn primaries(mut words: &[String]) -> impl Iterator<Item = (&str, &[String])> {
    std::iter::from_fn(move || {
        let word = words.split_off_first()?.as_str();
        let count = match word {
            "-exec" | "-execdir" | "-ok" | "-okdir" => {
                words.iter().position(|it| it == ";" || it == "+").map_or(words.len(), |end| end + 1)
            }
            "-fprintf" => 2,
            "-empty" | "-nouser" | "-nogroup" => 0,
            _ => usize::from(narrows(word) || FIND_VALUED.split_whitespace().any(|it| it == word)),
        };
        Some((word, words.split_off(..count.min(words.len()))?))
    })
}

fn narrows(word: &str) -> bool {
    word.starts_with("-newer") || NARROWING.split_whitespace().any(|test| test == word)
}

fn find_deletes(arguments: &[String]) -> bool {
    let may_delete = arguments.iter().any(|word| word == "-delete" || word.starts_with("-exec"));
    may_delete
        && primaries(arguments).any(|(word, values)| match word {
            "-exec" | "-execdir" => values.first().is_some_and(|program| is_remover(super::name_of(program))),
            _ => word == "-delete",
        })
}

/// What `find` with these arguments acts on.
pub fn found_by(arguments: &[String]) -> Vec<Removal> {
    let mut rest = arguments.iter().map(String::as_str).peekable();
    while let Some(option) =
        rest.next_if(|it| matches!(*it, "-H" | "-L" | "-P" | "-D" | "--") || it.starts_with("-O"))
    {
        if option == "-D" {
            rest.next();
        }
    }
    let mut roots = Vec::from_iter(std::iter::from_fn(|| {
        rest.next_if(|it| !it.starts_with('-') && !matches!(*it, "(" | "!"))
    }));
    if roots.is_empty() {
        roots.push(".");
    }
    // For each open bracket: whether it is negated, and whether the tests before it narrow.
    let mut outer: Vec<(bool, bool)> = Vec::new();
    let (mut narrow, mut negated, mut takes_all, mut acts, mut takes_git) =
        (false, false, false, false, false);
    for (word, values) in primaries(&arguments[arguments.len() - rest.len()..]) {
        let value = values.first().map_or("", String::as_str);
        let is_negated = negated != outer.last().is_some_and(|(negated, _)| *negated);
        match word {
            "(" => outer.push((is_negated, narrow)),
            ")" => drop(outer.pop()),
            "-o" | "-or" | "," => narrow = outer.last().is_some_and(|(_, narrow)| *narrow),
            "-type" => narrow |= !value.contains(['f', 'd']) && !is_negated,
            "-delete" | "-print" | "-print0" => (takes_all, acts) = (takes_all || !narrow, true),
            "-exec" | "-execdir" => {
                // Any other program is a test, as in `-exec grep -q x {} ;`.
                if values.iter().flat_map(|it| it.split([' ', '/'])).any(is_remover) {
                    (takes_all, acts) = (takes_all || !narrow, true);
                } else {
                    narrow = true;
                }
            }
            _ if narrows(word) => {
                let is_everything = value.contains('*') && value.chars().all(|it| "*./\\".contains(it));
                narrow |= !is_negated && !is_everything;
                takes_git |= !is_negated && value == ".git" && !arguments.iter().any(|it| it == "-prune");
            }
            _ => {}
        }
        negated = matches!(word, "!" | "-not") && !negated;
    }
    let reach = if takes_all || (!acts && !narrow) { Reach::Tree } else { Reach::Matches };
    let gits = roots.iter().filter(|_| takes_git);
    let gits = gits.map(|root| Removal { path: format!("{root}/.git"), reach: Reach::Tree });
    roots.iter().map(|root| Removal { path: (*root).into(), reach }).chain(gits).collect()
}

fn rsync(arguments: &[String]) -> Vec<Removal> {
    let options = Options::parse(arguments, RSYNC);
    let deletes = options.has("", "del") || options.has_prefix("delete");
    let runs = deletes && !options.has("n", "dry-run") && !options.has("", "server");
    let Some((target, sources)) = options.operands.split_last().filter(|_| runs) else { return Vec::new() };
    let is_remote = target.split('/').next().is_some_and(|start| start.contains(':'));
    let reach = if is_remote { Reach::Remote } else { Reach::Tree };
    // Without a slash at its end, a source is a folder of that name in the target.
    let paths =
        sources.iter().map(|source| format!("{target}/{}", source.rsplit(['/', ':']).next().unwrap_or("")));
    paths.map(|path| Removal { path, reach }).collect()
}

/// The disk that a program would overwrite.
pub fn wiped_device<'a>(program: &str, arguments: &'a [String]) -> Option<&'a str> {
    let valued = match program {
        "dd" => {
            return arguments.iter().filter_map(|word| word.strip_prefix("of=")).find(|path| is_disk(path));
        }
        "cp" => "S t no-preserve= sparse= suffix= target-directory=",
        "wipefs" => "o O t offset= output= types=",
        "sgdisk" => SGDISK,
        _ => "",
    };
    let options = Options::parse(arguments, valued);
    let mut disks = options.operands.iter().copied();
    let wipes = match program {
        "cp" => {
            return disks.next_back().filter(|path| is_disk(path) && !options.has("t", "target-directory"));
        }
        "wipefs" => (options.has("a", "all") || options.has("o", "offset")) && !options.has("n", "no-act"),
        "sgdisk" => {
            (options.has("zZ", "zap-all") || options.has("o", "clear")) && !options.has("P", "pretend")
        }
        "mkfs" | "mke2fs" | "mkswap" | "mkdosfs" | "mkntfs" | "blkdiscard" | "tee" => true,
        _ => program.starts_with("mkfs."),
    };
    disks.find(|path| wipes && is_disk(path))
}

pub fn is_disk(path: &str) -> bool {
    let kinds =
        ["sd", "hd", "vd", "xvd", "nvme", "mmcblk", "md", "dm-", "loop", "nbd", "disk", "mapper/", "root"];
    path.strip_prefix("/dev/").is_some_and(|name| kinds.iter().any(|kind| name.starts_with(kind)))
}

/// Whether this path inside `.git` holds the history.
pub fn is_history(inside: &[&str]) -> bool {
    matches!(
        inside,
        [] | ["objects" | "refs" | "logs" | "modules"] | ["objects", "pack"] | ["refs", "heads", ..]
    ) || matches!(inside, ["objects", fan] if fan.len() == 2)
}
