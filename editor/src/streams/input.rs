//! From the caller's stdin to the command's.

use std::io::{self, PipeWriter, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use nix::fcntl::{FcntlArg, fcntl};
use rustix::event::PollFlags;
use rustix::io::ioctl_fionread;

use super::pipe::{Input, wait, write_all};
use super::{BUFFER_BYTES, EDITOR_WAIT};
use crate::opening::{self, Peer};

/// Up to here, input is taken from the caller only once the command has read it, and what it does not read is left for
/// the next program. That costs a wake-up for each page, so a command that reads on gets whole buffers.
const UNBUFFERED_INPUT_BYTES: usize = 1 << 20;
/// The smallest that a pipe can be.
const PAGE_BYTES: usize = 4096;
/// Input that is looked into and left stays readable, so there is no event for the rest of a message.
const PEEK_PAUSE: Duration = Duration::from_millis(5);

/// Waits until stdin shows who writes it. `None` if the command takes no more input, or the run has `finished` first.
pub fn identify(
    input: &mut Input,
    to_command: BorrowedFd,
    [ended, finished]: [BorrowedFd; 2],
) -> io::Result<Option<Peer>> {
    let (mut buffer, mut first_seen) = (vec![0; BUFFER_BYTES], None);
    loop {
        if let [false, true] = wait([(input.as_fd(), PollFlags::IN), (finished, PollFlags::IN)], None)? {
            return Ok(None);
        }
        let [is_closed] = wait([(input.as_fd(), PollFlags::RDHUP)], Some(Duration::ZERO))?;
        let Some(count) = input.peek(&mut buffer)? else { continue };
        if let Some(peer) = opening::classify(&buffer[..count]) {
            return Ok(Some(peer));
        }
        // Blank lines tell nothing, and the command may be waiting for one.
        if count > 0 && !is_closed && buffer[..count].trim_ascii().is_empty() {
            if lend(input, to_command, &mut buffer[..count.min(PAGE_BYTES)], ended)? {
                continue;
            }
            return Ok(None);
        }
        let has_stalled = first_seen.get_or_insert_with(Instant::now).elapsed() > EDITOR_WAIT;
        if is_closed || has_stalled && !opening::is_json_rpc(&buffer[..count]) {
            return Ok(Some(Peer::Other));
        }
        if wait([(finished, PollFlags::IN)], Some(PEEK_PAUSE))? == [true] {
            return Ok(None);
        }
    }
}

/// Gives the command the `peeked` start of the input, and takes from the caller what it reads of that. Returns whether
/// it may read more.
fn lend(input: &mut Input, sink: BorrowedFd, peeked: &mut [u8], ended: BorrowedFd) -> io::Result<bool> {
    // A pipe of one page is writable only when it is empty, which tells that the command has read all of it.
    fcntl(sink, FcntlArg::F_SETPIPE_SZ(PAGE_BYTES as i32))?;
    write_all(sink, peeked)?;
    let [_, has_ended] = wait([(sink, PollFlags::OUT), (ended, PollFlags::IN)], None)?;
    let is_over = has_ended || wait([(sink, PollFlags::empty())], Some(Duration::ZERO))? == [true];
    let unread = if is_over { ioctl_fionread(sink)? as usize } else { 0 };
    // Another reader of the caller's pipe may have taken some, and those must not be waited for.
    let taken = peeked.len().saturating_sub(unread).min(ioctl_fionread(&*input)? as usize);
    input.read_exact(&mut peeked[..taken]).map(|()| !is_over)
}

/// Copies until the input ends, or the command closes it or has `ended`.
pub fn copy(mut input: Input, to_command: PipeWriter, ended: BorrowedFd) -> io::Result<()> {
    let (sink, mut buffer) = (to_command.as_fd(), vec![0; BUFFER_BYTES]);
    let has_input = |input: &Input| {
        let sources = [(input.as_fd(), PollFlags::IN), (sink, PollFlags::empty()), (ended, PollFlags::IN)];
        wait(sources, None).map(|ready| ready == [true, false, false])
    };
    let has_room = || wait([(sink, PollFlags::OUT), (ended, PollFlags::IN)], None);

    let mut copied = 0;
    while copied < UNBUFFERED_INPUT_BYTES && has_input(&input)? {
        let count = match input.peek(&mut buffer[..PAGE_BYTES])? {
            Some(0) => return Ok(()),
            Some(count) => count,
            None => continue,
        };
        if !lend(&mut input, sink, &mut buffer[..count], ended)? {
            return Ok(());
        }
        copied += count;
    }

    // A user who is over their quota of pipe buffers keeps the small one.
    let _ = fcntl(sink, FcntlArg::F_SETPIPE_SZ(BUFFER_BYTES as i32));
    while has_input(&input)? {
        let count = input.read(&mut buffer)?;
        let mut rest = &buffer[..count];
        if rest.is_empty() {
            break;
        }
        while !rest.is_empty() && has_room()? == [true, false] {
            rest = &rest[rustix::io::write(sink, rest)?..];
        }
    }
    Ok(())
}
