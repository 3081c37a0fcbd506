//! Limits the time and memory that policies take. Counting operations is not enough, since one operation can sort or
//! copy a large value.

use std::sync::OnceLock;
use std::time::Duration;

/// An unoptimised build runs scripts about this much slower.
const SLOWNESS: u32 = if cfg!(debug_assertions) { 10 } else { 1 };
/// In one tick, a policy may take this long, and [`TIME_PER_OPERATION`] for each operation. An ordinary operation takes a
/// tenth of that.
const BASE_TIME: Duration = Duration::from_millis(300).saturating_mul(SLOWNESS);
const TIME_PER_OPERATION: Duration = Duration::from_micros(1).saturating_mul(SLOWNESS);
/// Once all policies together have taken this long, the rest wait for the next tick.
const MAX_TICK_TIME: Duration = Duration::from_secs(1).saturating_mul(SLOWNESS);
/// One run of a policy may hold this much memory, and [`BYTES_PER_ENTITY`] for each GPU and each call.
const BASE_BYTES: isize = 64 * 1024 * 1024;
const BYTES_PER_ENTITY: isize = 4096;

static PROBE: OnceLock<ResourceProbe> = OnceLock::new();

/// Readings for the calling thread. Until a program has installed one, only operations are limited.
pub struct ResourceProbe {
    pub cpu_time: fn() -> Duration,
    /// The bytes allocated, less those freed.
    pub bytes: fn() -> isize,
}

impl ResourceProbe {
    pub fn install(self) {
        _ = PROBE.set(self);
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Exhausted {
    Time,
    Memory,
}

impl Exhausted {
    pub fn message(self) -> &'static str {
        match self {
            Self::Time => {
                "was stopped for taking too long; look for a large list that is sorted, searched or copied in a loop"
            }
            Self::Memory => {
                "was stopped for taking too much memory; look for a large value that is copied many times"
            }
        }
    }
}

/// The thread's readings when some work began.
#[derive(Clone, Copy, Default)]
pub(super) struct Usage {
    cpu_time: Duration,
    bytes: isize,
}

impl Usage {
    pub fn now() -> Self {
        PROBE
            .get()
            .map_or(Self::default(), |probe| Self { cpu_time: (probe.cpu_time)(), bytes: (probe.bytes)() })
    }

    pub fn bytes_since(self) -> isize {
        PROBE.get().map_or(0, |probe| (probe.bytes)().wrapping_sub(self.bytes))
    }

    fn time_since(self) -> Duration {
        PROBE.get().map_or(Duration::ZERO, |probe| (probe.cpu_time)().saturating_sub(self.cpu_time))
    }

    pub fn has_used_a_tick(self) -> bool {
        self.time_since() > MAX_TICK_TIME
    }
}

/// What one policy may take in its turn.
#[derive(Clone, Copy, Default)]
pub(super) struct Allowance {
    pub began: Usage,
    /// The operations of the turn's finished calls.
    pub operations: u64,
    bytes: isize,
}

impl Allowance {
    /// `held` is the memory that the run has kept from its earlier turns.
    pub fn new(entities: usize, held: isize) -> Self {
        Self {
            began: Usage::now(),
            operations: 0,
            bytes: BASE_BYTES + BYTES_PER_ENTITY * entities as isize - held,
        }
    }

    /// Checks the memory at every fourth operation of a call, and the time at every 32nd.
    #[inline]
    pub fn check(self, operations: u64) -> Option<Exhausted> {
        let time =
            || BASE_TIME + TIME_PER_OPERATION * (self.operations + operations).min(u32::MAX.into()) as u32;
        if operations.is_multiple_of(4) && self.began.bytes_since() > self.bytes {
            Some(Exhausted::Memory)
        } else {
            (operations.is_multiple_of(32) && self.began.time_since() > time()).then_some(Exhausted::Time)
        }
    }
}
