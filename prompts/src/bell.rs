//! Calls the user to a prompt, with the terminal's bell and its desktop notification.
//!
//! The notification's text is fixed. Nothing that the jail chose is part of a control sequence, or shows on a locked
//! screen.

use std::env;
use std::fs::File;
use std::io::{IsTerminal, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use host::helper::{self, Helpers, Stream};
use host::places::Places;
use policy::Policy;
use rustix::fs::OFlags;

const TITLE: &str = "egressjail";
const PROMPT_WAITS: &str = "A prompt is waiting for your answer";
/// A tmux that takes longer to list its clients passes on only the bell.
const TMUX_WAIT: Duration = Duration::from_secs(2);
/// The terminals that read OSC 777, by a part of their name in lower case.
const READ_777: [&str; 6] = ["foot", "rxvt", "ghostty", "wezterm", "vte", "konsole"];

/// Rings the terminal that egressjail was started on.
#[derive(Clone)]
pub struct Bell {
    places: Arc<Places>,
    policy: Arc<Policy>,
}

impl Bell {
    /// `policy` says what a jail can write, so that the tmux which is run is the user's own.
    pub fn new(places: &Arc<Places>, policy: &Arc<Policy>) -> Self {
        Self { places: places.clone(), policy: policy.clone() }
    }

    /// Returns what the caller must write to the terminal.
    #[must_use]
    pub fn ring(&self) -> String {
        format!("\x07{}", self.notify(PROMPT_WAITS))
    }

    /// The same for the notification alone, with this `body`.
    #[must_use]
    pub fn notify(&self, body: &'static str) -> String {
        let term = variable("TERM").unwrap_or_default();
        let notification = notification(&terminal_names(), body);
        if let Some(pane) = variable("TMUX_PANE").filter(|_| variable("TMUX").is_some()) {
            let bell = self.clone();
            // Without the thread, the bell still rings.
            let _ = std::thread::Builder::new().spawn(move || bell.notify_tmux_clients(&pane, body));
        }
        if variable("TMUX").is_some() || term.starts_with("tmux") {
            format!("\x1bPtmux;{}\x1b\\", notification.replace('\x1b', "\x1b\x1b"))
        } else if variable("STY").is_some() {
            format!("\x1bP{notification}\x1b\\")
        } else if matches!(&*term, "" | "dumb" | "linux") {
            String::new()
        } else {
            notification
        }
    }

    /// By default tmux passes no sequence on, and with `allow-passthrough on` only those of a visible pane. To turn
    /// that on would serve the jail too, so the terminals that it leaves out are written to directly.
    fn notify_tmux_clients(&self, pane: &str, body: &str) -> Option<()> {
        let helpers = Helpers::new(&self.places, &self.policy);
        let tmux = helpers.find("tmux")?;
        let ask = |subcommand: &str, format: &str| {
            let mut command = helpers.command(&tmux);
            command.args(subcommand.split(' ')).args(["-t", pane, "-F", format]);
            helper::output(command, Stream::Stdout, TMUX_WAIT).ok()
        };
        let is_visible = "#{&&:#{window_active},#{||:#{pane_active},#{==:#{window_zoomed_flag},0}}}";
        let state = ask("display-message -p", &format!("#{{allow-passthrough}} {is_visible}"))?;
        // Before 3.3 there is no such option, and a visible pane always passes.
        if matches!(state.trim_end().split_once(' ')?, ("all", _) | ("on" | "1" | "", "1")) {
            return None;
        }
        for client in ask("list-clients", "#{client_tty} #{client_termname} #{client_termtype}")?.lines() {
            let Some((device, names)) = client.split_once(' ') else { continue };
            let opened = host::store::open_no_follow(Path::new(device), OFlags::WRONLY);
            if let Some(mut terminal) = opened.ok().filter(File::is_terminal) {
                // A terminal that takes no more is not being watched.
                let _ = terminal
                    .write_all(notification(&format!("{names} {}", terminal_names()), body).as_bytes());
            }
        }
        Some(())
    }
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

/// All that the environment says of the terminal. Some terminals only set a variable of their own.
fn terminal_names() -> String {
    let values = ["TERM", "TERM_PROGRAM", "LC_TERMINAL"].into_iter().filter_map(variable);
    let own = ["KITTY_WINDOW_ID", "VTE_VERSION", "KONSOLE_VERSION"];
    let own = own.into_iter().filter(|name| variable(name).is_some()).map(String::from);
    Vec::from_iter(values.chain(own)).join(" ")
}

/// One sequence only, since a terminal that reads two would notify twice.
fn notification(terminal_names: &str, body: &str) -> String {
    let names = terminal_names.to_lowercase();
    if names.contains("kitty") {
        format!("\x1b]99;;{TITLE}: {body}\x07")
    } else if READ_777.iter().any(|name| names.contains(name)) {
        format!("\x1b]777;notify;{TITLE};{body}\x07")
    } else {
        format!("\x1b]9;{TITLE}: {body}\x07")
    }
}
