//! Asks whether the jail may see the packages beside the project that a program is about to need.

use std::sync::Arc;

use changes::protect::Obstacle;
use proxy::{Approver, Details, Kind, Prompt};
use view::share::PathSharer;
use view::share::dependencies::{HiddenDependency, would_unlink};

use crate::ShellGate;

/// What to tell a program with these `arguments`, which must do without the packages that are `missing`.
pub fn obstacle_without(missing: &[HiddenDependency], arguments: &[String]) -> Option<Obstacle> {
    let (why, is_fatal) = (missing.first()?.explanation(), would_unlink(arguments));
    let why = if is_fatal {
        format!("not run, since it would drop a package from the project: {why}")
    } else {
        why
    };
    Some(Obstacle { why, is_fatal })
}

/// Returns those that are still missing.
pub(crate) async fn offer(
    gate: &ShellGate,
    sharer: &Arc<PathSharer>,
    hidden: Vec<HiddenDependency>,
) -> Vec<HiddenDependency> {
    let mut missing = Vec::new();
    for dependency in hidden {
        let (sharer, path) = (sharer.clone(), dependency.path.clone());
        let is_shown = gate.prompt_queue.ask(prompt(&dependency)).await.is_ok()
            && matches!(tokio::task::spawn_blocking(move || sharer.share(&path)).await, Ok(Ok(_)));
        missing.extend((!is_shown).then_some(dependency));
    }
    missing
}

fn prompt(HiddenDependency { path, name }: &HiddenDependency) -> Prompt {
    Prompt {
        kind: Kind::Share,
        summary: format!("Show {name} to the jail, read-only? The project depends on it."),
        subject: format!("share {path:?}"),
        details: Details { paths: vec![name.clone()], ..Details::default() },
        implies: Vec::new(),
        shared: true,
        always: path.to_str().map(|_| format!("[files]\nread_only = [{}]\n", toml::Value::from(&**name))),
    }
}
