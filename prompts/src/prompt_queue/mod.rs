//! Queues prompts, shows one at a time, and remembers answers. The terminal and `egressjail approve` both read
//! the prompt from here and hand in an answer; the first one counts.

mod missed;

use std::collections::{HashMap, VecDeque};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::pin::Pin;
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use proxy::{Approver, Asker, Asking, Declined, Prompt};
use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};
use tokio::sync::{oneshot, watch};

use crate::Bell;
use crate::asker::{self, OpenProc};
use host::notices::{Notices, Wakeup};
use missed::Missed;

/// Prompts that wait their turn. More are refused unseen.
const MAX_QUEUED: usize = 16;
/// The same for a program, which nothing buries.
const MAX_QUEUED_FOR_PROGRAM: usize = 1024;
/// After this many refused or withdrawn prompts within [`FLOOD_WINDOW`], nothing more is asked until the oldest is that old.
const MAX_REFUSALS: usize = 5;
const FLOOD_WINDOW: Duration = Duration::from_secs(60);
/// After this long, a prompt is shown without the name of its program.
const NAMING_WAIT: Duration = Duration::from_secs(2);
/// Answers that are kept. Only a program could give more.
const MAX_REMEMBERED: usize = 100_000;

/// What the user said to a prompt.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Answer {
    /// Yes, to this request.
    Once,
    /// Yes, until the run ends.
    Run,
    /// Yes, and save the rule in the user's own policy for the project.
    Always,
    /// No.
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

/// An answer that is on its way. An error means that this way of asking does not work.
pub type Answering<'a> = Pin<Box<dyn Future<Output = anyhow::Result<Answer>> + Send + 'a>>;

/// A program or device that answers in place of the keyboard. The future is dropped when time is up.
pub trait Answerer: Send + Sync {
    /// Dropping the future withdraws the question.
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

/// The ways in which a run's prompts may be answered.
pub struct Settings {
    /// Whether the run has a terminal on which the user may type an answer.
    pub terminal: bool,
    /// Whether `egressjail approve` may answer.
    pub second_terminal: bool,
    /// A program, a dialog or a fingerprint reader.
    pub answerer: Option<Box<dyn Answerer>>,
    /// Calls the user to the terminal. A server has none.
    pub bell: Option<Bell>,
    /// From when a prompt is shown.
    pub wait: Duration,
    /// Where the user is told of a saved answer, or of a way that fails.
    pub notices: Arc<Notices>,
    /// Saves the TOML of an "always", and says whether it could.
    pub save: Box<dyn Fn(&str) -> bool + Send + Sync>,
}

/// The prompt whose turn it is.
#[derive(Clone, Serialize, Deserialize)]
pub struct Shown {
    /// An answer must quote it, so that it cannot land on the next prompt.
    pub id: u64,
    /// What is asked.
    pub prompt: Prompt,
}

type Outcome = Result<(), Declined>;

/// A subject's hash: the jail chooses how long a subject is.
type Key = Vec<u8>;

fn key(subject: &str) -> Key {
    digest(&SHA256, subject.as_bytes()).as_ref().into()
}

pub(super) fn tell_failure(notices: &Notices, failure: &anyhow::Error) {
    let line = format!("cannot ask you: {failure:#}");
    notices.once(line.clone(), || line);
}

/// Readable when the shown prompt may have changed.
pub struct PromptQueue {
    settings: Settings,
    this: Weak<Self>,
    state: Mutex<State>,
    turn: tokio::sync::Mutex<()>,
    wakeup: Wakeup,
    open_proc: OnceLock<Arc<OpenProc>>,
    /// The editor that has started the jail's command, once it is known to be one.
    editor: OnceLock<Box<dyn Answerer>>,
    /// Changes at each sign of the user.
    user_seen: watch::Sender<()>,
}

#[derive(Default)]
struct State {
    shown: Option<(Shown, oneshot::Sender<Answer>)>,
    count: u64,
    queued: usize,
    /// The shared prompts that are queued, by subject.
    open: HashMap<String, watch::Receiver<Option<Outcome>>>,
    remembered: HashMap<Key, Outcome>,
    missed: Missed,
    /// Each "always" that was saved in this run, with the subjects that it answered.
    saved: Vec<(String, Vec<Key>)>,
    refusals: VecDeque<Instant>,
    /// When a person last left a prompt unanswered.
    last_silence: Option<Instant>,
}

impl State {
    fn count_refusal(&mut self) {
        self.refusals.push_back(Instant::now());
        if self.refusals.len() > MAX_REFUSALS {
            self.refusals.pop_front();
        }
    }
}

impl PromptQueue {
    /// An empty queue.
    pub fn new(settings: Settings) -> io::Result<Arc<Self>> {
        let wakeup = Wakeup::new()?;
        Ok(Arc::new_cyclic(|this| Self {
            settings,
            this: this.clone(),
            state: Mutex::default(),
            turn: Default::default(),
            wakeup,
            open_proc: OnceLock::new(),
            editor: OnceLock::new(),
            user_seen: Default::default(),
        }))
    }

    /// Has prompts name the program that asks. `open_proc` opens the jail's /proc, and is called only for a prompt.
    pub fn name_programs(&self, open_proc: impl Fn() -> Option<OwnedFd> + Send + Sync + 'static) {
        self.open_proc.get_or_init(|| Arc::new(Box::new(open_proc)));
    }

    /// Shows each prompt in an editor too.
    pub fn ask_in_editor(&self, editor: Box<dyn Answerer>) {
        self.editor.get_or_init(|| editor);
    }

    /// The user is back, so what they missed is asked again as soon as it is tried again.
    pub fn note_user(&self) {
        self.state.lock().missed.clear();
        self.user_seen.send_replace(());
    }

    /// Waits for the next sign of the user.
    pub async fn user_returns(&self) {
        // The sender lives as long as `self`.
        let _ = self.user_seen.subscribe().changed().await;
    }

    /// What it was made with.
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// Makes its descriptor unreadable until the next change.
    pub fn clear_wakeup(&self) {
        self.wakeup.silence();
    }

    /// The prompt whose turn it is, if any is waiting.
    pub fn shown(&self) -> Option<Shown> {
        self.state.lock().shown.as_ref().map(|(shown, _)| shown.clone())
    }

    /// Returns whether that prompt was still open.
    pub fn answer(&self, id: u64, answer: Answer) -> bool {
        let taken = self.state.lock().shown.take_if(|(shown, _)| shown.id == id);
        taken.is_some_and(|(_, reply)| reply.send(answer).is_ok())
    }

    fn asks_person(&self) -> bool {
        self.settings.answerer.as_ref().is_none_or(|answerer| answerer.is_person())
    }

    /// The outcome, if it can be had without asking.
    fn known(&self, subject: &str) -> Option<Outcome> {
        let state = self.state.lock();
        let subject = key(subject);
        let missed = state.missed.is_pausing(&subject, Instant::now()).then_some(Err(Declined::Silence));
        let flooded = state.refusals.len() >= MAX_REFUSALS
            && state.refusals.front().is_some_and(|at| at.elapsed() < FLOOD_WINDOW);
        state.remembered.get(&subject).copied().or(missed).or(flooded.then_some(Err(Declined::Flood)))
    }

    /// Joins the open prompt on this subject, or queues one.
    fn enter(&self, prompt: Prompt) -> Result<watch::Receiver<Option<Outcome>>, Declined> {
        let mut state = self.state.lock();
        if let Some(open) = state.open.get(&prompt.subject).filter(|_| prompt.shared) {
            return Ok(open.clone());
        }
        let room = if self.asks_person() { MAX_QUEUED } else { MAX_QUEUED_FOR_PROGRAM };
        let prompt_queue = self.this.upgrade().filter(|_| state.queued < room).ok_or(Declined::Flood)?;
        let (tell, told) = watch::channel(None);
        state.queued += 1;
        if prompt.shared {
            // This copy also keeps the prompt up for a client that gives up and tries again.
            state.open.insert(prompt.subject.clone(), told.clone());
        }
        let asker = Asker::current();
        tokio::spawn(async move {
            let outcome = tokio::select! {
                outcome = prompt_queue.put(&prompt, asker) => Some(outcome),
                () = tell.closed() => None,
            };
            let mut state = prompt_queue.state.lock();
            state.queued -= 1;
            if prompt.shared {
                state.open.remove(&prompt.subject);
            }
            tell.send_replace(outcome);
        });
        Ok(told)
    }

    async fn put(self: &Arc<Self>, prompt: &Prompt, asker: Option<Asker>) -> Outcome {
        let queued = Instant::now();
        let _turn = self.turn.lock().await;
        if let Some(outcome) = self.known(&prompt.subject) {
            return outcome;
        }
        // The user is away. Otherwise the last of a full queue would wait for half an hour.
        if self.state.lock().last_silence.is_some_and(|silence| queued < silence) {
            return Err(Declined::Silence);
        }
        let prompt = &self.with_programs(prompt.clone(), asker).await;
        let (reply, replied) = oneshot::channel();
        let mut on_show = ShownGuard::new(self, prompt, reply);
        let answer = tokio::time::timeout(self.settings.wait, self.wait_for_answer(prompt, replied)).await;
        let outcome = match answer {
            Ok(None) => Err(Declined::Nobody),
            Ok(Some(Answer::No)) => Err(Declined::No),
            Ok(_) => Ok(()),
            Err(_) => Err(Declined::Silence),
        };
        on_show.is_refusal = matches!(outcome, Err(Declined::No | Declined::Silence));
        drop(on_show);
        if matches!(answer, Ok(Some(_))) && self.asks_person() {
            self.note_user();
        }
        let implied = prompt.implies.iter().filter(|_| outcome.is_ok());
        let subjects = Vec::from_iter(implied.chain([&prompt.subject]));
        if answer != Ok(None) && (answer != Ok(Some(Answer::Once)) || prompt.lasts()) {
            subjects.iter().for_each(|subject| self.remember(subject, outcome));
        }
        if let (Ok(Some(Answer::Always)), Some(toml)) = (answer, prompt.always.clone()) {
            // Other traffic must not wait for the disk.
            let (prompt_queue, keys) = (self.clone(), subjects.into_iter().map(|it| key(it)).collect());
            let save = move || {
                (prompt_queue.settings.save)(&toml)
                    .then(|| prompt_queue.state.lock().saved.push((toml, keys)))
            };
            let _ = tokio::task::spawn_blocking(save).await;
        }
        outcome
    }

    async fn with_programs(&self, mut prompt: Prompt, asker: Option<Asker>) -> Prompt {
        if let Some((asker, open_proc)) = asker.zip(self.open_proc.get().cloned()) {
            let names = tokio::task::spawn_blocking(move || asker::names(asker, &open_proc));
            // The jail can stall a read of its /proc, and must not hold up the prompts behind this one.
            let names = tokio::time::timeout(NAMING_WAIT, names).await;
            prompt.details.programs = names.ok().and_then(Result::ok).unwrap_or_default();
        }
        prompt
    }

    /// How many answers of this run are saved in the user's policy.
    pub fn saved_count(&self) -> usize {
        self.state.lock().saved.len()
    }

    /// Forgets each "always" of this run that the user has taken out of `file`. Returns whether there was one.
    pub fn forget_withdrawn(&self, file: &Path) -> bool {
        // Before the file is read, so that an answer which is being saved does not seem to be missing.
        let saved = self.state.lock().saved.clone();
        let withdrawn =
            Vec::from_iter(saved.into_iter().filter(|(toml, _)| !crate::always::is_saved(file, toml)));
        let mut state = self.state.lock();
        state.saved.retain(|kept| !withdrawn.contains(kept));
        for subject in withdrawn.iter().flat_map(|(_, subjects)| subjects) {
            state.remembered.remove(subject);
        }
        !withdrawn.is_empty()
    }

    fn remember(&self, subject: &str, outcome: Outcome) {
        let mut state = self.state.lock();
        if outcome == Err(Declined::Silence) {
            state.missed.note(key(subject), Instant::now());
        } else if state.remembered.len() < MAX_REMEMBERED {
            state.remembered.insert(key(subject), outcome);
        }
        if outcome == Err(Declined::Silence) && self.asks_person() {
            state.last_silence = Some(Instant::now());
        }
    }

    /// `None` if there is no such way to ask, or if it fails.
    async fn consult(&self, answerer: Option<&dyn Answerer>, prompt: &Prompt) -> Option<Answer> {
        let answer = answerer?.answer(prompt).await;
        answer.inspect_err(|failure| tell_failure(&self.settings.notices, failure)).ok()
    }

    /// `None` if no way to ask works.
    async fn wait_for_answer(&self, prompt: &Prompt, replied: oneshot::Receiver<Answer>) -> Option<Answer> {
        let mut replied = std::pin::pin!(replied);
        let answered = async {
            tokio::select! {
                Some(answer) = self.consult(self.settings.answerer.as_deref(), prompt) => Some(answer),
                Some(answer) = self.consult(self.editor.get().map(Box::as_ref), prompt) => Some(answer),
                else => None,
            }
        };
        tokio::select! {
            answer = &mut replied => answer.ok(),
            answer = answered => match answer {
                None if self.settings.terminal || self.settings.second_terminal => replied.await.ok(),
                answer => answer,
            },
        }
    }
}

/// Takes the prompt down however the wait for its answer ends.
struct ShownGuard<'a> {
    prompt_queue: &'a PromptQueue,
    /// Withdrawn prompts count too, or the jail could flash them at the user without end.
    is_refusal: bool,
}

impl<'a> ShownGuard<'a> {
    fn new(prompt_queue: &'a PromptQueue, prompt: &Prompt, reply: oneshot::Sender<Answer>) -> Self {
        let mut state = prompt_queue.state.lock();
        state.count += 1;
        state.shown = Some((Shown { id: state.count, prompt: prompt.clone() }, reply));
        prompt_queue.wakeup.ring();
        Self { prompt_queue, is_refusal: true }
    }
}

impl Drop for ShownGuard<'_> {
    fn drop(&mut self) {
        let mut state = self.prompt_queue.state.lock();
        state.shown = None;
        if self.is_refusal && self.prompt_queue.asks_person() {
            state.count_refusal();
        }
        self.prompt_queue.wakeup.ring();
    }
}

impl Approver for PromptQueue {
    fn is_present(&self) -> bool {
        self.settings.terminal
            || self.settings.second_terminal
            || self.settings.answerer.is_some()
            || self.editor.get().is_some()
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

impl AsFd for PromptQueue {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.wakeup.as_fd()
    }
}

#[cfg(test)]
mod tests;
