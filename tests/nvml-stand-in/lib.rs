//! A stand-in for `libnvidia-ml.so.1`, so that the real wrapper can be tested without a GPU.
//!
//! `STAND_IN_GPUS` lists how each GPU behaves: `ok`, `idle`, `transient` (idle, with persistence mode off), `limited`
//! (to 350 W by its BMC), `mig`, `blank`, `lost` or `hangs`. If it is unset, there is no driver. `--cfg old_driver` leaves out
//! some functions. Handles are indices plus one. Every cap that is set, and every shutdown, is printed on stderr.

#![allow(non_snake_case, unexpected_cfgs)]

use std::ffi::{CStr, c_char};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Instant;

const SUCCESS: u32 = 0;
const INVALID_ARGUMENT: u32 = 2;
const NOT_SUPPORTED: u32 = 3;
const NOT_FOUND: u32 = 6;
const DRIVER_NOT_LOADED: u32 = 9;
const GPU_IS_LOST: u32 = 15;

/// In milliwatts, by GPU.
static REQUESTED: [AtomicU32; 8] = [const { AtomicU32::new(450_000) }; 8];

fn behaviours() -> Vec<String> {
    std::env::var("STAND_IN_GPUS").map(|list| list.split(',').map(Into::into).collect()).unwrap_or_default()
}

fn is(device: usize, any_of: &[&str]) -> bool {
    any_of.contains(&behaviours()[device - 1].as_str())
}

/// Writes `value` to `out`, unless the GPU is set up to misbehave.
fn answer<T>(device: usize, out: &mut T, value: T) -> u32 {
    match behaviours()[device - 1].as_str() {
        "lost" => return GPU_IS_LOST,
        "hangs" => loop {
            std::thread::park();
        },
        _ => *out = value,
    }
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn nvmlInit_v2() -> u32 {
    if behaviours().is_empty() { DRIVER_NOT_LOADED } else { SUCCESS }
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetCount_v2(count: &mut u32) -> u32 {
    *count = behaviours().len() as u32;
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetHandleByIndex_v2(index: u32, device: &mut usize) -> u32 {
    *device = index as usize + 1;
    if *device <= behaviours().len() { SUCCESS } else { INVALID_ARGUMENT }
}

/// The UUIDs are `GPU-0`, `GPU-1` and so on.
#[unsafe(no_mangle)]
unsafe extern "C" fn nvmlDeviceGetHandleByUUID(uuid: *const c_char, device: &mut usize) -> u32 {
    // SAFETY: NVML's callers pass a terminated string.
    let uuid = unsafe { CStr::from_ptr(uuid) }.to_string_lossy();
    uuid.strip_prefix("GPU-")
        .and_then(|index| index.parse().ok())
        .map_or(NOT_FOUND, |index| nvmlDeviceGetHandleByIndex_v2(index, device))
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetPowerUsage(device: usize, milliwatts: &mut u32) -> u32 {
    answer(device, milliwatts, 400_500 + 1000 * (device as u32 - 1))
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetPowerManagementLimit(device: usize, milliwatts: &mut u32) -> u32 {
    answer(device, milliwatts, REQUESTED[device - 1].load(Ordering::SeqCst))
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetEnforcedPowerLimit(device: usize, milliwatts: &mut u32) -> u32 {
    let of_bmc = if is(device, &["limited"]) { 350_000 } else { u32::MAX };
    answer(device, milliwatts, REQUESTED[device - 1].load(Ordering::SeqCst).min(of_bmc))
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceSetPowerManagementLimit(device: usize, milliwatts: u32) -> u32 {
    REQUESTED[device - 1].store(milliwatts, Ordering::SeqCst);
    // Print the line in one write, so that the program's own log cannot interleave with it.
    let line = format!("stand-in: GPU {} is capped at {milliwatts}\n", device - 1);
    eprint!("{line}");
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetPowerManagementLimitConstraints(
    device: usize,
    min: &mut u32,
    max: &mut u32,
) -> u32 {
    *min = 200_000;
    answer(device, max, 700_000)
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetTemperature(device: usize, _sensor: u32, celsius: &mut u32) -> u32 {
    answer(device, celsius, 61)
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetUtilizationRates(device: usize, gpu_and_memory: &mut [u32; 2]) -> u32 {
    match behaviours()[device - 1].as_str() {
        "mig" => NOT_SUPPORTED,
        "idle" | "transient" => answer(device, gpu_and_memory, [0, 0]),
        "blank" => answer(device, gpu_and_memory, [u32::MAX; 2]),
        _ => answer(device, gpu_and_memory, [97, 40]),
    }
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetClockInfo(device: usize, clock: u32, megahertz: &mut u32) -> u32 {
    const SM: u32 = 1;
    answer(device, megahertz, if clock == SM { 1755 } else { 2619 })
}

/// The five words are the version, then total, reserved, free and used bytes.
#[cfg(not(old_driver))]
#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetMemoryInfo_v2(device: usize, memory: &mut [u64; 5]) -> u32 {
    let used = if is(device, &["idle", "transient"]) { 0 } else { 60 << 30 };
    answer(device, memory, [0, 80 << 30, 1 << 30, (79 << 30) - used, used])
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetCurrentClocksThrottleReasons(device: usize, reasons: &mut u64) -> u32 {
    const POWER_CAP: u64 = 0x4;
    const NOT_YET_DEFINED: u64 = 1 << 40;
    answer(device, reasons, POWER_CAP | NOT_YET_DEFINED)
}

#[unsafe(no_mangle)]
extern "C" fn nvmlShutdown() -> u32 {
    eprintln!("stand-in: NVML is closed");
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetPersistenceMode(device: usize, is_on: &mut u32) -> u32 {
    answer(device, is_on, u32::from(!is(device, &["transient"])))
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetTotalEnergyConsumption(device: usize, millijoules: &mut u64) -> u32 {
    answer(device, millijoules, 7_200_000_400)
}

/// The cap holds the GPU for half of the time. The two words are a time stamp, and the nanoseconds held.
#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetViolationStatus(device: usize, _policy: u32, times: &mut [u64; 2]) -> u32 {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    answer(device, times, [0, START.elapsed().as_nanos() as u64 / 2])
}

#[repr(C)]
struct FieldValue {
    field: u32,
    scope: u32,
    times: [i64; 2],
    value_type: u32,
    result: u32,
    value: u64,
}

#[cfg(not(old_driver))]
#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetFieldValues(device: usize, _count: i32, first: &mut FieldValue) -> u32 {
    const MEMORY_TEMP: u32 = 82;
    const UNSIGNED_INT: u32 = 1;
    (first.value_type, first.result) =
        (UNSIGNED_INT, if first.field == MEMORY_TEMP { SUCCESS } else { NOT_SUPPORTED });
    answer(device, &mut first.value, 73)
}

/// The two words are the version and the answer.
#[cfg(not(old_driver))]
#[unsafe(no_mangle)]
extern "C" fn nvmlGpmQueryDeviceSupport(device: usize, support: &mut [u32; 2]) -> u32 {
    answer(device, &mut support[1], 1)
}

#[unsafe(no_mangle)]
extern "C" fn nvmlGpmSampleAlloc(_sample: &mut usize) -> u32 {
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn nvmlGpmSampleFree(_sample: usize) -> u32 {
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn nvmlGpmSampleGet(_device: usize, _sample: usize) -> u32 {
    SUCCESS
}

#[repr(C)]
struct MetricsRequest {
    version_and_count: [u32; 2],
    samples: [usize; 2],
    metrics: [Metric; 3],
}

#[repr(C)]
struct Metric {
    id: u32,
    result: u32,
    percent: f64,
    names: [*const c_char; 3],
}

#[unsafe(no_mangle)]
extern "C" fn nvmlGpmMetricsGet(request: &mut MetricsRequest) -> u32 {
    const SM: u32 = 2;
    const TENSOR: u32 = 5;
    for metric in &mut request.metrics {
        metric.names = [c"".as_ptr(); 3];
        metric.percent = match metric.id {
            SM => 84.0,
            TENSOR => 41.5,
            // A real H100 gave this once, for its memory.
            _ if behaviours().contains(&"blank".into()) => f64::NAN,
            _ => 24.0,
        };
    }
    SUCCESS
}
