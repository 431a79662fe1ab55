//! Stands between the user and the jail while the command runs: relays the pty, passes on signals, follows
//! job control, shows prompts, and prints notices when they will not spoil a screen.
//!
//! Make a [`Relay`] once the jail has started. [`Relay::run`] returns when the command has ended.

#![warn(missing_docs)]

mod asking;
pub mod clipboard;
mod dialog;
mod form;
pub mod keys;
pub mod modes;
pub mod paste_key;
mod real;
mod screen;

use std::io::{self, IsTerminal};
use std::os::fd::{AsFd, OwnedFd};

use anyhow::{Result, bail};
use jail::{Change, Jail, Signal, Signals, Terminal};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, ioctl_fionbio, read, retry_on_intr, write};
use rustix::termios::{LocalModes, OptionalActions, tcgetattr, tcsetattr, tcsetwinsize};

use asking::PromptDisplay;
use clipboard::Clipboard;
use host::notices::{Notices, say};
use prompts::PromptQueue;
use real::RealTerminal;

/// The most that the relay reads at once.
const BUFFER_BYTES: usize = 16 << 10;
/// A shell sends no signal when it brings a running job to the foreground, so the relay has to look.
const FOREGROUND_CHECK: Timespec = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };
/// The grain of a prompt's waits.
const PROMPT_CHECK: Timespec = Timespec { tv_sec: 0, tv_nsec: 25_000_000 };

/// In a pipeline or a background job the keyboard may be another program's, so the command has to ask for it.
pub fn starting_place() -> Terminal {
    let alone = io::stdin().is_terminal() && io::stdout().is_terminal();
    if alone && real::in_foreground(io::stdin()) { Terminal::Foreground } else { Terminal::Background }
}

/// Carries a running jail's terminal and signals.
pub struct Relay<'a> {
    jail: &'a Jail,
    signals: &'a Signals,
    notices: &'a Notices,
    /// `None` if prompts are not shown here.
    prompt_queue: Option<&'a PromptQueue>,
    /// Watches for a file that is dragged onto the terminal, and for the paste key.
    on_input: &'a dyn Fn(&[u8]),
    /// `None` with no terminal, and after a hang-up.
    link: Option<PtyLink>,
    /// A SIGTSTP was passed on and the command has not stopped yet.
    told_to_stop: bool,
}

struct PtyLink {
    real: RealTerminal,
    pty: OwnedFd,
    wants_keyboard: bool,
    /// What the pty started with in the background: perhaps the modes of the shell's line editor, or a pager's.
    borrowed_modes: Option<LocalModes>,
    /// Read from the keyboard, and not yet taken by the pty.
    typed: Vec<u8>,
    asking: PromptDisplay,
    clipboard: Clipboard,
    /// The advice that the desktop was last shown, since a full-screen program kept it from the terminal.
    notified: Option<&'static str>,
}

impl<'a> Relay<'a> {
    /// `pty` is the master side of the command's terminal, if it has one.
    pub fn new(
        jail: &'a Jail,
        signals: &'a Signals,
        notices: &'a Notices,
        pty: Option<OwnedFd>,
        place: Terminal,
    ) -> Result<Self> {
        let link = pty.map(|pty| -> io::Result<PtyLink> {
            ioctl_fionbio(&pty, true)?;
            Ok(PtyLink {
                real: RealTerminal::open()?,
                borrowed_modes: local_modes(&pty).filter(|_| place == Terminal::Background),
                pty,
                wants_keyboard: place == Terminal::Foreground,
                typed: Vec::new(),
                asking: PromptDisplay::default(),
                clipboard: Clipboard::default(),
                notified: None,
            })
        });
        let link = link.transpose()?;
        // The other end of a pipe must see it close when the command closes it.
        let null = std::fs::File::options().read(true).write(true).open("/dev/null")?;
        rustix::stdio::dup2_stdin(&null)?;
        rustix::stdio::dup2_stdout(&null)?;
        Ok(Self { jail, signals, notices, prompt_queue: None, on_input: &|_| (), link, told_to_stop: false })
    }

    /// Shows the prompts of `desk`, if its settings give the terminal a part in them.
    pub fn with_prompt_queue(mut self, prompt_queue: &'a PromptQueue) -> Self {
        self.prompt_queue = (prompt_queue.settings().terminal || dialog::instruction(prompt_queue).is_some())
            .then_some(prompt_queue);
        self
    }

    /// Shows `on_input` what the keyboard sends, before the jail gets it.
    pub fn with_input_observer(self, on_input: &'a dyn Fn(&[u8])) -> Self {
        Self { on_input, ..self }
    }

    /// Returns the command's status. `proxy` becomes readable if the proxy ends.
    pub fn run(mut self, proxy: impl AsFd) -> Result<u8> {
        let (observer, desk) = (self.on_input, self.prompt_queue);
        let on_input = |input: &[u8]| {
            observer(input);
            // The jail can have the terminal send many things, but not Enter.
            if let Some(prompt_queue) = desk.filter(|_| input.contains(&b'\r')) {
                prompt_queue.note_user();
            }
        };
        loop {
            if let Some(link) = self.link.as_mut().filter(|link| link.wants_keyboard) {
                link.real.take_keyboard();
            }
            let [jail, signals, notices, proxy, prompt_queue, pty, keyboard] = self.wait(&proxy)?;
            if proxy {
                bail!("the proxy ended, so the jail was stopped");
            }
            if signals {
                self.pass_signals();
            }
            if let Some(link) = &mut self.link
                && !link.asking.pauses_relay()
                && (pty || keyboard)
                && link.relay(keyboard, &on_input).is_err()
            {
                self.hang_up();
            }
            self.attend_desk(prompt_queue, keyboard);
            if notices {
                self.notices.clear_wakeup();
            }
            self.print_notices();
            if jail {
                let change = self.jail.change()?;
                if let Some(link) = &mut self.link {
                    link.end_dialog();
                    link.drain();
                }
                match change {
                    Change::Exited(status) => return Ok(status),
                    Change::Stopped(signal) => self.stopped(signal)?,
                }
            }
        }
    }

    fn wait(&self, proxy: impl AsFd) -> io::Result<[bool; 7]> {
        let always = [self.jail.as_fd(), self.signals.as_fd(), self.notices.as_fd(), proxy.as_fd()];
        let mut waiting = Vec::from(always.map(|source| PollFd::from_borrowed_fd(source, PollFlags::IN)));
        // With no desk, a source that is never ready keeps its place.
        waiting.push(match self.prompt_queue {
            Some(prompt_queue) => PollFd::new(prompt_queue, PollFlags::IN),
            None => PollFd::new(self.notices, PollFlags::empty()),
        });
        let mut timeout = None;
        if let Some(link) = &self.link {
            let backlog = if link.typed.is_empty() { PollFlags::empty() } else { PollFlags::OUT };
            let paused = link.asking.pauses_relay();
            waiting.push(PollFd::new(
                &link.pty,
                if paused { PollFlags::empty() } else { PollFlags::IN | backlog },
            ));
            let reading = link.real.has_keyboard() && (paused || link.typed.is_empty());
            waiting.push(PollFd::new(&link.real, if reading { PollFlags::IN } else { PollFlags::empty() }));
            timeout = (link.wants_keyboard && !link.real.has_keyboard()).then_some(&FOREGROUND_CHECK);
            timeout = link.asking.is_busy().then_some(&PROMPT_CHECK).or(timeout);
        }
        retry_on_intr(|| poll(&mut waiting, timeout))?;
        Ok(std::array::from_fn(|index| waiting.get(index).is_some_and(|source| !source.revents().is_empty())))
    }

    fn attend_desk(&mut self, rang: bool, keyboard: bool) {
        let Some(prompt_queue) = self.prompt_queue else { return };
        if rang {
            prompt_queue.clear_wakeup();
        }
        let Some(link) = self.link.as_mut().filter(|link| rang || link.asking.is_busy()) else { return };
        match link.attend(prompt_queue, keyboard) {
            Ok(false) => {}
            Ok(true) => {
                self.told_to_stop = true;
                self.jail.signal(Signal::SIGTSTP, true);
            }
            Err(_) => self.hang_up(),
        }
    }

    fn pass_signals(&mut self) {
        while let Some(signal) = self.signals.pending() {
            match (signal, &mut self.link) {
                (Signal::SIGWINCH, Some(link)) => link.resized(),
                (Signal::SIGCONT, Some(link)) => {
                    link.real.after_pause();
                    link.end_dialog();
                }
                (Signal::SIGCONT, None) => self.jail.signal(signal, true),
                (Signal::SIGHUP | Signal::SIGINT | Signal::SIGQUIT | Signal::SIGTSTP, _) => {
                    self.told_to_stop |= signal == Signal::SIGTSTP;
                    self.jail.signal(signal, true);
                }
                _ => self.jail.signal(signal, false),
            }
        }
    }

    fn hang_up(&mut self) {
        self.link = None;
        self.jail.signal(Signal::SIGHUP, true);
        self.jail.signal(Signal::SIGCONT, true);
    }

    /// The command has stopped, so stop too: the user's shell watches this process, not that one.
    fn stopped(&mut self, signal: Signal) -> io::Result<()> {
        let told = std::mem::take(&mut self.told_to_stop);
        let Some(link) = &mut self.link else {
            if told {
                self.signals.suspend(signal)?;
                self.jail.resume(false);
            }
            return Ok(());
        };
        let asks_for_keyboard = matches!(signal, Signal::SIGTTIN | Signal::SIGTTOU);
        link.wants_keyboard |= asks_for_keyboard;
        if !(asks_for_keyboard && link.real.take_keyboard()) {
            link.real.give_back();
            self.signals.suspend(signal)?;
            link.real.take_up_again();
            link.resized();
        }
        link.replace_borrowed_modes();
        // After `bg` the command must stop again if it reads, as it would with no jail.
        self.jail.resume(link.wants_keyboard && (link.real.take_keyboard() || asks_for_keyboard));
        Ok(())
    }

    fn print_notices(&mut self) {
        if !self.notices.waiting() || self.link.as_ref().is_some_and(|link| link.asking.pauses_relay()) {
            return;
        }
        match self.link.as_mut().filter(|_| io::stderr().is_terminal()) {
            None => self.notices.take().iter().for_each(say),
            Some(link) if link.full_screen() => {
                let bell = self.prompt_queue.and_then(|prompt_queue| prompt_queue.settings().bell.as_ref());
                if let Some((bell, topic)) = bell.zip(self.notices.waiting_topic())
                    && link.real.may_write()
                    && !link.real.mid_sequence()
                    && link.notified.replace(topic) != Some(topic)
                {
                    link.real.alert(&bell.notify(topic));
                }
            }
            Some(link) => self.notices.take().iter().for_each(|line| link.real.say(line)),
        }
    }
}

impl PtyLink {
    /// Moves what is ready in both directions. Fails when the real terminal has gone.
    fn relay(&mut self, keyboard: bool, on_input: &dyn Fn(&[u8])) -> io::Result<()> {
        if keyboard {
            let mut input = Vec::new();
            self.real.read(&mut input)?;
            let before = self.typed.len();
            self.typed.extend(self.asking.for_command(&input));
            on_input(&self.typed[before..]);
        }
        if !self.typed.is_empty() {
            let taken = write(&self.pty, &self.typed).unwrap_or(0);
            self.typed.drain(..taken);
        }
        self.show_output().map(drop)
    }

    fn show_output(&mut self) -> io::Result<usize> {
        let mut output = [0; BUFFER_BYTES];
        match read(&self.pty, &mut output) {
            Ok(count) => {
                self.clipboard.spoil_requests(&mut output[..count]);
                self.real.show(&output[..count]).map(|()| count)
            }
            Err(Errno::AGAIN | Errno::INTR | Errno::IO) => Ok(0),
            Err(cause) => Err(cause.into()),
        }
    }

    /// Shows what the pty holds. That is less than this many reads, unless a process is still writing.
    fn drain(&mut self) {
        const MAX_READS: usize = 256;
        for _ in 0..MAX_READS {
            if !matches!(self.show_output(), Ok(1..)) {
                break;
            }
        }
    }

    /// When the command first gets the keyboard, it finds the modes that it would with no jail.
    fn replace_borrowed_modes(&mut self) {
        if self.wants_keyboard
            && self.real.take_keyboard()
            && self.borrowed_modes.take().is_some_and(|borrowed| local_modes(&self.pty) == Some(borrowed))
            && let Some(settings) = self.real.settings()
        {
            let _ = tcsetattr(&self.pty, OptionalActions::Now, settings);
        }
    }

    fn resized(&mut self) {
        self.real.resized();
        self.asking.resize(&mut self.real);
        self.copy_size();
    }

    fn copy_size(&self) {
        // The kernel tells the pty's foreground group.
        let _ = self.real.size().map(|size| tcsetwinsize(&self.pty, size));
    }

    fn full_screen(&self) -> bool {
        let by_line = local_modes(&self.pty).is_some_and(|modes| modes.contains(LocalModes::ICANON));
        !by_line || self.real.on_alternate_screen()
    }
}

fn local_modes(terminal: impl AsFd) -> Option<LocalModes> {
    tcgetattr(terminal).ok().map(|settings| settings.local_modes)
}
