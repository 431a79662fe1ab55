//! A file or a folder for each subcommand but `run`.

pub mod allow;
pub mod apply;
pub mod approve;
pub mod batch;
pub mod check;
pub mod diff;
pub mod doctor;
pub mod exec;
pub mod explain;
pub mod explain_ssh;
pub mod export;
pub mod import;
pub mod init;
pub mod jail_name;
pub mod jails;
pub mod log;
pub mod manuals;
pub mod policy;
pub mod ps;
pub mod publish;
pub mod quarantine;
pub mod reset;
pub mod serve;
pub mod share;

use anyhow::Result;
use changes::review;
use config::layers;

use crate::cli::Subcommand;

/// Returns the exit status.
pub fn carry_out(subcommand: Subcommand) -> Result<u8> {
    match subcommand {
        Subcommand::Run(options) => crate::run::run(&options),
        Subcommand::Explain(options) => explain::command(&options),
        Subcommand::Check(options) => check::command(&options),
        Subcommand::Policy { action } => policy::command(action),
        Subcommand::Profile { name } => layers::profiles::command(name.as_deref()),
        Subcommand::Doctor(options) => doctor::command(&options),
        Subcommand::Batch(options) => batch::command(options.run),
        Subcommand::Serve(options) => serve::command(&options),
        Subcommand::Hook => Ok(checks::hook::command()),
        Subcommand::Init => init::command(),
        Subcommand::Allow(options) => allow::command(&options),
        Subcommand::Import(options) => import::command(&options),
        Subcommand::Trust => layers::trust::command(),
        Subcommand::Diff(options) => diff::command(options),
        Subcommand::Quarantine { action } => quarantine::command(action),
        Subcommand::Discard(jail) => review::discard(&jail.places()?.into()),
        Subcommand::Apply(options) => apply::command(options),
        Subcommand::Undo { run: Some(run), paths, .. } => changes::runs::undo::command(&run, &paths),
        Subcommand::Undo { jail, run: None, .. } => review::apply::undo::command(&jail.places()?),
        Subcommand::Export(options) => export::command(&options),
        Subcommand::Share(options) => share::command(&options),
        Subcommand::Publish(options) => publish::command(&options),
        Subcommand::Reset(options) => reset::command(&options),
        Subcommand::Jails(options) => jails::command(&options),
        Subcommand::Log(options) => log::command(*options),
        Subcommand::Completions { shell } => manuals::completions(shell),
        Subcommand::ManPages { folder } => manuals::man_pages(&folder),
        Subcommand::Ps { json } => ps::command(json),
        Subcommand::Approve { id, watch } => approve::command(id, watch),
        Subcommand::Exec { command } => exec::command(&command),
    }
}
