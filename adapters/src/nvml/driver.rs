//! Loads NVML, and gives each GPU its own thread, so that a call that hangs affects only that GPU.
//!
//! A process that has NVML open blocks a GPU reset and a change of MIG mode. Those need an idle node, so NVML is closed
//! between readings while every GPU is idle. Opening it again also finds a driver that was reloaded or upgraded.

use std::array;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError, Weak, mpsc};
use std::time::{Duration, Instant};

use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Device, Nvml};
use tokio::sync::oneshot;
use tokio::time::timeout;
use unstrand_model::message::Fault;
use unstrand_model::time::Span;

use super::fields::{self, Fields, Sampler};
use crate::backoff::Backoff;

/// If opening NVML takes longer than this, it is kept open, so that a cap is not delayed.
const MAX_OPENING_TIME: Duration = Duration::from_millis(300);
pub(crate) const NOT_PERSISTENT: &str = "persistence mode is off, so a cap is lost when the driver unloads, and NVML must \
    stay open, which blocks a GPU reset; run nvidia-persistenced";

/// Clones share one open library.
#[derive(Clone)]
pub(crate) struct Driver {
    library: Option<PathBuf>,
    open: Arc<Mutex<Weak<Nvml>>>,
}

impl Driver {
    /// Retries until the driver is available, since it may load after we start. `on_error` gets each failure. Returns
    /// the driver with its number of GPUs, and the open library, to be kept until the first readings.
    pub async fn load(library: Option<&Path>, mut on_error: impl FnMut(String)) -> (Self, usize, Arc<Nvml>) {
        let driver = Self { library: library.map(Path::to_path_buf), open: Arc::default() };
        let mut backoff = Backoff::default();
        loop {
            let ((answer, reply), shared) = (oneshot::channel(), driver.clone());
            let count = |nvml: Arc<Nvml>| match nvml.device_count() {
                Ok(count) => Ok((count as usize, nvml)),
                Err(cause) => Err(format!("cannot count the GPUs: {cause}; check that nvidia-smi works")),
            };
            spawn(move || drop(answer.send(shared.open().and_then(count))));
            on_error(match reply.await {
                Ok(Ok((count, nvml))) => return (driver, count, nvml),
                Ok(Err(why)) => why,
                Err(_) => "cannot start a thread for NVML; check the process limits".into(),
            });
            backoff.wait().await;
        }
    }

    /// The library closes when the last user drops it.
    fn open(&self) -> Result<Arc<Nvml>, String> {
        let mut open = self.open.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(nvml) = open.upgrade() {
            return Ok(nvml);
        }
        let path = self.library.as_deref().unwrap_or(Path::new("libnvidia-ml.so.1"));
        let nvml =
            Arc::new(Nvml::builder().lib_path(path.as_os_str()).init().map_err(|error| match error {
                NvmlError::LibloadingError(cause) => {
                    format!(
                        "cannot load {}: {cause}; install NVIDIA's driver, or set `library`",
                        path.display()
                    )
                }
                cause => format!("NVML does not start: {cause}; check that nvidia-smi works"),
            })?);
        *open = Arc::downgrade(&nvml);
        Ok(nvml)
    }
}

pub(crate) struct Gpu {
    requests: mpsc::Sender<Request>,
    /// A call that has outlasted its timeout.
    stuck: Option<oneshot::Receiver<Readout>>,
}

/// The cap to set, if any, and where to send the readings.
type Request = (Option<f64>, oneshot::Sender<Readout>);

pub(crate) struct Readout {
    pub fields: Fields,
    /// Why the cap was not set.
    pub refusal: Option<String>,
    /// Whether the driver keeps a cap while no program has the GPU open, if that is known.
    pub is_persistent: Option<bool>,
}

impl Gpu {
    pub fn new(driver: &Driver, index: usize, uuid: Option<String>) -> Self {
        let (requests, queue) = mpsc::channel();
        let worker = Worker { driver: driver.clone(), index: index as u32, uuid, queue };
        spawn(move || worker.run());
        Self { requests, stuck: None }
    }

    /// Sets the GPU's cap, if one is given, and then reads all its fields.
    pub async fn set_and_read(&mut self, cap: Option<f64>, patience: Span) -> Readout {
        let silent = || lost(format!("the GPU gave no answer within {patience}; see the kernel's log"), cap);
        // The result of a stuck call has an unknown age, so it is discarded when it arrives.
        self.stuck.take_if(|reply| !matches!(reply.try_recv(), Err(oneshot::error::TryRecvError::Empty)));
        if self.stuck.is_some() {
            return silent();
        }
        let (answer, mut reply) = oneshot::channel();
        drop(self.requests.send((cap, answer)));
        match timeout(patience.into(), &mut reply).await {
            Ok(readout) => readout.unwrap_or_else(|_| silent()),
            Err(_) => {
                self.stuck = Some(reply);
                silent()
            }
        }
    }
}

/// Makes the blocking calls for one GPU.
struct Worker {
    driver: Driver,
    index: u32,
    uuid: Option<String>,
    queue: mpsc::Receiver<Request>,
}

impl Worker {
    fn run(self) {
        while let Ok(request) = self.queue.recv() {
            let began = Instant::now();
            match self.driver.open() {
                Ok(nvml) => self.serve(&nvml, request, began),
                Err(why) => drop(request.1.send(lost(why, request.0))),
            }
        }
    }

    /// Answers `first`, and further requests for as long as the library should stay open.
    fn serve(&self, nvml: &Nvml, first: Request, began: Instant) {
        let (mut sampler, mut is_slow) = (Sampler::default(), None);
        for (cap, answer) in std::iter::once(first).chain(&self.queue) {
            let mut device = match self.find(nvml) {
                Ok(device) => device,
                Err(why) => return drop(answer.send(lost(why, cap))),
            };
            let is_slow = *is_slow.get_or_insert(began.elapsed() > MAX_OPENING_TIME);
            let refusal = cap.and_then(|cap| set_cap(&mut device, cap).err());
            let (fields, is_persistent) = (sampler.read(&device), device.is_in_persistent_mode().ok());
            let stays_open = !fields::is_lost(&fields)
                && (is_slow || is_persistent != Some(true) || !fields::is_idle(&fields));
            drop(answer.send(Readout { fields, refusal, is_persistent }));
            if !stays_open {
                return;
            }
        }
    }

    fn find<'a>(&self, nvml: &'a Nvml) -> Result<Device<'a>, String> {
        let by_uuid = |uuid: &String| nvml.device_by_uuid(uuid.as_str());
        self.uuid.as_ref().map_or_else(|| nvml.device_by_index(self.index), by_uuid).map_err(|error| {
            match error {
                NvmlError::InvalidArg | NvmlError::NotFound => {
                    "the driver lists no such GPU; check `gpus` and `uuids`".into()
                }
                other => fields::explain(other).1,
            }
        })
    }
}

/// Sets the cap, clamped to the range that the device accepts.
fn set_cap(device: &mut Device, watts: f64) -> Result<(), String> {
    let mut milliwatts = (watts * 1000.0).round() as u32;
    if let Ok(bounds) = device.power_management_limit_constraints() {
        milliwatts = milliwatts.min(bounds.max_limit).max(bounds.min_limit);
    }
    device.set_power_management_limit(milliwatts).map_err(|error| match error {
        NvmlError::NoPermission => "setting a cap needs root".into(),
        other => fields::explain(other).1,
    })
}

fn lost(why: String, cap: Option<f64>) -> Readout {
    let fields = array::from_fn(|_| Err((Fault::Lost, why.clone())));
    Readout { fields, refusal: cap.map(|_| why), is_persistent: None }
}

/// Unlike Tokio's blocking threads, this one does not delay an exit when it is stuck. If it cannot start, `work` is
/// dropped with its channel, so its caller gets no answer.
fn spawn(work: impl FnOnce() + Send + 'static) {
    drop(std::thread::Builder::new().name("nvml".into()).spawn(work));
}
