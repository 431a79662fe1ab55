//! Decides, when the project first has a value, whether it is public, stays real or is hidden.

use std::collections::HashSet;

use super::{SecretFinder, Setting};
use crate::secrets::classify::{Class, Secret, is_words};
use crate::secrets::verdicts::{self, Verdict};
use host::helper::Helpers;
use host::sensitive::SHORTEST_SEARCHED;

/// Of the settings that name a database or an account.
const NAMING_ENDINGS: [&str; 4] = ["USER", "NAME", "_DB", "DATABASE"];

impl SecretFinder {
    /// Gives a verdict to each secret that has none yet, with one search of the tracked files for them all.
    pub fn judge<'a>(&self, settings: impl IntoIterator<Item = &'a Setting>) {
        let settings = Vec::from_iter(settings);
        let secrets = settings
            .iter()
            .flat_map(|setting| self.secrets_of(setting).into_iter().map(move |it| (*setting, it)));
        self.judge_secrets(secrets.collect(), &settings);
    }

    /// `beside` are the other settings of the same files.
    pub(super) fn judge_secrets(&self, mut new: Vec<(&Setting, Secret)>, beside: &[&Setting]) {
        new.retain(|(_, secret)| {
            self.state.lock().verdicts.get(&secret.text).is_none()
                && self.bound.placeholder_of(&secret.text).is_none()
        });
        let is_known = |(_, Secret { text, .. }): &mut (&Setting, Secret)| {
            // A password that is the database's or the user's name hides nothing, and the name must stay as it is.
            let is_a_name = || {
                beside
                    .iter()
                    .any(|it| it.value == *text && NAMING_ENDINGS.iter().any(|end| it.name.ends_with(end)))
            };
            text.len() >= SHORTEST_SEARCHED && self.jail_texts.lock().have(text)
                || is_words(text) && is_a_name()
        };
        for (_, secret) in new.extract_if(.., is_known) {
            self.state.lock().verdicts.set(&secret.text, Verdict::Public);
        }
        let sought =
            Vec::from_iter(new.iter().map(|(setting, secret)| verdicts::spellings(setting, &secret.text)));
        let search = || {
            verdicts::in_tracked_files(
                &self.places,
                &Helpers::new(&self.places, &self.policy),
                &sought.concat(),
            )
        };
        let tracked =
            if sought.iter().all(Vec::is_empty) { HashSet::new() } else { search().unwrap_or_default() };
        let is_tracked = |(_, spellings): &(_, &Vec<String>)| spellings.iter().any(|it| tracked.contains(it));
        let public = new.iter().zip(&sought).filter(is_tracked).map(|((_, secret), _)| &secret.text);
        let (public, mut state) = (HashSet::<_>::from_iter(public), self.state.lock());
        for (_, secret) in &new {
            let verdict = match secret.class {
                _ if public.contains(&secret.text) => Verdict::Public,
                Class::Local => Verdict::Local,
                Class::Service { .. } => Verdict::Hidden,
            };
            state.verdicts.set(&secret.text, verdict);
        }
    }
}
