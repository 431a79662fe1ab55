//! The supervisor: reads the policy, holds the secrets, and wires the jail to the proxy.

mod agents;
mod bwrap;
mod cli;
mod commands;
mod control;
mod learn;
mod limits;
mod mistyped;
mod paste;
mod policy_file;
mod policy_text;
mod ports;
mod proxy_thread;
mod reload;
mod report;
mod run;

use std::io;
use std::process::ExitCode;

use cli::{Cli, Subcommand};
use commands::batch;
use credentials::signing;
use host::{notices, shortage};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

/// It keeps blocks of one size together, so the unused pages of an idle stream's buffers stay untouched.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// egressjail's own failure, as `env` and `timeout` report theirs.
const FAILED: u8 = 125;
/// What a shell reports for a program that SIGPIPE ended. It is not 0, which `check` and `explain` give for "allow".
const CLOSED_PIPE: u8 = 141;

fn main() -> ExitCode {
    host::panics::withhold_messages();
    let mut arguments = std::env::args_os();
    let name = arguments.next().unwrap_or_default();
    if batch::is_executor(name.as_ref()) {
        return exit(batch::execute());
    }
    if bwrap::is_stand_in(name.as_ref()) {
        // The first argument is the script that names this program as its interpreter.
        return exit(bwrap::command(&Vec::from_iter(arguments.skip(1))));
    }
    if let Some(stand_in) = signing::stand_in(name.as_ref()) {
        return exit(stand_in(&Vec::from_iter(arguments)));
    }
    if let Some(program) = paste::Program::named(name.as_ref()) {
        return exit(paste::stand_in(program, &Vec::from_iter(arguments)));
    }
    if let Some(role) = containers::role(name.as_ref()) {
        return exit(role(&Vec::from_iter(arguments)));
    }
    if let Err(cause) = host::detach::launch_if_asked() {
        return exit(Err(cause.into()));
    }
    let cli = match Cli::read() {
        Ok(cli) => cli,
        Err(message) => {
            let _ = message.print();
            return ExitCode::from(if message.use_stderr() { FAILED } else { 0 });
        }
    };
    let status = match cli.subcommand.unwrap_or(Subcommand::Run(Box::new(cli.run))) {
        Subcommand::Run(options) => ExitCode::from(status_of_run(&options)),
        other => exit(commands::carry_out(other)),
    };
    host::helper::end_all();
    status
}

fn exit(status: anyhow::Result<u8>) -> ExitCode {
    ExitCode::from(status_of(status))
}

fn status_of_run(options: &cli::RunOptions) -> u8 {
    let outcome = run::run(options);
    let advice = match &outcome {
        Ok(0) => None,
        Ok(_) => mistyped::closed_descriptor(&options.command),
        Err(error) => mistyped::advice(&options.command, error),
    };
    let status = status_of(outcome);
    if let Some(advice) = advice {
        notices::say(advice);
    }
    status
}

fn status_of(outcome: anyhow::Result<u8>) -> u8 {
    outcome.unwrap_or_else(|error| {
        if is_from_closed_stdout(&error) {
            return CLOSED_PIPE;
        }
        let message = format!("{error:#}");
        notices::say(&message);
        if let Some(advice) = shortage::advice(&message) {
            notices::say(advice);
        }
        match error.downcast_ref() {
            Some(jail::Error::NotFound(_)) => 127,
            Some(jail::Error::NotRunnable(..)) => 126,
            _ => FAILED,
        }
    })
}

/// Whether the reader of our output has left, as `head` does. Other pipes break too, so stdout itself is asked.
fn is_from_closed_stdout(error: &anyhow::Error) -> bool {
    let is_broken_pipe = |cause: &io::Error| cause.kind() == io::ErrorKind::BrokenPipe;
    let mut stdout = [PollFd::from_borrowed_fd(rustix::stdio::stdout(), PollFlags::empty())];
    error.chain().filter_map(|cause| cause.downcast_ref()).any(is_broken_pipe)
        && poll(&mut stdout, Some(&Timespec::default())) == Ok(1)
}
