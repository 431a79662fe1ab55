//! Chains a run's lines, and writes them to its folder and to `--log`'s file.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::Serialize;

use crate::chain;
use crate::chain::{Chain, HEAD, Hash, Head, LINE_START, ORIGIN, Tip, VERSION};
use crate::prune::{RUN_OVERHEAD_BYTES, SizeLimit};
use host::store;

/// More than this is written without waiting for the timer.
const BATCH_BYTES: usize = 64 << 10;
/// What is kept for another try while a disk is full. Past it, that copy of the record ends.
const MAX_WAITING_BYTES: usize = 8 << 20;
/// The head is padded to this, so that one write in place replaces it.
const HEAD_BYTES: usize = 512;

pub struct Writer {
    folder: PathBuf,
    bound: SizeLimit,
    /// The fields that every line has alike.
    common: String,
    clock: Clock,
    line: Vec<u8>,
    count: u64,
    chain_writers: [ChainWriter; 3],
    head: Option<File>,
    copy: Option<(File, Vec<u8>)>,
    /// The bytes that wait in `chain_writers`.
    waiting: usize,
    /// The folder failed for too long, and is written no more.
    is_abandoned: bool,
    /// Bytes that pruning has not been told of.
    pub grown: u64,
}

struct ChainWriter {
    hash: Hash,
    /// The segment that takes the next line, and its size with what waits.
    segment: u64,
    size: u64,
    /// By segment.
    waiting: VecDeque<(u64, Vec<u8>)>,
    open: Option<(u64, File)>,
}

#[derive(Default)]
struct Clock {
    second: u64,
    /// Up to the fraction.
    text: String,
}

impl Clock {
    fn write(&mut self, time: SystemTime, line: &mut Vec<u8>) {
        let now = time.duration_since(UNIX_EPOCH).unwrap_or_default();
        if now.as_secs() != self.second || self.text.is_empty() {
            self.second = now.as_secs();
            let time = humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_secs(self.second));
            self.text = time.to_string().replace('Z', ".");
        }
        line.extend_from_slice(self.text.as_bytes());
        line.extend([100, 10, 1].map(|unit| b'0' + (now.subsec_millis() / unit % 10) as u8));
        line.push(b'Z');
    }
}

impl Writer {
    /// Touches no file.
    pub fn new(folder: PathBuf, bound: SizeLimit, run: &str, project: &Path, copy: Option<File>) -> Self {
        let chain_writer =
            |_| ChainWriter { hash: ORIGIN, segment: 0, size: 0, waiting: VecDeque::new(), open: None };
        let project = serde_json::Value::from(project.to_string_lossy());
        Self {
            folder,
            bound,
            common: format!(r#""run":"{run}","project":{project}"#),
            clock: Clock::default(),
            line: Vec::new(),
            count: 0,
            chain_writers: Chain::ALL.map(chain_writer),
            head: None,
            copy: copy.map(|file| (file, Vec::new())),
            waiting: 0,
            is_abandoned: false,
            grown: 0,
        }
    }

    /// `fields` must be an object with at least one member. Returns the line's length.
    pub fn add(
        &mut self,
        chain: Chain,
        time: SystemTime,
        client: Option<&str>,
        fields: &impl Serialize,
    ) -> io::Result<usize> {
        let line = &mut self.line;
        line.clear();
        write!(line, r#"{LINE_START}{VERSION},"time":""#)?;
        self.clock.write(time, line);
        write!(line, r#"",{},"seq":{},"chain":"{}""#, self.common, self.count + 1, chain.name())?;
        if let Some(client) = client {
            line.extend_from_slice(br#","client":"#);
            serde_json::to_writer(&mut *line, client)?;
        }
        let brace = line.len();
        serde_json::to_writer(&mut *line, fields)?;
        line[brace] = b',';
        line.pop();
        let chain_writer = &mut self.chain_writers[chain as usize];
        chain::seal(line, &mut chain_writer.hash);
        self.count += 1;
        if let Some((_, waiting)) = &mut self.copy {
            waiting.extend_from_slice(line);
        }
        if !self.is_abandoned {
            if chain_writer.segment == 0 || chain_writer.size >= self.bound.segment() {
                (chain_writer.segment, chain_writer.size) = (chain_writer.segment + 1, 0);
            }
            match chain_writer.waiting.back_mut() {
                Some((segment, waiting)) if *segment == chain_writer.segment => {
                    waiting.extend_from_slice(line)
                }
                _ => chain_writer.waiting.push_back((chain_writer.segment, line.clone())),
            }
            chain_writer.size += line.len() as u64;
            self.waiting += line.len();
        }
        Ok(line.len())
    }

    pub fn has_batch(&self) -> bool {
        self.waiting >= BATCH_BYTES
    }

    /// Makes the run's folder, unless that has been done.
    pub fn open(&mut self) -> io::Result<()> {
        if self.head.is_none() {
            store::create_folders(&self.folder)?;
            let path = self.folder.join(HEAD);
            let head = File::options().write(true).create(true).truncate(false).mode(0o600).open(path)?;
            head.lock()?;
            write_head(&head, false, [(0, &ORIGIN); 3])?;
            self.head = Some(head);
            self.grown += RUN_OVERHEAD_BYTES;
        }
        Ok(())
    }

    /// Writes what waits. What cannot be written is kept for the next call.
    pub fn flush(&mut self) -> io::Result<()> {
        let copied = self.copy.as_mut().map_or(Ok(()), |(file, waiting)| drain(file, waiting));
        self.copy.take_if(|(_, waiting)| waiting.len() > MAX_WAITING_BYTES);
        let stored = self.store();
        if self.waiting > MAX_WAITING_BYTES {
            (self.is_abandoned, self.waiting) = (true, 0);
            self.chain_writers.iter_mut().for_each(|chain_writer| chain_writer.waiting.clear());
        }
        stored.map_err(|cause| self.failure(cause))?;
        copied.map_err(|cause| io::Error::other(format!("--log: {cause}")))
    }

    /// Flushes, and notes in the head how far the chains reach.
    pub fn settle(&mut self, ended: bool) -> io::Result<()> {
        let flushed = self.flush();
        if let Some(head) = self.head.as_ref().filter(|_| self.waiting == 0 && !self.is_abandoned) {
            let tips =
                self.chain_writers.each_ref().map(|chain_writer| (chain_writer.segment, &chain_writer.hash));
            write_head(head, ended, tips).map_err(|cause| self.failure(cause))?;
        }
        flushed
    }

    pub fn failure(&self, cause: io::Error) -> io::Error {
        io::Error::other(format!("{:?}: {cause}", self.folder.parent().unwrap_or(&self.folder)))
    }

    fn store(&mut self) -> io::Result<()> {
        if self.waiting == 0 {
            return Ok(());
        }
        self.open()?;
        for (chain, chain_writer) in Chain::ALL.into_iter().zip(&mut self.chain_writers) {
            while let Some((segment, bytes)) = chain_writer.waiting.front_mut() {
                let file = match &mut chain_writer.open {
                    Some((open, file)) if open == segment => file,
                    other => {
                        let path = chain.segment(&self.folder, *segment);
                        let file = File::options().append(true).create_new(true).mode(0o600).open(path)?;
                        &mut other.insert((*segment, file)).1
                    }
                };
                let (before, drained) = (bytes.len(), drain(file, bytes));
                self.waiting -= before - bytes.len();
                self.grown += (before - bytes.len()) as u64;
                drained?;
                // The last buffer is kept for its room.
                if *segment == chain_writer.segment {
                    break;
                }
                chain_writer.waiting.pop_front();
            }
        }
        Ok(())
    }
}

/// Leaves in `bytes` what was not written.
fn drain(file: &mut File, bytes: &mut Vec<u8>) -> io::Result<()> {
    while !bytes.is_empty() {
        match file.write(bytes) {
            Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
            Ok(count) => drop(bytes.drain(..count)),
            Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
            Err(cause) => return Err(cause),
        }
    }
    Ok(())
}

fn write_head(file: &File, ended: bool, tips: [(u64, &Hash); 3]) -> io::Result<()> {
    let chains = tips.map(|(segment, hash)| Tip { segment, hash: String::from_utf8_lossy(hash).into() });
    let text = serde_json::to_string(&Head { version: VERSION, ended, chains })?;
    file.write_all_at(format!("{text:HEAD_BYTES$}\n").as_bytes(), 0)
}
