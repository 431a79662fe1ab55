//! Further threads for connections. One thread is quickest for a few, so the others start only when there are many.

use std::io;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle};

use tokio::net::TcpStream;
use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;

use crate::limits::{CONNECTIONS_ON_ONE_THREAD, MAX_THREADS};

#[derive(Default)]
pub struct Workers {
    others: OnceLock<Vec<Worker>>,
    /// Connections on the accepting thread, and then on each other.
    open: [Arc<AtomicUsize>; MAX_THREADS],
}

struct Worker {
    runtime: Handle,
    stop: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl Workers {
    /// Serves `client`, to its end, on the thread that has the fewest connections.
    pub fn spawn<F>(&self, client: TcpStream, serve: impl FnOnce(TcpStream) -> F + Send + 'static)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let count = |at: &usize| self.open[*at].load(Ordering::Relaxed);
        let others =
            if count(&0) < CONNECTIONS_ON_ONE_THREAD { &[][..] } else { self.others.get_or_init(start) };
        let chosen = (0..=others.len()).min_by_key(count).unwrap_or(0);
        let open = self.open[chosen].clone();
        open.fetch_add(1, Ordering::Relaxed);
        // A socket belongs to the runtime that polls it.
        let (runtime, client) = match chosen {
            0 => (Handle::current(), Ok(client)),
            _ => (others[chosen - 1].runtime.clone(), Err(client.into_std())),
        };
        runtime.spawn(async move {
            if let Ok(client) = client.or_else(|moved| moved.and_then(TcpStream::from_std)) {
                serve(client).await;
            }
            open.fetch_sub(1, Ordering::Relaxed);
        });
    }
}

/// As many as can be had.
fn start() -> Vec<Worker> {
    let threads = thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS);
    (1..threads).map_while(|_| Worker::start().ok()).collect()
}

impl Worker {
    fn start() -> io::Result<Self> {
        let (runtime, (stop, stopped)) =
            (Builder::new_current_thread().enable_all().build()?, oneshot::channel());
        let handle = runtime.handle().clone();
        let thread = thread::Builder::new().name("proxy".into()).spawn(move || {
            let _ = runtime.block_on(stopped);
            runtime.shutdown_background();
        })?;
        Ok(Self { runtime: handle, stop: Some((stop, thread)) })
    }
}

/// Waits until the unfinished requests have been dropped, which logs them.
impl Drop for Worker {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.stop.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}
