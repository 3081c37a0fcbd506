//! Polls each GPU on a thread of its own, so that a call that hangs costs only that GPU.

use std::array;
use std::sync::mpsc;

use nvml_wrapper::Nvml;
use nvml_wrapper::error::NvmlError;
use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tokio::time::timeout;
use unstrand_controller::input::{Fault, Sample};

use super::Config;
use super::fields::{self, Field, SIGNALS};
use crate::backoff::Backoff;
use crate::inbox::Outlet;

pub(crate) async fn run(config: Config, outlet: Outlet) {
    let nvml = load(&config, &outlet).await;
    outlet.up();
    let tasks: JoinSet<_> =
        (0..config.gpus.len()).map(|index| poll_gpu(nvml, index, config.clone(), outlet.clone())).collect();
    tasks.join_all().await;
}

/// Tries until the driver is there, as it may load after us.
async fn load(config: &Config, outlet: &Outlet) -> &'static Nvml {
    let (worker, mut backoff) = (Worker::start(), Backoff::default());
    loop {
        let library = config.library.clone();
        let loaded = worker.call(move || match &library {
            Some(path) => Nvml::builder().lib_path(path.as_os_str()).init(),
            None => Nvml::init(),
        });
        match loaded.await {
            // Never unloaded, since a thread may be stuck inside it.
            Ok(Ok(nvml)) => return Box::leak(Box::new(nvml)),
            Ok(Err(NvmlError::LibloadingError(cause))) => {
                let name = config
                    .library
                    .as_ref()
                    .map_or("libnvidia-ml.so.1".into(), |path| path.display().to_string());
                outlet
                    .down(format!("cannot load {name}: {cause}; install NVIDIA's driver, or set `library`"));
            }
            Ok(Err(cause)) => {
                outlet.down(format!("NVML does not start: {cause}; check that nvidia-smi works"))
            }
            Err(_) => outlet.down("cannot start a thread for NVML; check the process limits".into()),
        }
        backoff.wait().await;
    }
}

async fn poll_gpu(nvml: &'static Nvml, index: usize, config: Config, outlet: Outlet) {
    let (worker, (gpu, uuid)) = (Worker::start(), &config.gpus[index]);
    let send = |fields: [Field; SIGNALS.len()]| {
        let (time, fresh_for) = (outlet.clock.now(), config.polling.stale_after);
        outlet.send(SIGNALS.into_iter().zip(fields).map(|(signal, field)| {
            let value = field.as_ref().copied().map_err(|trouble| trouble.0);
            (Sample { signal: signal.of(*gpu), time, value, fresh_for }, field.err().map(|trouble| trouble.1))
        }));
    };
    loop {
        let next = outlet.clock.now() + config.polling.every;
        let uuid = uuid.clone();
        let mut reply = worker.call(move || read_gpu(nvml, index, uuid));
        match timeout(config.timeout.into(), &mut reply).await {
            Ok(Ok(fields)) => send(fields),
            _ => {
                send(all((
                    Fault::Lost,
                    format!("the GPU gave no answer within {}; see the kernel's log", config.timeout),
                )));
                // What a stuck call returns in the end is of unknown age, so it is only waited for.
                if !reply.is_terminated() {
                    drop(reply.await);
                }
            }
        }
        outlet.clock.sleep_until(next).await;
    }
}

fn read_gpu(nvml: &Nvml, index: usize, uuid: Option<String>) -> [Field; SIGNALS.len()] {
    match uuid.map_or_else(|| nvml.device_by_index(index as u32), |uuid| nvml.device_by_uuid(uuid)) {
        Ok(device) => fields::read(&device),
        Err(NvmlError::InvalidArg | NvmlError::NotFound) => {
            all((Fault::Lost, "the driver lists no such GPU; check `gpus` and `uuids`".into()))
        }
        Err(error) => all((Fault::Lost, fields::explain(error).1)),
    }
}

fn all(trouble: (Fault, String)) -> [Field; SIGNALS.len()] {
    array::from_fn(|_| Err(trouble.clone()))
}

/// A thread for blocking calls. Unlike the runtime's own, one that is stuck does not hold up an exit.
struct Worker(mpsc::Sender<Box<dyn FnOnce() + Send>>);

impl Worker {
    fn start() -> Self {
        let (calls, queue) = mpsc::channel::<Box<dyn FnOnce() + Send>>();
        // If it cannot start, the queue is dropped and every call fails.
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
