//! `egressjail serve`: the proxy and the policy with no jail.

mod admin;
mod client;
mod client_set;
mod identity;
mod metrics;
pub mod setup;
mod variables;

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use proxy::explicit::ExplicitListener;
use rustix::process::{DumpableBehavior, set_dumpable_behavior};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

use crate::cli::PolicyOptions;
use client_set::ClientSet;
use host::notices::say;
use setup::Setup;

/// How often waiting notices are printed, and the end of a drain is looked for.
const TICK: Duration = Duration::from_millis(50);

#[derive(clap::Args, Clone)]
pub struct Options {
    /// Print something for a client, and serve nothing
    #[arg(value_name = "PRINT")]
    print: Option<Print>,
    /// Whose variables to print [default: the only client's]
    client: Option<String>,
    /// Read clients, their tokens and the CA from FILE [default: one client, kept in the state folder]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Where to serve the proxy: PORT or ADDRESS:PORT [default: 127.0.0.1:3128]
    #[arg(long, value_name = "ADDRESS", value_parser = address)]
    listen: Option<SocketAddr>,
    /// Where to serve /healthz, /readyz and /metrics [default: nowhere]
    #[arg(long, value_name = "ADDRESS", value_parser = address)]
    admin: Option<SocketAddr>,
    /// How long open connections may go on after SIGTERM
    #[arg(long, value_name = "SECONDS", default_value_t = 25)]
    drain: u32,
    /// Append the decisions to FILE, as JSON Lines; - is stdout
    #[arg(long, value_name = "FILE")]
    log: Option<PathBuf>,
    #[command(flatten)]
    variables: variables::Options,
    #[command(flatten)]
    policy: PolicyOptions,
}

#[derive(clap::ValueEnum, Clone, Copy, PartialEq)]
enum Print {
    /// A client's proxy variables, CA settings and placeholders
    Env,
    /// The certificates that clients must trust
    Ca,
}

fn address(text: &str) -> Result<SocketAddr, String> {
    let on_loopback = |port| SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), port);
    let port = text.trim().strip_prefix("localhost:").unwrap_or(text.trim());
    (port.parse().map(on_loopback).or_else(|_| port.parse()))
        .map_err(|_| "write a port, or an address and a port such as 0.0.0.0:3128".into())
}

pub fn command(options: &Options) -> Result<u8> {
    let PolicyOptions { rw, ro, hide, publish, host_port, socket, ask_via, .. } = &options.policy;
    let names = ["rw", "ro", "hide", "publish", "host-port", "socket", "ask-via"];
    for (name, values) in names.into_iter().zip([rw, ro, hide, publish, host_port, socket, ask_via]) {
        ensure!(values.is_empty(), "--{name} needs a jail, and `serve` has none; leave it out");
    }
    ensure!(!options.policy.containers, "--containers needs a jail, and `serve` has none; leave it out");
    ensure!(
        options.print == Some(Print::Env) || options.client.is_none() && options.variables.is_unused(),
        "CLIENT, --address, --ca-file and --format belong to `egressjail serve env`"
    );
    set_dumpable_behavior(DumpableBehavior::NotDumpable).context("cannot shield the secrets in memory")?;
    let setup = Setup::read(options)?;
    match options.print {
        Some(Print::Env) => variables::print(&setup, options.client.as_deref(), &options.variables)?,
        Some(Print::Ca) => variables::print_bundle(&setup)?,
        None => {
            let client_set = ClientSet::start(options, &setup)?;
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            let served =
                runtime.block_on(serve(&client_set, &setup, Duration::from_secs(options.drain.into())));
            // Drops the unfinished requests, which logs them, and waits for no blocked call.
            runtime.shutdown_background();
            let recorded = client_set.record.finish();
            client_set.notices.take().iter().for_each(say);
            served.and(recorded)?;
        }
    }
    Ok(0)
}

async fn serve(client_set: &Arc<ClientSet>, setup: &Setup, drain: Duration) -> Result<()> {
    let (mut hang_up, mut terminate, mut interrupt) =
        (signal(SignalKind::hangup())?, signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut told_to_stop = async || {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    };
    let front = Arc::new(ExplicitListener::new(client_set.clone())?);
    let listener = bind(setup.listen, "--listen").await?;
    if let Some(address) = setup.admin {
        let listener = bind(address, "--admin").await?;
        say(format_args!("health and metrics on {}", listener.local_addr()?));
        tokio::spawn(admin::serve(listener, client_set.clone(), front.clone()));
    }
    say(format_args!(
        "serving on {}; `egressjail serve env` prints a client's settings",
        listener.local_addr()?
    ));

    let reloading = async {
        while hang_up.recv().await.is_some() {
            let client_set = client_set.clone();
            // Traffic must not wait for the disk. A reload that panics has changed nothing.
            let _ = tokio::task::spawn_blocking(move || client_set.reload()).await;
        }
    };
    let telling = async {
        loop {
            client_set.notices.take().iter().for_each(say);
            tokio::time::sleep(TICK).await;
        }
    };
    let (fail, log_failed) = tokio::sync::oneshot::channel();
    client_set.record.on_failure(move || fail.send(()).unwrap_or(()));
    tokio::select! {
        // Nothing is drained, since it could not be recorded. `Record::finish` gives the error.
        Ok(()) = log_failed => return Ok(()),
        () = front.accept(listener) => {}
        () = reloading => {}
        () = telling => {}
        () = told_to_stop() => {}
    }

    client_set.is_stopping.store(true, Ordering::Relaxed);
    client_set.retire();
    let drained = async {
        while front.open_connections() > 0 {
            tokio::time::sleep(TICK).await;
        }
    };
    tokio::select! {
        _ = tokio::time::timeout(drain, drained) => {}
        () = told_to_stop() => {}
    }
    say(format_args!("stopped; connections cut: {}", front.open_connections()));
    Ok(())
}

async fn bind(address: SocketAddr, option: &str) -> Result<TcpListener> {
    let bound = TcpListener::bind(address).await;
    bound.with_context(|| format!("cannot listen on {address} (choose another with {option})"))
}
