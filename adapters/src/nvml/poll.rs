//! Polls each GPU of an `nvml` source, and sets its cap where that is allowed.

use tokio::task::JoinSet;
use unstrand_model::entity::GpuId;
use unstrand_model::message::Command;
use unstrand_model::signal::Signal;

use super::Config;
use super::driver::{Driver, Gpu, NOT_PERSISTENT};
use super::fields::SIGNALS;
use crate::inbox::SampleSender;
use crate::latest_queue;

pub(crate) async fn run(config: Config, sender: SampleSender) {
    let (driver, ..) = Driver::load(config.library.as_deref(), |why| sender.down(why)).await;
    sender.up();
    let gpus = config.gpus.iter().enumerate();
    let tasks = gpus.map(|(index, (id, uuid))| {
        poll(Gpu::new(&driver, index, uuid.clone()), *id, config.clone(), sender.clone())
    });
    tasks.collect::<JoinSet<_>>().join_all().await;
}

async fn poll(mut gpu: Gpu, id: GpuId, config: Config, sender: SampleSender) {
    let (mut cap, own, mut has_warned) = (None, Signal::PowerCap.of(id), false);
    loop {
        let next = sender.clock.now() + config.polling.every;
        let readout = gpu.set_and_read(cap.take(), config.timeout).await;
        if sender.can_write()
            && readout.is_persistent == Some(false)
            && !std::mem::replace(&mut has_warned, true)
        {
            tracing::warn!(source = sender.source, "{NOT_PERSISTENT}");
        }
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
