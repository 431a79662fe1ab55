//! From `[prompt]` to the desk's settings.

use std::io::{self, IsTerminal};
use std::sync::Arc;

use anyhow::Result;
use policy::{Policy, Via};

use super::program::Program;
use super::{Answerer, Settings, always};
use crate::helper::Helpers;
use crate::layers::name_of;
use crate::notices::Notices;
use crate::places::Places;
use crate::view::View;

impl Settings {
    pub fn new(places: &Places, policy: &Policy, notices: &Arc<Notices>, view: &mut View) -> Result<Self> {
        let prompting = policy.prompting();
        let answerer: Option<Box<dyn Answerer>> = match prompting.approver() {
            Some(named) => Some(Box::new(Program::find(named, places, Helpers::new(places, policy), view)?)),
            None => None,
        };
        let has_terminal =
            io::stdin().is_terminal() || io::stdout().is_terminal() || io::stderr().is_terminal();
        let (path, project, told) = (places.saved_policy(), places.project.root.clone(), notices.clone());
        Ok(Self {
            terminal: has_terminal && prompting.approver().is_none() && prompting.has(Via::Terminal),
            second_terminal: prompting.has(Via::Approve),
            answerer,
            wait: prompting.timeout(),
            notices: notices.clone(),
            save: Box::new(move |toml| {
                let line = match always::save(&path, &project, toml) {
                    Ok(()) => format!("saved your answer in {}", name_of(&path)),
                    Err(cause) => {
                        format!(
                            "your answer holds for this run only: cannot save it in {}: {cause:#}",
                            name_of(&path)
                        )
                    }
                };
                told.once(line.clone(), || line);
            }),
        })
    }
}
