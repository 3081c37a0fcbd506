//! Measures the time and memory that policies take, since the controller itself reads no clock.

use std::cell::Cell;
use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};
use unstrand_controller::policy::ResourceProbe;

/// Reading a thread's CPU time takes a system call, so it is read again only after this much real time.
const READ_INTERVAL: Duration = Duration::from_millis(5);

thread_local! {
    static LAST_READ: Cell<Option<(Instant, Duration)>> = const { Cell::new(None) };
}

pub fn watch_policies() {
    ResourceProbe { cpu_time, bytes: crate::allocator::thread_bytes }.install();
}

/// CPU time, so that a busy machine does not make a policy look slow.
fn cpu_time() -> Duration {
    let recent = LAST_READ.get().filter(|(when, _)| when.elapsed() < READ_INTERVAL);
    let read = recent.unwrap_or_else(|| {
        (Instant::now(), clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default())
    });
    LAST_READ.set(Some(read));
    read.1
}
