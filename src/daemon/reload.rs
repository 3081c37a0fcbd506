//! Replaces the running site file with a new one, either completely or not at all.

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
    /// Validates the setup that `open` reads, as `unstrand check` would, and fills its windows. Targets that
    /// the new setup would no longer write through the same source are returned to their safe values. The
    /// caller should keep running cycles meanwhile.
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
        if setup.site.name != self.setup.site.name {
            return Err(anyhow!("`name` has changed, which takes a restart with --adopt").into());
        }
        let server = Server::new(self.resources.address, &setup.http)?;
        let next = Prepared::new(setup, server, &self.resources).await?;

        self.check_reload_allowed(&next.setup).await?;
        let dropped = dropped_targets(&self.setup, &next.setup);
        if self.can_write && !dropped.is_empty() {
            drop(self.messages.send(Message::Release(dropped)));
            self.settle(Cycle::Tick).await?;
            self.check_reload_allowed(&next.setup).await?;
        }
        Ok(next)
    }

    async fn check_reload_allowed(&self, next: &Setup) -> anyhow::Result<()> {
        let (reply, reason_not_to_write) = oneshot::channel();
        drop(self.messages.send(Message::MayReload(next.site.clone(), reply)));
        reason_not_to_write
            .await
            .context("the control loop has stopped")?
            .map_or(Ok(()), |why| Err(anyhow!(why)))
    }

    pub fn refuse_reload(&self, why: &Failure) {
        drop(self.messages.send(Message::Release(BTreeSet::new())));
        drop(self.messages.send(Message::Reloaded(Err(why.to_string()))));
    }

    pub async fn reload(mut self, next: Prepared) -> Result<Self, Failure> {
        let (resources, weight_sync_task) = (self.resources.clone(), self.weight_sync_task.take());
        let snapshots = self.snapshots.clone();
        self.shut_down().await?;
        let term = snapshots.borrow().term;
        let daemon = Self::launch(next, resources, weight_sync_task, term).await?;
        drop(daemon.messages.send(Message::Reloaded(Ok(()))));
        Ok(daemon)
    }
}

fn dropped_targets(present: &Setup, next: &Setup) -> BTreeSet<Entity> {
    let theirs = writable_points(next);
    let ours = writable_points(present).into_iter();
    let lost =
        ours.filter(|(point, (_, version))| theirs.get(point).is_none_or(|theirs| theirs.1 != *version));
    lost.map(|(_, (target, _))| target).collect()
}

/// Maps the name of each point that may be written to its target and its source's version.
fn writable_points(setup: &Setup) -> HashMap<String, (Entity, Version)> {
    let (wiring, writers) = (setup.sources.wiring(), setup.sources.writers());
    let entry = |(target, _, point): (_, _, Option<_>)| {
        Some((setup.site.signal_name(point?), (target, (*writers.get(&point?)?).clone())))
    };
    wiring.permitted_targets(&setup.site).filter_map(entry).collect()
}
