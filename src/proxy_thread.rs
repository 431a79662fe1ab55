//! Runs the proxy beside the terminal's relay, so that neither can stall the other.

use std::io::{self, PipeReader};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use anyhow::{Context, Result, anyhow};
use proxy::{Listeners, Proxy};
use tokio::sync::oneshot;

use crate::limits::OwnMemory;

/// Becomes readable if the proxy ends.
pub struct ProxyThread {
    thread: JoinHandle<io::Result<()>>,
    stop: Option<oneshot::Sender<()>>,
    /// The log has it take secrets out of the run's last lines.
    _proxy: Arc<Proxy>,
    ended: PipeReader,
    pub runtime: tokio::runtime::Handle,
}

impl ProxyThread {
    /// Does all that can fail now, before the command starts. It serves once the listeners are sent.
    pub fn start(proxy: Arc<Proxy>) -> io::Result<(Self, oneshot::Sender<Listeners>)> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let ((stop, stopped), (give, listeners)) = (oneshot::channel(), oneshot::channel());
        let ((ended, alive), handle) = (io::pipe()?, runtime.handle().clone());
        let (_proxy, memory) = (proxy.clone(), OwnMemory::new(proxy.policy().limits().memory())?);
        let thread = thread::Builder::new().name("proxy".into()).spawn(move || {
            let _alive = alive;
            let served = runtime.block_on(async {
                let Ok(listeners) = listeners.await else { return Ok(()) };
                tokio::select! {
                    Err(cause) = proxy.serve(listeners) => Err(cause),
                    Err(cause) = memory.exceeded() => Err(cause),
                    _ = stopped => Ok(()),
                }
            });
            // Drops the unfinished requests, which logs them, and waits for no blocked call.
            runtime.shutdown_background();
            served
        })?;
        Ok((Self { thread, stop: Some(stop), _proxy, ended, runtime: handle }, give))
    }

    /// Begins to stop, and does not wait.
    pub fn wind_down(&mut self) {
        self.stop = None;
    }

    pub fn stop(mut self) -> Result<()> {
        self.wind_down();
        self.thread.join().map_err(|_| anyhow!("the proxy crashed"))?.context("the proxy failed")
    }
}

impl AsFd for ProxyThread {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.ended.as_fd()
    }
}
