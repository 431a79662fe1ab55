//! Gives the command pipes of our own where an editor is, or may yet be, at the other end of the caller's.

mod input;
mod output;
mod pipe;

use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, OnceLock, Weak};
use std::thread::Builder;
use std::time::{Duration, Instant};

use host::notices::Wakeup;
use jail::{Signal, Signals};
use rustix::event::PollFlags;
use rustix::io::ioctl_fionbio;
use rustix::stdio::{stderr, stdin, stdout};

use crate::Supervisor;
use crate::conversation::Conversation;
use crate::opening::{self, Peer};
use crate::permission::EditorPrompts;
pub use pipe::Outbox;
use pipe::{Input, wait};

/// As much as a pipe holds.
pub const BUFFER_BYTES: usize = 64 << 10;
/// From the command's start, output that an editor might act on waits this long for stdin to speak.
const EDITOR_WAIT: Duration = Duration::from_secs(3);
/// How long the last output of a command that was told to end waits for a reader that has stalled.
const LAST_OUTPUT_WAIT: Duration = Duration::from_secs(1);
const ENDING: [Signal; 4] = [Signal::SIGHUP, Signal::SIGINT, Signal::SIGQUIT, Signal::SIGTERM];

/// The threads that carry the command's stdin and stdout.
pub struct Bridge {
    shared: Arc<Shared>,
    /// Hangs up when neither thread has anything left to do.
    busy: PipeReader,
}

struct Shared {
    supervisor: Arc<Supervisor>,
    /// Set once stdin has spoken: the conversation with the editor, or `None` for any other peer.
    peer: OnceLock<Option<Arc<Conversation>>>,
    /// Readable once `peer` is set.
    identified: Wakeup,
    /// Readable once the command has ended.
    ended: Wakeup,
    /// Readable once its output has been passed on too, so that nothing waits for stdin to speak.
    finished: Wakeup,
    started: Instant,
}

impl Bridge {
    /// Returns the streams that the command must get in place of the caller's, from stdin on. There are none, and no
    /// bridge, if the caller is no editor.
    pub fn open(supervisor: impl FnOnce() -> Supervisor) -> io::Result<(Option<Self>, Vec<OwnedFd>)> {
        if !pipe::is_byte_stream(stdin()) || !pipe::is_byte_stream(stdout()) {
            return Ok((None, Vec::new()));
        }
        let (input, mut buffer) = (Input::new(stdin())?, vec![0; BUFFER_BYTES]);
        // A stream that cannot be read, such as the wrong end of a pipe, carries no editor.
        let known = match input.peek(&mut buffer) {
            Ok(Some(0)) | Err(_) => Some(Peer::Other),
            Ok(count) => opening::classify(&buffer[..count.unwrap_or(0)]),
        };
        if known == Some(Peer::Other) {
            return Ok((None, Vec::new()));
        }

        let ((command_in, to_command), (from_command, command_out)) = (io::pipe()?, io::pipe()?);
        // The jail can open its pipes again from the other end, and must not make a thread wait for ever by that.
        ioctl_fionbio(&to_command, true)?;
        ioctl_fionbio(&from_command, true)?;
        let mut streams = vec![command_in.into(), command_out.try_clone()?.into()];
        if pipe::is_same(stdout(), stderr()) {
            streams.push(command_out.into());
        }

        let shared = Arc::new(Shared {
            supervisor: Arc::new(supervisor()),
            peer: OnceLock::new(),
            identified: Wakeup::new()?,
            ended: Wakeup::new()?,
            finished: Wakeup::new()?,
            started: Instant::now(),
        });
        let (busy, token) = io::pipe()?;
        let reader = Arc::new(stdout().try_clone_to_owned()?);
        let (state, held, weak_reader) = (shared.clone(), token.try_clone()?, Arc::downgrade(&reader));
        let carry_input = move || state.carry_input(input, to_command, &weak_reader, held);
        let state = shared.clone();
        let carry_output = move || {
            let _ = output::relay(from_command, &reader, &state);
            drop(reader);
            if let Some(conversation) = state.conversation() {
                conversation.to_editor.close();
            }
            let _ = wait([(state.ended.as_fd(), PollFlags::IN)], None);
            state.finished.ring();
            drop(token);
        };
        Builder::new().spawn(carry_input)?;
        Builder::new().spawn(carry_output)?;
        Ok((Some(Self { shared, busy }), streams))
    }

    /// Passes on the last output of a command that has ended with `status`, unless a signal says not to wait.
    pub fn finish(self, status: u8, signals: &Signals) {
        self.shared.ended.ring();
        let was_told_to_end = ENDING.iter().any(|signal| 128 + *signal as u8 == status);
        let sources = [(self.busy.as_fd(), PollFlags::IN), (signals.as_fd(), PollFlags::IN)];
        while let Ok([false, true]) = wait(sources, was_told_to_end.then_some(LAST_OUTPUT_WAIT)) {
            if signals.pending().is_none_or(|signal| ENDING.contains(&signal)) {
                break;
            }
        }
    }
}

impl Shared {
    fn carry_input(
        &self,
        mut input: Input,
        to_command: PipeWriter,
        reader: &Weak<OwnedFd>,
        busy: PipeWriter,
    ) -> io::Result<()> {
        let ends = [self.ended.as_fd(), self.finished.as_fd()];
        let Some(peer) = input::identify(&mut input, to_command.as_fd(), ends)? else {
            return Ok(());
        };
        // A command that has closed its stdout has nothing more to say to an editor.
        let reader = match peer {
            Peer::Editor => reader.upgrade().ok_or(io::ErrorKind::BrokenPipe)?.try_clone()?,
            Peer::Other => {
                self.settle(None);
                return input::copy(input, to_command, self.ended.as_fd());
            }
        };
        // An editor's input is for this command alone, so the run need not wait to leave the rest.
        drop(busy);
        let conversation = Arc::new(Conversation {
            supervisor: self.supervisor.clone(),
            filter: Default::default(),
            to_editor: Outbox::new(reader)?,
            to_agent: Outbox::new(to_command.into())?,
            question: Default::default(),
            servers: Default::default(),
        });
        if let Some(prompt_queue) = &self.supervisor.prompt_queue {
            prompt_queue.ask_in_editor(Box::new(EditorPrompts(conversation.clone())));
        }
        self.settle(Some(conversation.clone()));
        conversation.relay_editor(input);
        Ok(())
    }

    fn settle(&self, conversation: Option<Arc<Conversation>>) {
        self.peer.get_or_init(|| conversation);
        self.identified.ring();
    }

    fn conversation(&self) -> Option<&Conversation> {
        self.peer.get()?.as_deref()
    }

    /// Whether stdin has spoken, within what is left of [`EDITOR_WAIT`].
    fn await_peer(&self) -> io::Result<bool> {
        let left = EDITOR_WAIT.saturating_sub(self.started.elapsed());
        Ok(wait([(self.identified.as_fd(), PollFlags::IN)], Some(left))? == [true])
    }
}
