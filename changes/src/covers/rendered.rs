//! A file with stand-ins for its secrets, and the way back from the jail's edit of that.

use std::ops::Range;
use std::path::Path;

use credentials::secrets::dotenv;
use credentials::secrets::dotenv::Entry;
use credentials::secrets::finder::{Place, Setting, StandIn};
use credentials::secrets::key_forms::{keys_by_form, lead_of};
use credentials::secrets::{SecretFinder, names, settings};

/// Above the assignments that an edit would have lost.
const KEPT_HEADING: &str = "# The jail removed or replaced these, and egressjail kept them:";

/// One line, or the lines of one assignment, as the host has it and as the jail sees it.
#[derive(Default)]
struct Part {
    real: Vec<u8>,
    shown: Vec<u8>,
    /// `None` also for a line with secrets beyond its first assignment.
    assignment: Option<Assignment>,
    /// It must not be lost.
    has_secret: bool,
    stand_ins: Vec<StandIn>,
}

struct Assignment {
    key: String,
    /// In `Part::real`: the value less its quotes, and with them.
    span: Range<usize>,
    quoted: Range<usize>,
    shown_value: String,
}

/// The jail's edit, as the host gets it.
pub(crate) struct Restored {
    pub(crate) text: Vec<u8>,
    /// The variables whose real values are now in comments.
    pub(crate) displaced: Vec<String>,
}

#[derive(Default)]
pub(crate) struct Rendered {
    parts: Vec<Part>,
    is_env: bool,
}

impl Rendered {
    pub(crate) fn new(finder: &SecretFinder, path: &Path, real: &[u8]) -> Self {
        let name = path.file_name().unwrap_or_default();
        if !(names::is_env(name) || finder.is_source(path)) {
            let (stand_ins, is_by_form) = (finder.stand_ins_in(path, real), settings::is_read_by_form(path));
            let part = |line: &[u8]| {
                let shown = settings::conceal(&stand_ins, line);
                let is_here =
                    |it: &&StandIn| is_by_form && memchr::memmem::find(line, it.real.as_bytes()).is_some();
                let stand_ins = stand_ins.iter().filter(is_here).cloned().collect();
                Part { has_secret: shown != line, real: line.into(), shown, stand_ins, assignment: None }
            };
            return Self {
                parts: real.split_inclusive(|byte| *byte == b'\n').map(part).collect(),
                is_env: false,
            };
        }
        let mut parts = by_assignment(finder, path, real);
        // A secret may be written again, in a comment or in another value.
        for part in &mut parts {
            part.shown = finder.conceal(std::mem::take(&mut part.shown));
            part.has_secret |= part.shown != part.real;
            if let Some(assignment) = &mut part.assignment {
                let concealed = finder.conceal(std::mem::take(&mut assignment.shown_value).into());
                assignment.shown_value = String::from_utf8_lossy(&concealed).into();
            }
        }
        Self { parts, is_env: true }
    }

    pub(crate) fn shown(&self) -> Vec<u8> {
        self.parts.iter().flat_map(|part| &part.shown).copied().collect()
    }

    pub(crate) fn hides_any(&self) -> bool {
        self.parts.iter().any(|part| part.shown != part.real)
    }

    /// Whether it has a secret, be it one that the jail may read.
    pub(crate) fn has_secret(&self) -> bool {
        self.parts.iter().any(|part| part.has_secret)
    }

    /// The jail's `edited` text, with each real value where the same assignment still has its stand-in. Any other
    /// secret is kept in a comment. `None` if that cannot be done without a loss, or without showing one to a later run.
    pub(crate) fn restore(&self, finder: &SecretFinder, path: &Path, edited: &[u8]) -> Option<Restored> {
        let line = |text| Entry { text, setting: None, span: 0..0, quoted: 0..0, others: Vec::new() };
        let entries = match self.is_env {
            true => dotenv::entries(edited),
            false => edited.split_inclusive(|byte| *byte == b'\n').map(line).collect(),
        };
        let restore = |part: &Part, entry: &Entry| match self.is_env {
            _ if entry.text.trim_ascii_end() == part.shown.trim_ascii_end() => {
                Some([part.real.trim_ascii_end(), &entry.text[entry.text.trim_ascii_end().len()..]].concat())
            }
            true => part.restore(finder, entry),
            false => part.restore_keys(entry.text),
        };
        let (mut restored, mut is_used) = (Vec::new(), vec![false; self.parts.len()]);
        for entry in &entries {
            let matches =
                self.parts.iter().zip(0..).filter_map(|(part, at)| Some((at, restore(part, entry)?)));
            match matches.min_by_key(|(at, _)| is_used[*at]) {
                Some((at, text)) => {
                    is_used[at] = true;
                    restored.extend(text);
                }
                None => restored.extend(entry.text),
            }
        }
        let lost = self.parts.iter().zip(is_used).filter(|(part, is_used)| part.has_secret && !is_used);
        let lost = Vec::from_iter(lost.map(|(part, _)| part));
        let kept = Vec::from_iter(lost.iter().map(|part| dotenv::as_comment(&part.real)));
        let displaced =
            lost.iter().flat_map(|part| settings::read(path, &part.real)).map(|it| it.name).collect();
        if !kept.is_empty() {
            self.is_env.then_some(())?;
            restored.extend((!restored.is_empty() && !restored.ends_with(b"\n")).then_some(b'\n'));
            restored.extend(format!("{KEPT_HEADING}\n{}", kept.concat()).bytes());
        }
        // A later run knows a secret only by its assignment, which the jail's quotes could have made a part of another.
        let hidden = |parts: &[Part]| {
            finder.known_in(&parts.iter().flat_map(|it| &it.shown).copied().collect::<Vec<_>>())
        };
        let before =
            if self.is_env { hidden(&by_assignment(finder, path, &self.real())) } else { Vec::new() };
        let after = if self.is_env { hidden(&by_assignment(finder, path, &restored)) } else { Vec::new() };
        after.iter().all(|secret| before.contains(secret)).then_some(Restored { text: restored, displaced })
    }

    fn real(&self) -> Vec<u8> {
        self.parts.iter().flat_map(|part| &part.real).copied().collect()
    }
}

/// With a stand-in for each secret that its own assignment shows to be one.
fn by_assignment(finder: &SecretFinder, path: &Path, real: &[u8]) -> Vec<Part> {
    let (entries, is_template) = (dotenv::entries(real), path.file_name().is_some_and(names::is_template));
    let settings =
        entries.iter().map(|entry| entry.setting.clone().filter(|_| !is_template).unwrap_or_default());
    let settings: Vec<Setting> = settings.collect();
    let stand_ins = finder.stand_ins(Place::File(path), &settings);
    let others =
        Vec::from_iter(entries.iter().flat_map(|entry| entry.others.clone()).filter(|_| !is_template));
    let mut of_others = others.iter().zip(finder.stand_ins(Place::File(path), &others));
    let is_private = |setting: &Setting| setting.secrets().iter().any(|it| !finder.is_public(&it.text));
    let part = |((entry, stand_ins), judged): ((Entry, Vec<_>), &Setting)| {
        let Entry { text, setting, span, quoted, .. } = entry;
        let mut part = Part { real: text.into(), shown: text.into(), ..Part::default() };
        let Some(Setting { name, value, .. }) = setting else { return part };
        let written = String::from_utf8_lossy(&text[span.clone()]).into_owned();
        let shown_value = match finder.bound_placeholder(path, &name).filter(|_| !span.is_empty()) {
            Some(placeholder) if !text.trim_ascii_start().starts_with(b"#") => placeholder.to_owned(),
            _ if stand_ins.is_empty() => written.clone(),
            _ => {
                // The quotes and escapes around a secret stay as they are written.
                let is_verbatim = stand_ins.iter().all(|it: &StandIn| written.contains(&it.real));
                let start = if is_verbatim { written.clone() } else { value };
                stand_ins.iter().fold(start, |value, it| it.put_into(&value))
            }
        };
        if shown_value != written {
            part.shown = [&text[..span.start], shown_value.as_bytes(), &text[span.end..]].concat();
        }
        part.has_secret = shown_value != written || is_private(judged);
        part.stand_ins = stand_ins;
        part.assignment = Some(Assignment { key: name, span, quoted, shown_value });
        part
    };
    let counts = Vec::from_iter(entries.iter().map(|entry| entry.others.len()));
    let mut parts = Vec::from_iter(entries.into_iter().zip(stand_ins).zip(&settings).map(part));
    for (part, count) in parts.iter_mut().zip(counts) {
        for (_, stand_ins) in of_others.by_ref().take(count).filter(|(other, _)| is_private(other)) {
            part.shown = settings::conceal(&stand_ins, &part.shown);
            part.stand_ins.extend(stand_ins);
            (part.has_secret, part.assignment) = (true, None);
        }
    }
    parts
}

impl Part {
    /// `entry`, which differs from this part, with this part's real value if it stands for it all the same.
    fn restore(&self, finder: &SecretFinder, entry: &Entry) -> Option<Vec<u8>> {
        if self.assignment.is_none() && !self.stand_ins.is_empty() {
            return self.restore_several(entry);
        }
        let (own, setting) =
            self.assignment.as_ref().zip(entry.setting.as_ref()).filter(|(own, it)| own.key == it.name)?;
        let (value, real) = (&setting.value, &self.real);
        if self.real == self.shown && *value == own.shown_value {
            return Some(entry.text.into());
        }
        let is_stand_in = |text: &str| {
            text.contains(&scan::MARKER[..8])
                || finder.is_old_placeholder(text)
                || text.len() == own.span.len() && self.has_secret && text.bytes().all(|digit| digit == b'1')
        };
        let new_end = match value
            .rsplit_once('@')
            .zip(own.shown_value.rsplit_once('@'))
            .filter(|_| value.contains("://"))
        {
            _ if *value == own.shown_value => None,
            // A password stays with its server and user, or the host's programs would take it elsewhere.
            Some(((login, place), (old_login, old_place))) => {
                let server = |place: &str| place.split(['/', '?']).next().map(str::to_owned);
                let ((user, password), (old_user, old_password)) =
                    login.rsplit_once(':').zip(old_login.rsplit_once(':'))?;
                let is_same = user == old_user && server(place) == server(old_place);
                let is_plain = !place.contains(['"', '\'', '\\', '\n', ' ']);
                (is_same && is_plain && (password == old_password || is_stand_in(password))).then_some(())?;
                let written = str::from_utf8(&real[own.span.clone()]).ok()?;
                Some(credentials::secrets::databases::edited_end(written, old_place, place)?)
            }
            None if is_stand_in(value) => None,
            None => return None,
        };
        let (cut, end) = new_end.unwrap_or_default();
        let written = [&real[own.span.start..own.span.end - cut], end.as_bytes()].concat();
        // Any other value may need the user's quotes, and a marker stands for the quotes too.
        if !is_stand_in(value)
            && written.iter().all(|byte| byte.is_ascii_alphanumeric() || b"-_.:/@=+%".contains(byte))
        {
            return Some([&entry.text[..entry.span.start], &written, &entry.text[entry.span.end..]].concat());
        }
        let value = [&real[own.quoted.start..own.span.start], &written, &real[own.span.end..own.quoted.end]];
        Some([&entry.text[..entry.quoted.start], &value.concat(), &entry.text[entry.quoted.end..]].concat())
    }

    /// The same for a line in any syntax, whose keys are known by their form. What leads up to each may differ only in layout.
    fn restore_keys(&self, line: &[u8]) -> Option<Vec<u8>> {
        self.stand_ins.first()?;
        self.stand_ins.iter().try_fold(line.to_vec(), |text, StandIn { real, shown }| {
            let is_same = lead_of(line, shown)? == lead_of(&self.shown, shown)?;
            let restored = host::sensitive::replace(text, shown.as_bytes(), real.as_bytes());
            // A later run must find it there too.
            (is_same && keys_by_form(&restored).iter().any(|key| key.value == *real)).then_some(restored)
        })
    }

    /// The same for a line of several assignments. It must set the same variables, and the secret ones as before.
    fn restore_several(&self, entry: &Entry) -> Option<Vec<u8>> {
        let [old, new] = [&self.shown[..], entry.text].map(dotenv::settings);
        let is_plain = |it: &Setting| {
            it.secrets().is_empty()
                && !self.stand_ins.iter().any(|stand_in| it.value.contains(&stand_in.shown))
        };
        let is_alike = |(old, new): (&Setting, &Setting)| {
            old.name == new.name && (old.value == new.value || is_plain(old) && is_plain(new))
        };
        (old.len() == new.len() && old.iter().zip(&new).all(is_alike)).then_some(())?;
        self.stand_ins.iter().try_fold(entry.text.to_vec(), |text, StandIn { real, shown }| {
            let count = |text| memchr::memmem::find_iter(text, shown).count();
            // The marker stands for any value.
            (count(entry.text) == count(&self.shown) && shown != scan::MARKER)
                .then(|| host::sensitive::replace(text, shown.as_bytes(), real.as_bytes()))
        })
    }
}
