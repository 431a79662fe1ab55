//! The clock by which the kernel stamps files. It lags behind the usual one, so a file that is written after
//! `SystemTime::now()` can bear an earlier time.

use std::time::{Duration, SystemTime};

use rustix::time::{ClockId, clock_gettime};

/// The longest that it lags.
pub const MAX_LAG: Duration = Duration::from_millis(10);

/// No file that is written from now on bears an earlier time. One that was written within [`MAX_LAG`] may bear a later.
pub fn now() -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::try_from(clock_gettime(ClockId::RealtimeCoarse)).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    #[test]
    fn no_later_file_bears_an_earlier_time() {
        for _ in 0..100 {
            let before = super::now();
            let file = tempfile::tempfile().unwrap();
            assert!(file.metadata().unwrap().modified().unwrap() >= before);
        }
    }
}
