//! Puts another site file in the place of the one that runs: whole, or not at all.

use std::collections::{BTreeSet, HashMap};

use anyhow::Context;
use unstrand_controller::entity::Entity;
use unstrand_controller::problem::FileErrors;
use unstrand_controller::version::Version;

use super::api::Server;
use super::control_loop::{Message, STACK_BYTES};
use super::{Daemon, Prepared, Pulse};
use crate::failure::Failure;
use crate::setup::Setup;

impl Daemon {
    /// Checks what `open` reads as `check` would, and fills its windows. Nothing has changed yet.
    pub fn prepare<Open>(&self, open: Open) -> impl Future<Output = Result<Prepared, Failure>> + use<Open>
    where
        Open: FnOnce() -> Result<Setup, FileErrors> + Send + 'static,
    {
        let lasting = self.lasting.clone();
        async move {
            let (done, checked) = tokio::sync::oneshot::channel();
            let check =
                move || drop(done.send(open().and_then(|setup| setup.check_policies().map(|()| setup))));
            std::thread::Builder::new()
                .stack_size(STACK_BYTES)
                .spawn(check)
                .context("cannot start the check")?;
            let setup = checked.await.context("the check failed")??;
            let server = Server::new(lasting.address, &setup.http)?;
            Prepared::new(setup, server, &lasting).await
        }
    }

    pub fn refuse_reload(&self, why: &Failure) {
        drop(self.messages.send(Message::Reloaded(Err(why.to_string()))));
    }

    /// Values that both files reach in the same way stay where they are. The others go to their safe ones first.
    pub async fn reload(self, next: Prepared) -> Result<Self, Failure> {
        let (theirs, lasting) = (reach(&next.setup), self.lasting.clone());
        let dropped = reach(&self.setup)
            .into_iter()
            .filter(|(point, (_, way))| theirs.get(point).is_none_or(|theirs| theirs.1 != *way));
        let dropped: BTreeSet<_> = dropped.map(|(_, (target, _))| target).collect();
        if self.can_write && !dropped.is_empty() {
            drop(self.messages.send(Message::LetGo(dropped)));
            self.settle(Pulse::Tick).await?;
        }
        self.shut_down().await?;
        let daemon = Self::launch(next, lasting).await?;
        drop(daemon.messages.send(Message::Reloaded(Ok(()))));
        Ok(daemon)
    }
}

/// By name, each point that may be written, with its target and its source's version.
fn reach(setup: &Setup) -> HashMap<String, (Entity, Version)> {
    let (wiring, writers) = (setup.sources.wiring(), setup.sources.writers());
    let entry = |(target, _, point): (_, _, Option<_>)| {
        Some((setup.site.signal_name(point?), (target, (*writers.get(&point?)?).clone())))
    };
    wiring.consented(&setup.site).filter_map(entry).collect()
}
