//! Reads a sed script far enough to know that it has no `w`, `W` or `e`, as a command or as a flag of `s`.

/// Each line is read afresh. The continued text of an `a` is thus taken for commands, which errs safely.
pub fn only_reads(script: &str) -> bool {
    script.split('\n').all(|line| commands(line).is_some())
}

fn commands(mut rest: &str) -> Option<()> {
    loop {
        rest = rest.trim_start_matches(|c: char| c.is_ascii_digit() || " \t;{}$,~+!IM".contains(c));
        let Some(command) = take(&mut rest) else { return Some(()) };
        match command {
            '/' => delimited(&mut rest, '/', true)?,
            '\\' => {
                let delimiter = take(&mut rest)?;
                delimited(&mut rest, delimiter, true)?;
            }
            's' | 'y' => {
                let delimiter = take(&mut rest)?;
                delimited(&mut rest, delimiter, command == 's')?;
                delimited(&mut rest, delimiter, false)?;
                rest = rest.trim_start_matches(|c: char| c.is_ascii_digit() || "gpiImM \t".contains(c));
                ended(rest)?;
            }
            ':' | 'b' | 't' | 'T' => {
                rest = rest.trim_start().trim_start_matches(|c: char| c.is_ascii_alphanumeric() || c == '_');
                ended(rest.trim_start())?;
            }
            '#' | 'a' | 'i' | 'c' | 'r' | 'R' => return Some(()),
            _ if "=dDFgGhHlnNpPqQxz".contains(command) => {}
            _ => return None,
        }
    }
}

fn take(rest: &mut &str) -> Option<char> {
    let next = rest.chars().next()?;
    *rest = &rest[next.len_utf8()..];
    Some(next)
}

fn ended(rest: &str) -> Option<()> {
    (rest.is_empty() || rest.starts_with([';', '}'])).then_some(())
}

fn delimited(rest: &mut &str, delimiter: char, pattern: bool) -> Option<()> {
    if !delimiter.is_ascii() || "[]\\".contains(delimiter) {
        return None;
    }
    loop {
        match take(rest)? {
            next if next == delimiter => return Some(()),
            '\\' => _ = take(rest)?,
            '[' if pattern => bracket(rest)?,
            _ => {}
        }
    }
}

/// In `[...]` neither the delimiter nor a backslash is special.
fn bracket(rest: &mut &str) -> Option<()> {
    *rest = rest.strip_prefix('^').unwrap_or(rest);
    *rest = rest.strip_prefix(']').unwrap_or(rest);
    loop {
        match take(rest)? {
            ']' => return Some(()),
            '[' if rest.starts_with(['.', '=']) => return None,
            '[' if rest.starts_with(':') => {
                *rest = rest[1..].trim_start_matches(|c: char| c.is_ascii_lowercase()).strip_prefix(":]")?;
            }
            _ => {}
        }
    }
}
