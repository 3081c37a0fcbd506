//! Puts another site file in the place of the one that runs: whole, or not at all.

use std::collections::{BTreeSet, HashMap};

use anyhow::{Context, anyhow};
use tokio::sync::oneshot;
use unstrand_model::entity::Entity;
use unstrand_model::problem::FileErrors;
use unstrand_model::version::Version;

use super::api::Server;
use super::control_loop::{Message, STACK_BYTES};
use super::{Cycle, Daemon, Prepared};
use crate::failure::Failure;
use crate::setup::Setup;

impl Daemon {
    /// Checks what `open` reads as `check` would, fills its windows, and sends to their safe values the parts that it
    /// does not reach in the same way. Pulses should go on meanwhile.
    pub async fn prepare(
        &self,
        open: impl FnOnce() -> Result<Setup, FileErrors> + Send + 'static,
    ) -> Result<Prepared, Failure> {
        let (done, checked) = oneshot::channel();
        let check = move || drop(done.send(open().and_then(|setup| setup.check_policies().map(|()| setup))));
        std::thread::Builder::new().stack_size(STACK_BYTES).spawn(check).context("cannot start the check")?;
        let setup = checked.await.context("the check failed")??;
        let lease = |setup: &Setup| setup.standby.as_ref().map(|standby| standby.version.clone());
        if lease(&setup) != lease(&self.setup) {
            return Err(anyhow!("`standby` has changed, which takes a restart").into());
        }
        let server = Server::new(self.lasting.address, &setup.http)?;
        let next = Prepared::new(setup, server, &self.lasting).await?;

        self.hear_objection(&next.setup).await?;
        let dropped = dropped(&self.setup, &next.setup);
        if self.can_write && !dropped.is_empty() {
            drop(self.messages.send(Message::Release(dropped)));
            self.settle(Cycle::Tick).await?;
            self.hear_objection(&next.setup).await?;
        }
        Ok(next)
    }

    async fn hear_objection(&self, next: &Setup) -> anyhow::Result<()> {
        let (reply, objection) = oneshot::channel();
        drop(self.messages.send(Message::MayReload(next.site.clone(), reply)));
        objection.await.context("the control loop has stopped")?.map_or(Ok(()), |why| Err(anyhow!(why)))
    }

    pub fn refuse_reload(&self, why: &Failure) {
        drop(self.messages.send(Message::Release(BTreeSet::new())));
        drop(self.messages.send(Message::Reloaded(Err(why.to_string()))));
    }

    pub async fn reload(mut self, next: Prepared) -> Result<Self, Failure> {
        let (lasting, weight_sync_task) = (self.lasting.clone(), self.weight_sync_task.take());
        let snapshots = self.snapshots.clone();
        self.shut_down().await?;
        let term = snapshots.borrow().term;
        let daemon = Self::launch(next, lasting, weight_sync_task, term).await?;
        drop(daemon.messages.send(Message::Reloaded(Ok(()))));
        Ok(daemon)
    }
}

fn dropped(present: &Setup, next: &Setup) -> BTreeSet<Entity> {
    let theirs = reach(next);
    let ours = reach(present).into_iter();
    let lost = ours.filter(|(point, (_, way))| theirs.get(point).is_none_or(|theirs| theirs.1 != *way));
    lost.map(|(_, (target, _))| target).collect()
}

/// By name, each point that may be written, with its target and its source's version.
fn reach(setup: &Setup) -> HashMap<String, (Entity, Version)> {
    let (wiring, writers) = (setup.sources.wiring(), setup.sources.writers());
    let entry = |(target, _, point): (_, _, Option<_>)| {
        Some((setup.site.signal_name(point?), (target, (*writers.get(&point?)?).clone())))
    };
    wiring.consented(&setup.site).filter_map(entry).collect()
}
