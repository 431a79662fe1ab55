//! Does a piece of work on another thread, while the caller goes on with what does not need it.

use std::sync::{Arc, LazyLock};
use std::thread::{self, JoinHandle};

type Work<T> = Box<dyn FnOnce() -> T + Send>;

/// Work that has been started. It is done by the time that this is dropped, and by the caller if no thread can be had.
pub struct Background<T> {
    result: Arc<LazyLock<T, Work<T>>>,
    thread: Option<JoinHandle<()>>,
}

impl<T: Send + Sync + 'static> Background<T> {
    /// Starts `work`.
    pub fn start(work: impl FnOnce() -> T + Send + 'static) -> Self {
        let result = Arc::new(LazyLock::new(Box::new(work) as Work<T>));
        let shared = result.clone();
        let thread = thread::Builder::new().spawn(move || _ = LazyLock::force(&shared)).ok();
        Self { result, thread }
    }

    /// Waits for the result.
    pub fn get(&self) -> &T {
        &self.result
    }
}

impl<T> Drop for Background<T> {
    fn drop(&mut self) {
        match self.thread.take() {
            Some(thread) => _ = thread.join(),
            None => _ = LazyLock::force(&self.result),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_work_is_done_once_whether_or_not_it_is_asked_for() {
        let (send, received) = std::sync::mpsc::channel();
        let other = send.clone();
        assert!(Background::start(move || send.send("asked")).get().is_ok());
        drop(Background::start(move || other.send("dropped")));
        assert_eq!(Vec::from_iter(received.try_iter()), ["asked", "dropped"]);
    }
}
