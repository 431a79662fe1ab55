//! Reads .env files, and says where each value stands, so that it alone can be replaced. No library does that.
//!
//! `export`, spaces around `=`, `KEY: value`, a byte order mark, UTF-16 and any line end are read. `#` starts a comment
//! after a space; libraries read `KEY=abc#def` in two ways, so both are covered. Quoted values may span lines, and the
//! last assignment wins. Nothing is expanded: a declared secret with `${...}`, `$(...)` or an unclosed quote is an
//! error. People also `source` these files, so the further assignments that a shell would find on a line count too.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;

use host::sensitive::url_logins;
use percent_encoding::percent_decode;

use super::NoValue;
use super::classify::server_of;
use super::finder::Setting;
use super::key_forms::further_keys;
use super::shell_assignments;

/// A longer line is read as one assignment, since the work of reading it as a shell does grows with its square.
const MAX_SHELL_LINE_BYTES: usize = 4096;

struct Assignment<'a> {
    key: &'a [u8],
    /// The value as written, less its quotes.
    span: Range<usize>,
    quoting: Quoting,
}

#[derive(Clone, Copy, PartialEq)]
enum Quoting {
    Bare,
    Single,
    Double,
    /// A quote that does not close, or that more text follows.
    Unclear,
}

/// The value of `key`. The last assignment wins, as in a shell.
pub fn value(file: &[u8], key: &str) -> Result<String, NoValue> {
    let last = assignments(file).into_iter().rfind(|found| found.key == key.as_bytes());
    let Assignment { span, quoting, .. } = last.ok_or_else(|| NoValue::Unset("is not set there".into()))?;
    let line = 1 + file[..span.start].iter().filter(|&&byte| byte == b'\n').count();
    let broken = |why: &str| Err(NoValue::Broken(format!("on line {line} {why}")));
    let written = super::text(&file[span])?;
    match quoting {
        Quoting::Single => Ok(written),
        Quoting::Unclear => broken("has a quote that does not close at the value's end; mend it"),
        Quoting::Bare if written.starts_with(['“', '‘', '„']) => {
            broken("has curly quotes; use straight ones")
        }
        _ if expands(&written) => broken(
            "refers to a variable or a command; write the value itself, in single quotes if it has a $",
        ),
        Quoting::Bare => Ok(written),
        Quoting::Double => Ok(unescape(&written)),
    }
}

/// Every key with its value, even one that is overridden or that readers disagree on.
pub fn values(file: &[u8]) -> Vec<(String, String)> {
    let pair = |Assignment { key, span, quoting }| {
        let written = String::from_utf8_lossy(&file[span]);
        (
            String::from_utf8_lossy(key).into(),
            if quoting == Quoting::Double { unescape(&written) } else { written.into() },
        )
    };
    assignments(file).into_iter().map(pair).collect()
}

/// One line of a file, or the lines of one assignment, with its line end.
pub struct Entry<'a> {
    /// The bytes as they are in the file.
    pub text: &'a [u8],
    /// `None` if it assigns nothing. One in a comment counts, since people keep their other keys there.
    pub setting: Option<Setting>,
    /// The place of the value in `text`, less its quotes.
    pub span: Range<usize>,
    /// The same with its quotes.
    pub quoted: Range<usize>,
    /// What else a shell would set, as in `export A=1 B=2` or `test -z "$CI" && B=2`.
    pub others: Vec<Setting>,
}

/// All of `file`, in order.
pub fn entries(file: &[u8]) -> Vec<Entry<'_>> {
    let (mut entries, mut start, mut hosts) = (Vec::new(), 0, Vec::new());
    while start < file.len() {
        let rest = &file[start..];
        let first = line(&file[start..]);
        let is_comment = skip_blanks(without_bom(first)).starts_with(b"#");
        let within = if is_comment { first } else { rest };
        let marks =
            within.iter().position(|byte| !b"# \t".contains(byte)).filter(|_| is_comment).unwrap_or(0);
        let assigned =
            head(&within[marks..]).map(|(key, after)| (key, extent(within, within.len() - after.len())));
        let (setting, span, quoted) = assigned.map_or((None, 0..0, 0..0), |(key, (span, quoting))| {
            let written = String::from_utf8_lossy(&rest[span.clone()]);
            let quotes = matches!(quoting, Quoting::Single | Quoting::Double);
            let value = if quoting == Quoting::Double { unescape(&written) } else { written.into() };
            let quoted = span.start - usize::from(quotes)..span.end + usize::from(quotes);
            (Some(Setting::new(&String::from_utf8_lossy(key), &value)), span, quoted)
        });
        let end = span.end + line(&rest[span.end..]).len();
        let end = rest.len().min(end + if rest[end..].starts_with(b"\r\n") { 2 } else { 1 });
        hosts.extend(setting.clone().filter(|it| !is_comment && server_stem(&it.name).is_some()));
        let mut others = shell_settings(first, span.start);
        others.extend(further_keys(&rest[..end], setting.iter().chain(&others)));
        entries.push(Entry { text: &rest[..end], setting, span, quoted, others });
        start += end;
    }
    let in_urls = passwords_in_urls(&entries);
    for setting in entries.iter_mut().filter_map(|entry| entry.setting.as_mut()) {
        let Some(stem) = setting.name.rfind("PASS").map(|at| &setting.name[..at]) else { continue };
        let named = hosts.iter().rfind(|host| server_stem(&host.name) == Some(stem));
        // A password that URLs have too, or refer to, is for their server if they agree on one.
        let spellings =
            [setting.value.clone(), format!("${}", setting.name), format!("${{{}}}", setting.name)];
        let servers = BTreeSet::from_iter(spellings.iter().filter_map(|it| in_urls.get(it)).flatten());
        let agreed = servers.first().copied().filter(|_| servers.len() == 1);
        setting.host = named.map(|host| without_port(&host.value).to_owned()).or(agreed.cloned());
    }
    entries
}

/// SQL Server's addresses look like `tcp:name,1433`.
fn without_port(server: &str) -> &str {
    let server = server.strip_prefix("tcp:").unwrap_or(server);
    let cut = server.split_once([':', ',']).filter(|(_, port)| port.parse::<u16>().is_ok());
    cut.map_or(server, |(host, _)| host)
}

/// What `DB_HOST` has in common with `DB_PASSWORD`.
fn server_stem(name: &str) -> Option<&str> {
    ["HOST", "HOSTNAME", "SERVER"].iter().find_map(|ending| name.strip_suffix(ending))
}

/// The assignments in `line` whose values start after `own`.
fn shell_settings(line: &[u8], own: usize) -> Vec<Setting> {
    if line.len() > MAX_SHELL_LINE_BYTES {
        return Vec::new();
    }
    let later = shell_assignments::assignments(line).into_iter().filter(|it| it.value.start > own);
    let setting = |it: shell_assignments::Assignment| {
        Setting::new(&it.name, String::from_utf8_lossy(&line[it.value]).trim_matches(['"', '\'']))
    };
    // As in `: "${NAME:=default}"`.
    let expansions =
        str::from_utf8(line).ok().filter(|_| own == 0).into_iter().flat_map(|it| it.split("${").skip(1));
    let defaults = expansions.filter_map(|rest| rest.split_once('}')?.0.split_once(":="));
    later
        .map(setting)
        .chain(defaults.map(|(name, value)| Setting::new(name, value.trim_matches(['"', '\'']))))
        .collect()
}

/// The servers that get each password in the databases' URLs.
fn passwords_in_urls(entries: &[Entry]) -> HashMap<String, Vec<String>> {
    let mut servers: HashMap<_, Vec<_>> = HashMap::new();
    for Setting { value, .. } in entries.iter().filter_map(|entry| entry.setting.as_ref()) {
        for login in url_logins(value.as_bytes()).filter(|login| !login.is_http) {
            let password = percent_decode(login.password.unwrap_or_default()).decode_utf8_lossy();
            servers.entry(password.into()).or_default().push(server_of(&login, value));
        }
    }
    servers
}

/// The text of an entry as a comment. It is on one line, so that it is still read as an assignment.
pub fn as_comment(text: &[u8]) -> String {
    let text = String::from_utf8_lossy(text);
    format!(
        "# {}\n",
        text.trim().trim_start_matches(['#', ' ', '\u{feff}']).replace('\r', "").replace('\n', "\\n")
    )
}

/// All that `file` sets, in comments too.
pub fn settings(file: &[u8]) -> Vec<Setting> {
    entries(file).into_iter().flat_map(|entry| entry.setting.into_iter().chain(entry.others)).collect()
}

/// Readers of .env files disagree on these, and the text as it stands is not the key in any case.
fn expands(written: &str) -> bool {
    let name = |rest: &str| rest.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    let plain = written.replace("\\$", "");
    plain.contains("${")
        || plain.contains("$(")
        || written.starts_with('`')
        || written.strip_prefix('$').is_some_and(name)
}

fn unescape(written: &str) -> String {
    let mut value = String::new();
    let mut characters = written.chars();
    while let Some(character) = characters.next() {
        match (character == '\\').then(|| characters.next()).flatten() {
            None => value.push(character),
            Some('n') => value.push('\n'),
            Some('r') => value.push('\r'),
            Some('t') => value.push('\t'),
            Some(escaped @ ('"' | '\\' | '$' | '`')) => value.push(escaped),
            Some(other) => value.extend(['\\', other]),
        }
    }
    value
}

/// A line that is no assignment is passed over.
fn assignments(file: &[u8]) -> Vec<Assignment<'_>> {
    let (mut found, mut at) = (Vec::new(), 0);
    while at < file.len() {
        if let Some((key, rest)) = head(&file[at..]) {
            let (span, quoting) = extent(file, file.len() - rest.len());
            at = span.end;
            found.push(Assignment { key, span, quoting });
        }
        at += line(&file[at..]).len() + 1;
    }
    found
}

fn line(text: &[u8]) -> &[u8] {
    &text[..memchr::memchr2(b'\n', b'\r', text).unwrap_or(text.len())]
}

/// The file is not decoded, since spans must count its own bytes. Joined files can have a mark on any line.
fn without_bom(line: &[u8]) -> &[u8] {
    line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line)
}

/// A non-breaking space comes with a line that was copied from a web page.
fn skip_blanks(mut text: &[u8]) -> &[u8] {
    while let [b' ' | b'\t', rest @ ..] | [0xc2, 0xa0, rest @ ..] = text {
        text = rest;
    }
    text
}

/// Splits `export KEY =` into the key and all that follows.
fn head(text: &[u8]) -> Option<(&[u8], &[u8])> {
    let text = skip_blanks(without_bom(text));
    let exported = text.strip_prefix(b"export").filter(|rest| skip_blanks(rest).len() < rest.len());
    let text = exported.map_or(text, skip_blanks);
    let length = text.iter().take_while(|byte| byte.is_ascii_alphanumeric() || b"_.-".contains(byte)).count();
    match skip_blanks(&text[length..]) {
        [b'=', rest @ ..] | [b':', b' ', rest @ ..] if length > 0 => Some((&text[..length], rest)),
        _ => None,
    }
}

/// Where the value is that follows the `=` before `after`.
fn extent(file: &[u8], after: usize) -> (Range<usize>, Quoting) {
    let rest = skip_blanks(&file[after..]);
    let rest = rest.strip_prefix(b"\\\n").filter(|next| head(next).is_none()).unwrap_or(rest);
    let start = file.len() - rest.len();
    if let Some(end) = shell_word_end(file, start) {
        let quoting = match &file[start..end] {
            [b'"', .., b'"'] => Quoting::Double,
            [b'\'', .., b'\''] => Quoting::Single,
            _ => return (start..end, Quoting::Bare),
        };
        return (start + 1..end - 1, quoting);
    }
    let Some(&quote @ (b'"' | b'\'')) = rest.first() else {
        let mut comments = memchr::memchr_iter(b'#', line(rest));
        let comment = comments.find(|at| matches!(file[start + at - 1], b' ' | b'\t'));
        let value = comment.map_or(line(rest), |at| &rest[..at]);
        return (start..start + value.trim_ascii_end().len(), Quoting::Bare);
    };
    let mut at = 1;
    while rest.get(at).is_some_and(|&byte| byte != quote) {
        at += if quote == b'"' && rest[at] == b'\\' { 2 } else { 1 };
    }
    // A stray quote must not swallow the lines below it.
    match rest.get(at + 1..).map(skip_blanks) {
        Some([] | [b'#' | b';' | b'\r' | b'\n', ..]) => {
            (start + 1..start + at, if quote == b'"' { Quoting::Double } else { Quoting::Single })
        }
        _ => (start..start + line(rest).len(), Quoting::Unclear),
    }
}

/// Where the value at `start` ends, on a line that only a shell can read, since it goes on after the value.
fn shell_word_end(file: &[u8], start: usize) -> Option<usize> {
    let begin = memchr::memrchr2(b'\n', b'\r', &file[..start]).map_or(0, |at| at + 1);
    let line = line(&file[begin..]);
    let exports = |text: &[u8]| memchr::memmem::find(text, b"export ").is_some();
    (line.len() <= MAX_SHELL_LINE_BYTES && (exports(line) || line.contains(&b';'))).then_some(())?;
    let all = shell_assignments::assignments(line);
    let own = all.first().filter(|own| begin + own.value.start == start)?;
    let is_exported = exports(&line[..own.value.start]) || exports(&line[own.value.end..]);
    let goes_on =
        [&b"; "[..], b"&& ", b"|| "].iter().any(|it| skip_blanks(&line[own.value.end..]).starts_with(it));
    let has_more = all.get(1).is_some_and(|next| line[own.value.end..next.value.start].contains(&b' '));
    // A cookie or a connection string has semicolons too, and more `=` than one.
    let is_list = line[own.value.clone()].windows(2).any(|pair| pair[0] == b'=' && pair[1] != b'=');
    (if is_exported { goes_on || has_more } else { goes_on && has_more && !is_list })
        .then_some(begin + own.value.end)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `file` with a key's placeholder for every value that it gives to that key.
    fn replace(file: &[u8], placeholders: &[(&str, &str)]) -> Vec<u8> {
        let shown = entries(file).into_iter().map(|Entry { text, setting, span, .. }| {
            let name = setting.filter(|_| !span.is_empty()).map(|it| it.name).unwrap_or_default();
            let placeholder = placeholders.iter().find(|(key, _)| *key == name);
            placeholder.map_or(text.to_vec(), |(_, it)| {
                [&text[..span.start], it.as_bytes(), &text[span.end..]].concat()
            })
        });
        Vec::from_iter(shown).concat()
    }

    #[test]
    fn reads_and_replaces_what_people_write() {
        for (file, real, shown) in [
            ("KEY=v", "v", "KEY=P"),
            ("\u{feff}export KEY = v # why\r\nB=2\r\n", "v", "\u{feff}export KEY = P # why\r\nB=2\r\n"),
            ("A=1\r\tKEY: a#b=\r", "a#b=", "A=1\r\tKEY: P\r"),
            ("KEY='a\\n ${b} #c';", "a\\n ${b} #c", "KEY='P';"),
            (r#"KEY="a\"b\\c\${d}" # "e""#, r#"a"b\c${d}"#, r#"KEY="P" # "e""#),
            ("KEY=old\n#KEY=x\nKEY2=y\nKEY=new\n", "new", "KEY=P\n#KEY=P\nKEY2=y\nKEY=P\n"),
            ("KEY=v\nPEM=\"a\nKEY=b\nc\"\n", "v", "KEY=P\nPEM=\"a\nKEY=b\nc\"\n"),
            ("A=\"open\nit's prose\nKEY=\"v\"\n", "v", "A=\"open\nit's prose\nKEY=\"P\"\n"),
            ("export KEY=v B=2\nexport KEY='w' B=2", "w", "export KEY=P B=2\nexport KEY='P' B=2"),
            ("KEY=v; B=2\nKEY=A=v; B=w", "A=v; B=w", "KEY=P; B=2\nKEY=P"),
            ("KEY=reexport B=w", "reexport B=w", "KEY=P"),
            ("KEY=\\\nv\n", "v", "KEY=\\\nP\n"),
            ("KEY=v; export KEY\nexport KEY=a b;c", "a b;c", "KEY=P; export KEY\nexport KEY=P"),
            ("KEY=\"a\nb\"\nKEY= # none\n", "", "KEY=\"P\"\nKEY= # none\n"),
        ] {
            assert_eq!(value(file.as_bytes(), "KEY").ok().as_deref(), Some(real), "{file:?}");
            assert_eq!(replace(file.as_bytes(), &[("KEY", "P")]), shown.as_bytes(), "{file:?}");
        }
    }

    #[test]
    fn a_value_that_can_be_read_two_ways_is_refused_and_still_replaced() {
        for written in ["\"v", "'v'w", "\"v\\", "${V}", "\"$(v)\"", "$V", "`v`", "“v”"] {
            let file = format!("A=1\nKEY={written}");
            assert!(
                matches!(value(file.as_bytes(), "KEY"), Err(NoValue::Broken(why)) if why.contains("line 2"))
            );
            assert!(
                !replace(file.as_bytes(), &[("KEY", "P")]).to_ascii_lowercase().contains(&b'v'),
                "{written}"
            );
        }
    }

    #[test]
    fn a_quote_in_one_value_does_not_hide_the_next() {
        let shown = replace(b"A='\nB=v'w\nC=v\nD='\n", &[("B", "P"), ("C", "Q")]);
        assert_eq!(shown, b"A='\nB=P\nC=Q\nD='\n");
    }

    #[test]
    fn any_short_file_is_kept_as_it_is_if_it_lacks_the_key() {
        let pieces = ["A=", "\"", "'", "\\", "\n", " ", "#"];
        for number in 0..pieces.len().pow(5) {
            let file: String =
                (0..5).map(|place| pieces[number / pieces.len().pow(place) % pieces.len()]).collect();
            assert_eq!(replace(file.as_bytes(), &[("KEY", "P")]), file.as_bytes());
        }
    }
}
