//! The logins in `~/.netrc`, which pip, Go, curl and many others send by themselves.

use std::path::PathBuf;

use crate::secrets::SecretFinder;
use crate::secrets::classify::is_dummy;
use host::places::Places;
use host::relocation::moved;
use host::sensitive::SHORTEST_SEARCHED;
use host::store;

const MAX_NETRC_BYTES: usize = 1 << 20;
const FILLERS: [&str; 4] = ["x", "X", "x-oauth-basic", "api_token"];

#[derive(Debug, Default, PartialEq)]
struct Entry<'a> {
    machine: &'a str,
    login: &'a str,
    password: &'a str,
}

/// The file that the jail gets, with placeholders. It is written anew, so that nothing which was not understood gets
/// in. `None` if the user has no such login.
pub fn for_jail(places: &Places, finder: &SecretFinder) -> Option<(PathBuf, String)> {
    let path = moved("~/.netrc", places);
    let text = store::read(&path, MAX_NETRC_BYTES).ok()??;
    let text = host::text::decode(&text).text;
    let entries = entries(&text);
    let line = |&Entry { machine, login, password }: &Entry| {
        let shown = |what, secret| {
            let uses = entries.iter().filter(|other| [other.login, other.password].contains(&secret));
            let hosts = Vec::from_iter(uses.map(|other| other.machine));
            finder.hold_login(&path, &format!("{what} for {machine}"), secret, &hosts)
        };
        // Some services take the key as the name, with a filler for the password.
        let is_filler = FILLERS.contains(&password) || is_dummy(password);
        let is_key =
            FILLERS.contains(&password) || !login.contains('@') && scan::looks_random(login.as_bytes());
        let login =
            if is_key && login.len() >= SHORTEST_SEARCHED { shown("login", login)? } else { login.into() };
        let password = if is_filler { password.into() } else { shown("password", password)? };
        let login = if login.is_empty() { login } else { format!(" login {login}") };
        Some(format!("machine {machine}{login} password {password}\n"))
    };
    let shown = String::from_iter(entries.iter().filter_map(line));
    (!shown.is_empty()).then_some((path, shown))
}

/// A `default` entry is left out, since it would be sent to every host. So is anonymous FTP's, whose password is
/// the user's address.
fn entries(text: &str) -> Vec<Entry<'_>> {
    let lines = text.lines().filter(|line| !line.trim_start().starts_with('#'));
    let parts = lines.flat_map(|line| line.split('"').enumerate());
    let mut words = parts
        .flat_map(|(at, part)| part.split(move |c: char| at % 2 == 0 && c.is_whitespace()))
        .filter(|it| !it.is_empty());
    let mut entries = Vec::<Entry>::new();
    while let Some(word) = words.next() {
        match (word, entries.last_mut()) {
            ("machine", _) => {
                entries.push(Entry { machine: words.next().unwrap_or_default(), ..Entry::default() })
            }
            ("default" | "macdef", _) => entries.push(Entry::default()),
            ("login" | "user", Some(entry)) => entry.login = words.next().unwrap_or_default(),
            ("password", Some(entry)) => entry.password = words.next().unwrap_or_default(),
            _ => {}
        }
    }
    entries.retain(|it| {
        policy::Host::parse(it.machine).is_ok() && !it.password.is_empty() && !it.login.contains(' ')
    });
    entries.retain(|it| !["anonymous", "ftp"].contains(&it.login));
    entries
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn entries_are_read_in_any_layout() {
        let text = "# machine old.example password x\r\nmachine a.example login me password \"two words\"\r\n\r\n\
                    machine b.example\n\tpassword machine\ndefault login all password any\n";
        let expected = [("a.example", "me", "two words"), ("b.example", "", "machine")];
        assert_eq!(
            entries(text),
            expected.map(|(machine, login, password)| Entry { machine, login, password })
        );
    }
}
