//! Splits arguments as getopt and git do: options in any order, clustered, abbreviated or negated.

enum Name<'a> {
    Short(char),
    Long(&'a str),
}

/// A program's arguments, sorted into options and operands.
pub struct Options<'a> {
    given: Vec<(Name<'a>, Option<&'a str>)>,
    pub operands: Vec<&'a str>,
    /// How many operands come before `--`, if it is there.
    pub dashes: Option<usize>,
}

impl<'a> Options<'a> {
    /// `valued` lists the options that take a value, as `x` or `long=`. A `long` without `=` is a flag that would
    /// otherwise pass for an abbreviation of one of them.
    pub fn parse(arguments: &'a [String], valued: &str) -> Self {
        let mut found = Self { given: Vec::new(), operands: Vec::new(), dashes: None };
        let mut rest = arguments.iter().map(String::as_str);
        while let Some(argument) = rest.next() {
            if argument == "--" {
                found.dashes = Some(found.operands.len());
                found.operands.extend(&mut rest);
            } else if let Some(long) = argument.strip_prefix("--") {
                found.given.push(match long.split_once('=') {
                    Some((name, value)) => (Name::Long(name), Some(value)),
                    None if long_takes_value(valued, long) => (Name::Long(long), rest.next()),
                    None => (Name::Long(long), None),
                });
            } else if let Some(cluster) = argument.strip_prefix('-').filter(|cluster| !cluster.is_empty()) {
                for (at, letter) in cluster.char_indices() {
                    if short_takes_value(valued, letter) {
                        let attached = Some(&cluster[at + letter.len_utf8()..]).filter(|it| !it.is_empty());
                        found.given.push((Name::Short(letter), attached.or_else(|| rest.next())));
                        break;
                    }
                    found.given.push((Name::Short(letter), None));
                }
            } else {
                found.operands.push(argument);
            }
        }
        found
    }

    /// Whether one of the letters or the long option is given, and not taken back by a later `--no-`.
    pub fn has(&self, letters: &str, long: &str) -> bool {
        let last = self.given.iter().rev().find_map(|(name, _)| match name {
            Name::Short(letter) => letters.contains(*letter).then_some(true),
            Name::Long(name) if abbreviates(name, long) => Some(true),
            Name::Long(name) => abbreviates(name.strip_prefix("no-")?, long).then_some(false),
        });
        last == Some(true)
    }

    pub fn value(&self, long: &str) -> Option<&'a str> {
        self.given
            .iter()
            .rev()
            .find(|(name, _)| matches!(name, Name::Long(name) if abbreviates(name, long)))?
            .1
    }

    /// The values of an option that may be repeated, in order.
    pub fn values(&self, letter: char, long: &str) -> impl Iterator<Item = &'a str> {
        let is_named = move |name: &Name| match name {
            Name::Short(short) => *short == letter,
            Name::Long(name) => abbreviates(name, long),
        };
        self.given.iter().filter(move |(name, _)| is_named(name)).filter_map(|(_, value)| *value)
    }

    /// Whether the name of a long option starts so.
    pub fn has_prefix(&self, start: &str) -> bool {
        self.given.iter().any(|(name, _)| matches!(name, Name::Long(name) if name.starts_with(start)))
    }

    pub fn wants_help(&self) -> bool {
        self.given.iter().any(|(name, _)| matches!(name, Name::Long("help")))
    }
}

/// Whether the word after `argument` is its value, by a list such as [`Options::parse`] takes.
pub fn takes_value(valued: &str, argument: &str) -> bool {
    match (argument.strip_prefix("--"), argument.strip_prefix('-')) {
        (Some(long), _) => long_takes_value(valued, long),
        (_, Some(cluster)) => {
            cluster.find(|it| short_takes_value(valued, it)).is_some_and(|at| at + 1 == cluster.len())
        }
        _ => false,
    }
}

fn short_takes_value(valued: &str, letter: char) -> bool {
    valued.split_whitespace().any(|name| name.chars().eq([letter]))
}

fn long_takes_value(valued: &str, long: &str) -> bool {
    let names = || valued.split_whitespace();
    !names().any(|flag| flag == long)
        && names().filter_map(|name| name.strip_suffix('=')).any(|full| abbreviates(long, full))
}

fn abbreviates(name: &str, long: &str) -> bool {
    !name.is_empty() && long.starts_with(name)
}
