//! Keeps Slurm's node weights in step with the ranking, and restores the site's original weights afterwards.

use std::collections::BTreeMap;
use std::sync::{Arc, mpsc};

use tokio::sync::{oneshot, watch};
use tokio::task::{JoinError, JoinHandle};
use unstrand_adapters::Clock;
use unstrand_adapters::slurm::Slurm;
use unstrand_controller::dispatch::{PlacementBands, WeightPlan, WeightRecords};
use unstrand_model::journal::{Actor, AuditEntry, AuditEvent};
use unstrand_model::problem::printable;
use unstrand_model::site::{ActionKind, Site};
use unstrand_store::Store;

use super::control_loop::Message;
use crate::snapshot::Snapshot;

pub(super) struct SlurmWeightSync {
    pub slurm: Slurm,
    pub site: Arc<Site>,
    pub store: Store,
    /// A copy of the weight records in the store.
    pub records: WeightRecords,
    pub clock: Clock,
    pub messages: mpsc::Sender<Message>,
}

/// A running [`SlurmWeightSync`].
pub(super) struct WeightSyncTask {
    /// Stops the task. On a reload, it carries the channel to the new control loop; on an exit, it is
    /// dropped.
    stop: oneshot::Sender<mpsc::Sender<Message>>,
    task: JoinHandle<Option<WeightRecords>>,
}

impl WeightSyncTask {
    /// Starts the task. The new task waits in the background for the task from before a reload to end, so
    /// that a slow Slurm never holds up control.
    pub fn start(
        weight_sync: Option<SlurmWeightSync>,
        previous: Option<Self>,
        snapshots: watch::Receiver<Arc<Snapshot>>,
        messages: &mpsc::Sender<Message>,
    ) -> Option<Self> {
        if weight_sync.is_none() && previous.is_none() {
            return None;
        }
        let previous = previous.map(|previous| {
            drop(previous.stop.send(messages.clone()));
            previous.task
        });
        let (stop, stop_receiver) = oneshot::channel();
        let task = tokio::spawn(async move {
            let previous_records = match previous {
                Some(task) => task.await.ok().flatten(),
                None => None,
            };
            let Some(mut weight_sync) = weight_sync else { return previous_records };
            weight_sync.records = previous_records.unwrap_or(weight_sync.records);
            Some(weight_sync.run(snapshots, stop_receiver).await)
        });
        Some(Self { stop, task })
    }

    pub async fn finish(self) -> Result<(), JoinError> {
        drop(self.stop);
        self.task.await.map(drop)
    }
}

impl SlurmWeightSync {
    /// Runs until `stop` fires, and then restores the site's original weights before it returns.
    async fn run(
        mut self,
        mut snapshots: watch::Receiver<Arc<Snapshot>>,
        mut stop: oneshot::Receiver<mpsc::Sender<Message>>,
    ) -> WeightRecords {
        loop {
            let (steering, next) =
                (snapshots.borrow().steering.clone(), self.clock.now() + self.slurm.every());
            self.sync_and_report(&steering).await;
            // A change in the ranking waits for the next interval. A stop or an approval takes effect at
            // once.
            let is_urgent = |later: &Arc<Snapshot>| {
                later.steering.bands.keys().ne(steering.bands.keys())
                    || has_preference(&later.steering) != has_preference(&steering)
            };
            tokio::select! {
                biased;
                new_channel = &mut stop => {
                    self.messages = new_channel.unwrap_or(self.messages);
                    break;
                }
                () = self.clock.sleep_until(next) => {}
                true = async { snapshots.wait_for(is_urgent).await.is_ok() } => {}
            }
        }
        let none = PlacementBands::default();
        if self.sync_and_report(&none).await.is_some()
            && let Some(why) = self.sync_and_report(&none).await
        {
            tracing::error!("Slurm may still have our weights, which `scontrol reconfigure` ends: {why}");
        }
        self.records
    }

    /// Applies `steering`, and sends the audit entries and any problem to the control loop. Returns that
    /// problem.
    async fn sync_and_report(&mut self, steering: &PlacementBands) -> Option<String> {
        let mut entries = Vec::new();
        let problem =
            self.apply_weights(steering, &mut entries).await.unwrap_or_else(Some).map(|why| printable(&why));
        drop(self.messages.send(Message::WeightsSynced(entries, problem.clone())));
        problem
    }

    /// Sets Slurm's weights from `steering`. Returns `Ok(Some(reason))` if the ranking can only be advisory.
    async fn apply_weights(
        &mut self,
        steering: &PlacementBands,
        entries: &mut Vec<AuditEntry>,
    ) -> Result<Option<String>, String> {
        let (site, is_wanted) = (self.site.clone(), has_preference(steering));
        let reason_not_to_write = if is_wanted { self.slurm.reason_not_to_write().await? } else { None };
        let bands = steering.bands.iter().filter(|_| is_wanted && reason_not_to_write.is_none());
        let bands: BTreeMap<_, _> = bands.map(|(&node, &band)| (site[node].id.as_str(), band)).collect();
        if bands.is_empty() && self.records.is_empty() {
            return Ok(reason_not_to_write);
        }
        let plan = WeightPlan::new(&self.records, &self.slurm.weights().await?, &bands);
        // Restoring the site's original weights goes ahead even if the records cannot be stored.
        self.store_records(plan.records)
            .await
            .or_else(|why| if bands.is_empty() { Ok(()) } else { Err(why) })?;
        if plan.changes.is_empty() {
            return Ok(reason_not_to_write);
        }
        let (event, why) = match bands.is_empty() {
            true => (AuditEvent::ProtectiveWrite, "Slurm gets the site's own weights back"),
            false => (AuditEvent::Write, "Slurm's weights follow the ranking"),
        };
        // Make one call per weight, since each call loads Slurm's controller. A failed call must not block
        // the others.
        let (mut by_weight, mut refusals) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::new());
        for (change, nodes) in &plan.changes {
            entries.push(self.entry(event, *change, nodes, why));
            by_weight.entry(change.1).or_default().extend_from_slice(nodes);
        }
        for (weight, nodes) in by_weight {
            refusals.extend(self.slurm.set_weight(&nodes, weight).await.err().map(|why| (weight, why)));
        }
        let (read, mut outcome) = (self.slurm.weights().await?, Ok(reason_not_to_write));
        for (change, nodes) in &plan.changes {
            let (event, why) = match refusals.get(&change.1) {
                _ if nodes.iter().all(|node| read.get(node) == Some(&change.1)) => {
                    (AuditEvent::Confirmed, "read back")
                }
                Some(why) => (AuditEvent::Refused, why.as_str()),
                None => (
                    AuditEvent::Ignored,
                    "Slurm did not keep the weights; check whether something else sets them",
                ),
            };
            entries.push(self.entry(event, *change, nodes, why));
            if event != AuditEvent::Confirmed {
                outcome = Err(why.into());
            }
        }
        self.store_records(WeightPlan::new(&self.records, &read, &bands).records).await.and(outcome)
    }

    async fn store_records(&mut self, records: WeightRecords) -> Result<(), String> {
        if records != self.records {
            let store = self.store.clone();
            let stored =
                tokio::task::spawn_blocking(move || store.save_weights(&records).map(|()| records)).await;
            self.records = stored
                .map_err(|cause| cause.to_string())?
                .map_err(|cause| format!("no weight is set, because {cause}"))?;
        }
        Ok(())
    }

    fn entry(&self, event: AuditEvent, (from, to): (u32, u32), nodes: &[String], why: &str) -> AuditEntry {
        let is_ours = matches!(event, AuditEvent::Write | AuditEvent::ProtectiveWrite);
        AuditEntry {
            kind: Some(ActionKind::Placement),
            from: Some(from.into()),
            to: Some(to.into()),
            unit: Some("weight".into()),
            ..AuditEntry::new(
                self.clock.now(),
                event,
                if is_ours { Actor::Unstrand } else { Actor::Slurm },
                nodes.into(),
                why,
            )
        }
    }
}

fn has_preference(steering: &PlacementBands) -> bool {
    steering.bands.values().min() != steering.bands.values().max()
}
