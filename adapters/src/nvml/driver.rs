//! Loads NVML, and gives each GPU its own thread, so that a call that hangs affects only that GPU.

use std::array;
use std::path::Path;
use std::sync::mpsc;

use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Device, Nvml};
use tokio::sync::oneshot;
use tokio::time::timeout;
use unstrand_model::message::Fault;
use unstrand_model::time::Span;

use super::fields::{self, Fields};
use crate::backoff::Backoff;

/// Retries until the driver is available, since it may load after we start. `on_error` gets each failure.
pub(crate) async fn load(library: Option<&Path>, mut on_error: impl FnMut(String)) -> &'static Nvml {
    let (worker, mut backoff) = (Worker::start(), Backoff::default());
    loop {
        let path = library.map(Path::to_path_buf);
        let loaded = worker.call(move || match &path {
            Some(path) => Nvml::builder().lib_path(path.as_os_str()).init(),
            None => Nvml::init(),
        });
        on_error(match loaded.await {
            // The library is never unloaded, since a thread may be stuck inside it.
            Ok(Ok(nvml)) => return Box::leak(Box::new(nvml)),
            Ok(Err(NvmlError::LibloadingError(cause))) => {
                let name = library.map_or("libnvidia-ml.so.1".into(), |path| path.display().to_string());
                format!("cannot load {name}: {cause}; install NVIDIA's driver, or set `library`")
            }
            Ok(Err(cause)) => format!("NVML does not start: {cause}; check that nvidia-smi works"),
            Err(_) => "cannot start a thread for NVML; check the process limits".into(),
        });
        backoff.wait().await;
    }
}

pub(crate) struct Gpu {
    nvml: &'static Nvml,
    index: u32,
    uuid: Option<String>,
    worker: Worker,
    /// A call that has outlasted its timeout.
    stuck: Option<oneshot::Receiver<Readout>>,
}

pub(crate) struct Readout {
    pub fields: Fields,
    /// Why the cap was not set.
    pub refusal: Option<String>,
}

impl Gpu {
    pub fn new(nvml: &'static Nvml, index: usize, uuid: Option<String>) -> Self {
        Self { nvml, index: index as u32, uuid, worker: Worker::start(), stuck: None }
    }

    /// Sets the GPU's cap, if one is given, and then reads all its fields.
    pub async fn set_and_read(&mut self, cap: Option<f64>, patience: Span) -> Readout {
        let silent = || lost(format!("the GPU gave no answer within {patience}; see the kernel's log"), cap);
        // The result of a stuck call has an unknown age, so it is discarded when it arrives.
        self.stuck.take_if(|reply| !matches!(reply.try_recv(), Err(oneshot::error::TryRecvError::Empty)));
        if self.stuck.is_some() {
            return silent();
        }
        let (nvml, index, uuid) = (self.nvml, self.index, self.uuid.clone());
        let mut reply = self.worker.call(move || {
            match uuid.map_or_else(|| nvml.device_by_index(index), |uuid| nvml.device_by_uuid(uuid)) {
                Ok(mut device) => {
                    let refusal = cap.and_then(|cap| set_cap(&mut device, cap).err());
                    Readout { fields: fields::read(&device), refusal }
                }
                Err(NvmlError::InvalidArg | NvmlError::NotFound) => {
                    lost("the driver lists no such GPU; check `gpus` and `uuids`".into(), cap)
                }
                Err(error) => lost(fields::explain(error).1, cap),
            }
        });
        match timeout(patience.into(), &mut reply).await {
            Ok(readout) => readout.unwrap_or_else(|_| silent()),
            Err(_) => {
                self.stuck = Some(reply);
                silent()
            }
        }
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
    Readout { fields: array::from_fn(|_| Err((Fault::Lost, why.clone()))), refusal: cap.map(|_| why) }
}

/// A thread for blocking calls. Unlike Tokio's blocking threads, it does not delay an exit when it is stuck.
struct Worker(mpsc::Sender<Box<dyn FnOnce() + Send>>);

impl Worker {
    fn start() -> Self {
        let (calls, queue) = mpsc::channel::<Box<dyn FnOnce() + Send>>();
        // If the thread cannot start, the queue is dropped and every call fails.
        drop(
            std::thread::Builder::new()
                .name("nvml".into())
                .spawn(move || queue.into_iter().for_each(|call| call())),
        );
        Self(calls)
    }

    fn call<T: Send + 'static>(&self, call: impl FnOnce() -> T + Send + 'static) -> oneshot::Receiver<T> {
        let (answer, reply) = oneshot::channel();
        drop(self.0.send(Box::new(move || drop(answer.send(call())))));
        reply
    }
}
