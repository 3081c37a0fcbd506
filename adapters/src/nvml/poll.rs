//! Polls each GPU of an `nvml` source, and sets its cap where that is allowed.

use tokio::task::JoinSet;
use unstrand_model::entity::GpuId;
use unstrand_model::message::Command;
use unstrand_model::signal::Signal;

use super::Config;
use super::driver::{self, Gpu};
use super::fields::SIGNALS;
use crate::inbox::Outlet;
use crate::mailbox;

pub(crate) async fn run(config: Config, outlet: Outlet) {
    let nvml = driver::load(config.library.as_deref(), |why| outlet.down(why)).await;
    outlet.up();
    let gpus = config.gpus.iter().enumerate();
    let tasks = gpus.map(|(index, (id, uuid))| {
        poll(Gpu::new(nvml, index, uuid.clone()), *id, config.clone(), outlet.clone())
    });
    tasks.collect::<JoinSet<_>>().join_all().await;
}

async fn poll(mut gpu: Gpu, id: GpuId, config: Config, outlet: Outlet) {
    let (mut cap, own) = (None, Signal::PowerCap.of(id));
    loop {
        let next = outlet.clock.now() + config.polling.every;
        let visit = gpu.visit(cap.take(), config.timeout).await;
        outlet.send_now(
            config.polling.stale_after,
            SIGNALS.map(|signal| signal.of(id)).into_iter().zip(visit.fields),
        );
        visit.refusal.iter().for_each(|why| outlet.refuse(own, why));
        tokio::select! {
            () = outlet.clock.sleep_until(next) => {}
            Command::Set { value, .. } = mailbox::next(outlet.mailbox.as_ref(), |point| point == own) => cap = Some(value),
        }
    }
}
