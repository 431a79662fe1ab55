//! Queues prompts, shows one at a time, and remembers answers. The terminal and `egressjail approve` both read
//! the prompt from here and hand in an answer; the first one counts.

use std::collections::{HashMap, VecDeque};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::{Duration, Instant};

use proxy::{Approver, Asking, Declined, Prompt};
use serde::{Deserialize, Serialize};
use tokio::sync::{oneshot, watch};

use crate::notices::{Bell, Notices};

/// Prompts that wait their turn. More are refused unseen.
const MAX_QUEUED: usize = 16;
/// After this many refusals within [`FLOOD_WINDOW`], nothing more is asked until the oldest is that old.
const MAX_REFUSALS: usize = 5;
/// Also how long silence stands for a no, so that a client's retries do not ask again at once.
const FLOOD_WINDOW: Duration = Duration::from_secs(60);
/// Answers that are kept. Only the user's own answers add to them, so this is out of reach in practice.
const MAX_REMEMBERED: usize = 100_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Answer {
    Once,
    Run,
    Always,
    No,
}

/// An error says why the user could not be asked, and the fix.
impl Answer {
    /// `always` says whether that answer is offered.
    pub fn typed(line: &str, always: bool) -> Option<Self> {
        match &*line.trim().to_ascii_lowercase() {
            "y" | "yes" | "o" | "once" => Some(Self::Once),
            "r" | "run" => Some(Self::Run),
            "a" | "always" if always => Some(Self::Always),
            "n" | "no" => Some(Self::No),
            _ => None,
        }
    }
}

pub type Answering<'a> = Pin<Box<dyn Future<Output = anyhow::Result<Answer>> + Send + 'a>>;

/// A program or device that answers in place of the keyboard. The future is dropped when time is up.
pub trait Answerer: Send + Sync {
    fn answer<'a>(&'a self, prompt: &'a Prompt) -> Answering<'a>;

    /// What the terminal should tell the user to do, if it should show the prompt at all.
    fn instruction(&self) -> Option<&'static str> {
        None
    }

    /// A script can take any number of prompts, and a person cannot.
    fn is_person(&self) -> bool {
        true
    }
}

pub struct Settings {
    /// Whether the run has a terminal on which the user may type an answer.
    pub terminal: bool,
    /// Whether `egressjail approve` may answer.
    pub second_terminal: bool,
    pub answerer: Option<Box<dyn Answerer>>,
    /// From when a prompt is shown.
    pub wait: Duration,
    pub notices: Arc<Notices>,
    /// Saves the TOML of an "always".
    pub save: Box<dyn Fn(&str) + Send + Sync>,
}

/// The prompt whose turn it is.
#[derive(Clone, Serialize, Deserialize)]
pub struct Shown {
    pub id: u64,
    pub prompt: Prompt,
}

type Outcome = Result<(), Declined>;

/// Readable when the shown prompt may have changed.
pub struct Desk {
    settings: Settings,
    this: Weak<Self>,
    state: Mutex<State>,
    turn: tokio::sync::Mutex<()>,
    bell: Bell,
}

#[derive(Default)]
struct State {
    shown: Option<(Shown, oneshot::Sender<Answer>)>,
    count: u64,
    queued: usize,
    /// The shared prompts that are queued, by subject.
    open: HashMap<String, watch::Receiver<Option<Outcome>>>,
    remembered: HashMap<String, (Outcome, Instant)>,
    refusals: VecDeque<Instant>,
}

impl Desk {
    pub fn new(settings: Settings) -> io::Result<Arc<Self>> {
        let bell = Bell::new()?;
        Ok(Arc::new_cyclic(|this| Self {
            settings,
            this: this.clone(),
            state: Mutex::default(),
            turn: Default::default(),
            bell,
        }))
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    pub fn silence_bell(&self) {
        self.bell.silence();
    }

    pub fn shown(&self) -> Option<Shown> {
        self.state().shown.as_ref().map(|(shown, _)| shown.clone())
    }

    /// Returns whether that prompt was still open.
    pub fn answer(&self, id: u64, answer: Answer) -> bool {
        let taken = self.state().shown.take_if(|(shown, _)| shown.id == id);
        taken.is_some_and(|(_, reply)| reply.send(answer).is_ok())
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The outcome, if it can be had without asking.
    fn known(&self, subject: &str) -> Option<Outcome> {
        let state = self.state();
        let remembered = state.remembered.get(subject);
        let remembered = remembered
            .filter(|(outcome, at)| *outcome != Err(Declined::Silence) || at.elapsed() < FLOOD_WINDOW);
        let flooded = state.refusals.len() >= MAX_REFUSALS
            && state.refusals.front().is_some_and(|at| at.elapsed() < FLOOD_WINDOW);
        remembered.map(|(outcome, _)| *outcome).or(flooded.then_some(Err(Declined::Flood)))
    }

    /// Joins the open prompt on this subject, or queues one.
    fn enter(&self, prompt: Prompt) -> Result<watch::Receiver<Option<Outcome>>, Declined> {
        let mut state = self.state();
        if let Some(open) = state.open.get(&prompt.subject) {
            return Ok(open.clone());
        }
        let desk = self.this.upgrade().filter(|_| state.queued < MAX_QUEUED).ok_or(Declined::Flood)?;
        let (tell, told) = watch::channel(None);
        state.queued += 1;
        if prompt.shared {
            // This copy also keeps the prompt up for a client that gives up and tries again.
            state.open.insert(prompt.subject.clone(), told.clone());
        }
        tokio::spawn(async move {
            let outcome = tokio::select! {
                outcome = desk.put(&prompt) => Some(outcome),
                () = tell.closed() => None,
            };
            let mut state = desk.state();
            state.queued -= 1;
            state.open.remove(&prompt.subject);
            tell.send_replace(outcome);
        });
        Ok(told)
    }

    async fn put(&self, prompt: &Prompt) -> Outcome {
        let _turn = self.turn.lock().await;
        if let Some(outcome) = self.known(&prompt.subject) {
            return outcome;
        }
        let answer = tokio::time::timeout(self.settings.wait, self.show(prompt)).await;
        let outcome = match answer {
            Ok(None) => return Err(Declined::Nobody),
            Ok(Some(Answer::No)) => Err(Declined::No),
            Ok(_) => Ok(()),
            Err(_) => Err(Declined::Silence),
        };
        if let (Ok(Some(Answer::Always)), Some(toml)) = (&answer, &prompt.always) {
            (self.settings.save)(toml);
        }
        let mut state = self.state();
        if answer != Ok(Some(Answer::Once)) && state.remembered.len() < MAX_REMEMBERED {
            state.remembered.insert(prompt.subject.clone(), (outcome, Instant::now()));
        }
        if outcome.is_err() && self.settings.answerer.as_ref().is_none_or(|answerer| answerer.is_person()) {
            state.refusals.push_back(Instant::now());
            if state.refusals.len() > MAX_REFUSALS {
                state.refusals.pop_front();
            }
        }
        outcome
    }

    /// `None` if no way to ask works.
    async fn show(&self, prompt: &Prompt) -> Option<Answer> {
        let (reply, replied) = oneshot::channel();
        let _on_show = OnShow::new(self, prompt, reply);
        let handed_in = async { replied.await.ok() };
        let Some(answerer) = &self.settings.answerer else { return handed_in.await };
        let mut handed_in = std::pin::pin!(handed_in);
        let failure = tokio::select! {
            answer = &mut handed_in => return answer,
            answer = answerer.answer(prompt) => match answer {
                Ok(answer) => return Some(answer),
                Err(failure) => format!("cannot ask you: {failure:#}"),
            },
        };
        self.settings.notices.once(failure.clone(), || failure);
        if self.settings.terminal || self.settings.second_terminal { handed_in.await } else { None }
    }
}

/// Takes the prompt down however the wait for its answer ends.
struct OnShow<'a>(&'a Desk);

impl<'a> OnShow<'a> {
    fn new(desk: &'a Desk, prompt: &Prompt, reply: oneshot::Sender<Answer>) -> Self {
        let mut state = desk.state();
        state.count += 1;
        state.shown = Some((Shown { id: state.count, prompt: prompt.clone() }, reply));
        desk.bell.ring();
        Self(desk)
    }
}

impl Drop for OnShow<'_> {
    fn drop(&mut self) {
        self.0.state().shown = None;
        self.0.bell.ring();
    }
}

impl Approver for Desk {
    fn is_present(&self) -> bool {
        self.settings.terminal || self.settings.second_terminal || self.settings.answerer.is_some()
    }

    fn ask(&self, prompt: Prompt) -> Asking<'_> {
        Box::pin(async move {
            if !self.is_present() {
                return Err(Declined::Nobody);
            }
            if let Some(outcome) = self.known(&prompt.subject) {
                return outcome;
            }
            let mut told = self.enter(prompt)?;
            told.wait_for(Option::is_some)
                .await
                .ok()
                .and_then(|outcome| *outcome)
                .unwrap_or(Err(Declined::Silence))
        })
    }
}

impl AsFd for Desk {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.bell.as_fd()
    }
}
