//! Tells the user how to open a server that has come up in the jail.
//!
//! The kernel does not report a new listener. So the jail is looked at for a short while after a program starts, and never
//! while it is idle.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::{Ports, is_ephemeral};

/// A server is mentioned once two looks in a row have seen it, which a test's is not.
const SERVER_LOOK_PAUSE: Duration = Duration::from_secs(1);
/// After the last program has started. A dev server may compile before it listens.
const SERVER_LOOKS: usize = 30;
/// In one run. By then the user knows the command.
const MAX_SERVER_NOTICES: usize = 3;
/// More that come up together are counted, and not named.
const MAX_NAMED_SERVERS: usize = 4;
/// The topic of the notice.
pub(super) const HOW_TO_PUBLISH: &str =
    "A server is up in the jail. To open it in your browser, run: egressjail publish";

impl Ports {
    pub(super) async fn mention_servers(self: Arc<Self>) {
        let (mut seen, mut mentioned, mut notices) = (BTreeSet::new(), BTreeSet::new(), 0);
        loop {
            for _ in 0..SERVER_LOOKS {
                tokio::time::sleep(SERVER_LOOK_PAUSE).await;
                let before = std::mem::replace(&mut seen, self.servers());
                let lasting = seen.intersection(&before).filter(|port| self.is_worth_mentioning(**port));
                let new = Vec::from_iter(lasting.filter(|port| mentioned.insert(**port)).map(u16::to_string));
                let (ports, command) = match new.len() {
                    0 => continue,
                    1 => (format!("port {}", new[0]), new.join(" ")),
                    2..=MAX_NAMED_SERVERS => (format!("ports {}", new.join(", ")), new.join(" ")),
                    count => (format!("{count} ports, which `egressjail ps` lists"), "PORT".into()),
                };
                self.log.notices.advise(HOW_TO_PUBLISH, format!(
                    "the jail listens on {ports}; for your browser, run `egressjail publish {command}` in another terminal"
                ));
                notices += 1;
                if notices == MAX_SERVER_NOTICES {
                    return;
                }
            }
            self.program_started.notified().await;
        }
    }

    fn is_worth_mentioning(&self, port: u16) -> bool {
        !is_ephemeral(port)
            && !self.published.lock().contains_key(&port)
            && self.proxy.policy().decide_publish(port).is_ok()
    }
}
