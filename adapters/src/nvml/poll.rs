//! Polls each GPU of an `nvml` source, and sets its cap where that is allowed.

use tokio::task::JoinSet;
use unstrand_model::entity::GpuId;
use unstrand_model::message::Command;
use unstrand_model::signal::Signal;

use super::Config;
use super::driver::{self, Gpu};
use super::fields::SIGNALS;
use crate::inbox::SampleSender;
use crate::latest_queue;

pub(crate) async fn run(config: Config, sender: SampleSender) {
    let nvml = driver::load(config.library.as_deref(), |why| sender.down(why)).await;
    sender.up();
    let gpus = config.gpus.iter().enumerate();
    let tasks = gpus.map(|(index, (id, uuid))| {
        poll(Gpu::new(nvml, index, uuid.clone()), *id, config.clone(), sender.clone())
    });
    tasks.collect::<JoinSet<_>>().join_all().await;
}

async fn poll(mut gpu: Gpu, id: GpuId, config: Config, sender: SampleSender) {
    let (mut cap, own) = (None, Signal::PowerCap.of(id));
    loop {
        let next = sender.clock.now() + config.polling.every;
        let readout = gpu.set_and_read(cap.take(), config.timeout).await;
        sender.send_now(
            config.polling.stale_after,
            SIGNALS.map(|signal| signal.of(id)).into_iter().zip(readout.fields),
        );
        readout.refusal.iter().for_each(|why| sender.refuse(own, why));
        tokio::select! {
            () = sender.clock.sleep_until(next) => {}
            Command::Set { value, .. } = latest_queue::next(sender.queue.as_ref(), |point| point == own) => cap = Some(value),
        }
    }
}
