//! Polls each device, and writes pending limits between its read requests.

use std::sync::Arc;

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use reqwest::StatusCode;
use unstrand_model::entity::{Entity, GpuId};
use unstrand_model::message::{Command, Fault};
use unstrand_model::signal::{Signal, SignalId};
use unstrand_model::site::Site;
use unstrand_model::time::{Span, Time};

use super::binding::{Binding, read};
use super::layout::Layout;
use super::leaks::urgency;
use super::limit::{self, ServerLimit};
use super::service::{ROOT, Service};
use super::walk::Walk;
use super::{Config, Device, equipment, server};
use crate::command_router::CommandQueues;
use crate::fleet::Fleet;
use crate::inbox::{Reading, SampleSender};
use crate::latest_queue::{self, LatestQueue};
use crate::web::HttpError;

/// A BMC locks an account after a few wrong logins. If the login has worked before, the delay starts short, and doubles.
const LOGIN_RETRY_DELAYS: [Span; 2] = [Span::seconds(10), Span::minutes(5)];
/// A BMC may take a write as a task, and carry it out later. It is polled this often, for this long, to see that happen.
const AFTER_WRITE: (Span, Span) = (Span::seconds(1), Span::seconds(10));
const POLLS_BETWEEN_DISCOVERIES: i64 = 12;
/// A BMC accepts only a few connections.
const MAX_CONCURRENT_WRITES: usize = 4;
const NOT_FOUND: &str = "the device does not have it in the usual place; list it under `points`";
const NO_TOTAL: &str =
    "the BMC gives the power of the server's parts only; if it has a total, list that under `points`";
const UNREAD_DETECTORS: &str = "some of its leak detectors could not be listed";
const NO_LIMIT: &str = "the device has no such limit; `limit` chooses between the GPUs' own and the server's";

pub(crate) async fn run(config: Config, site: Arc<Site>, sender: SampleSender) {
    let fleet = Fleet::new(sender, config.devices.len());
    let pollers = Vec::from_iter(
        config.devices.iter().map(|device| Poller::new(&config, device, &site, &fleet.sender)),
    );
    let by_gpu = pollers.iter().flat_map(|poller| {
        poller.gpus.iter().map(|&gpu| (Signal::PowerCap.of(gpu), poller.commands.clone()))
    });
    // Each device has its own queue. Otherwise every command would wake all the pollers.
    let queues = CommandQueues(by_gpu.collect());
    let forward = async {
        loop {
            queues.put(latest_queue::next(fleet.sender.queue.as_ref(), |_| true).await, false);
        }
    };
    tokio::join!(
        forward,
        join_all(pollers.into_iter().enumerate().map(|(index, poller)| poller.run(index, &fleet)))
    );
}

struct Poller<'a> {
    config: &'a Config,
    device: &'a Device,
    site: &'a Site,
    sender: &'a SampleSender,
    service: Service<'a>,
    gpus: &'a [GpuId],
    server: Option<ServerLimit<'a>>,
    commands: LatestQueue<Command>,
    /// The layout, and the time of the last attempt to discover it.
    layout: Option<(Arc<Layout>, Time)>,
    /// Whether a resource has disappeared, or an expected one was not found, as on a server that is off.
    needs_discovery: bool,
    /// Until when to poll often, for a write that has not shown yet.
    awaits_write_until: Time,
}

impl<'a> Poller<'a> {
    fn new(config: &'a Config, device: &'a Device, site: &'a Site, sender: &'a SampleSender) -> Self {
        let node = if let Entity::Node(node) = device.entity { Some(&site[node]) } else { None };
        let (service, gpus) =
            (Service::new(&config.web, &device.url), node.map_or(&[][..], |node| &node.gpus));
        let (server, commands) = (node.map(ServerLimit::new), LatestQueue::behind(sender.fence()));
        Self {
            config,
            device,
            site,
            sender,
            service,
            gpus,
            server,
            commands,
            layout: None,
            needs_discovery: false,
            awaits_write_until: Time::LONG_AGO,
        }
    }

    async fn run(mut self, index: usize, fleet: &Fleet) {
        let (sender, mut command, mut login_delay) = (self.sender, None, LOGIN_RETRY_DELAYS[1]);
        loop {
            let (began, every) = (sender.clock.now(), self.config.polling.every);
            let outcome = self.round(&mut command).await;
            let mut next =
                began + if began < self.awaits_write_until { every.min(AFTER_WRITE.0) } else { every };
            if let (Some(Command::Set { point, .. }), Err(error)) = (command.take(), &outcome) {
                sender.refuse(point, &error.why);
            }
            let status = outcome.as_ref().err().and_then(|error| error.status);
            fleet.report(
                index,
                outcome.map_err(|why| format!("{}: {why}", self.site.name_of(self.device.entity))),
            );
            self.needs_discovery |= status == Some(StatusCode::NOT_FOUND);
            if status == Some(StatusCode::UNAUTHORIZED) {
                // A write may be protective, so it waits for only a tenth of the delay.
                sender.clock.sleep_until(sender.clock.now() + Span(login_delay.0 / 10)).await;
                next = next + login_delay;
                login_delay = LOGIN_RETRY_DELAYS[1].min(login_delay * 2);
            } else if self.layout.is_some() {
                login_delay = LOGIN_RETRY_DELAYS[0];
            }
            tokio::select! {
                () = sender.clock.sleep_until(next) => {}
                first = latest_queue::next(Some(&self.commands), |_| true) => command = Some(first),
            }
        }
    }

    async fn round(&mut self, command: &mut Option<Command>) -> Result<(), HttpError> {
        let is_discovery_due = |discovered: Time| {
            self.needs_discovery
                && command.is_none()
                && self.sender.clock.now() - discovered
                    >= self.config.polling.every * POLLS_BETWEEN_DISCOVERIES
        };
        let layout = match &self.layout {
            Some((layout, discovered)) if !is_discovery_due(*discovered) => layout.clone(),
            _ => self.discover().await?,
        };
        let mut failure = layout.problem.clone().map(HttpError::from);
        let unknown = |&id: &SignalId| (id, Err((Fault::Refused, UNREAD_DETECTORS.into())));
        let mut alarms = Vec::from_iter(layout.incomplete_leaks.iter().map(unknown));
        for bindings in layout.bindings.chunk_by(|a, b| a.path == b.path) {
            self.apply_commands(&layout, command.take()).await;
            // One resource that fails, as a lost GPU's does, must not hide the others.
            let resource = match self.service.get(&bindings[0].path).await {
                Err(error) if error.status.is_none_or(|status| status == StatusCode::UNAUTHORIZED) => {
                    return Err(error);
                }
                other => other,
            };
            let read = |binding: &Binding| match &resource {
                Ok(resource) => Some((binding.point.signal, read(binding, &resource.json)?)),
                Err(error) => Some((binding.point.signal, Err((Fault::Refused, error.why.clone())))),
            };
            let (flags, values): (Vec<_>, Vec<_>) =
                bindings.iter().filter_map(read).partition(|(id, _)| id.signal.is_alarm());
            // A leak is reported at once. The all-clear is reported only after every detector has been read.
            self.send(values.into_iter().chain(flags.iter().filter(|(_, flag)| urgency(flag) == 0).cloned()));
            alarms.extend(flags);
            failure = resource.err().or(failure);
        }
        alarms.sort_by_key(|(id, flag)| (*id, urgency(flag)));
        alarms.dedup_by_key(|(id, _)| *id);
        self.send(alarms);
        self.apply_commands(&layout, command.take()).await;
        self.read_server_limit(&layout).await?;
        failure.map_or(Ok(()), Err)
    }

    fn send(&self, readings: impl IntoIterator<Item = (SignalId, Reading)>) {
        self.sender.send_now(self.config.polling.stale_after, readings);
    }

    async fn read_server_limit(&self, layout: &Layout) -> Result<(), HttpError> {
        if let Some((path, server)) = layout.server_limit.as_ref().zip(self.server.as_ref()) {
            let caps = server.caps(&self.service.get(path).await?.json);
            self.send(self.gpus.iter().map(|&gpu| Signal::PowerCap.of(gpu)).zip(caps));
        }
        Ok(())
    }

    async fn find_layout(&self) -> Result<Layout, HttpError> {
        let (device, mut walk) = (self.device, Walk::new(&self.service));
        let root = self.service.get(&format!("{ROOT}/")).await?;
        match device.entity {
            Entity::Node(_) => server::find(&mut walk, &root, device, self.gpus, self.config.limit).await?,
            Entity::CoolingLoop(_) => equipment::find_cdu(&mut walk, &root, device).await?,
            _ => equipment::find_pdu(&mut walk, &root, device).await?,
        }
        walk.report_failure_if(true);
        let is_unlisted = |id: &SignalId| device.listed.iter().all(|listed| listed.point.signal != *id);
        walk.layout.incomplete_leaks.retain(is_unlisted);
        let bindings = &mut walk.layout.bindings;
        bindings.retain(|found| is_unlisted(&found.point.signal));
        bindings.extend(device.listed.iter().cloned());
        bindings.sort_by(|a, b| a.path.cmp(&b.path));
        Ok(walk.layout)
    }

    /// Discovers the layout, and reports a fault for each required point that the device lacks.
    async fn discover(&mut self) -> Result<Arc<Layout>, HttpError> {
        let found = self.find_layout().await;
        let layout = match (found, self.layout.take()) {
            (Ok(found), known)
                if known.as_ref().is_none_or(|(known, _)| found.bindings.len() >= known.bindings.len()) =>
            {
                Arc::new(found)
            }
            // Keep the known layout, so that the other GPUs can still be capped when one is lost.
            (_, Some((known, _))) => known,
            (found, None) => Arc::new(found?),
        };
        let is_found = |id: SignalId| {
            layout.binding(id).is_some() || (id.signal == Signal::PowerCap && layout.server_limit.is_some())
        };
        let lacking: Vec<_> =
            self.device.points.iter().filter(|point| !point.is_optional && !is_found(point.signal)).collect();
        self.needs_discovery = layout.is_partial
            || !lacking.is_empty()
            || self.gpus.iter().any(|&gpu| !is_found(Signal::Power.of(gpu)));
        let flaw = |id: SignalId| match id.entity {
            _ if let Some(problem) = &layout.problem => (Fault::NotAvailable, problem.clone()),
            Entity::Gpu(_) => (Fault::NotAvailable, NO_LIMIT.into()),
            Entity::Node(_) if !layout.is_partial && !layout.bindings.is_empty() => {
                (Fault::Unsupported, NO_TOTAL.into())
            }
            _ => (Fault::NotAvailable, NOT_FOUND.into()),
        };
        self.send(lacking.iter().map(|point| (point.signal, Err(flaw(point.signal)))));
        self.layout = Some((layout.clone(), self.sender.clock.now()));
        Ok(layout)
    }

    /// Applies all waiting commands together, since they would expire while a slow BMC works through the
    /// first.
    async fn apply_commands(&mut self, layout: &Layout, first: Option<Command>) {
        let (gpus, sender) = (self.gpus, self.sender);
        let change = |command| match command {
            Command::Set { point, value } => {
                Some((gpus.iter().position(|&gpu| point.entity == gpu.into())?, value))
            }
            Command::Agent { .. } | Command::Relinquish { .. } => None,
        };
        let waiting = std::iter::from_fn(|| self.commands.try_take(|_| true));
        let changes: Vec<_> = first.into_iter().chain(waiting).filter_map(change).collect();
        let cap = |place: usize| Signal::PowerCap.of(gpus[place]);
        if let Some((path, server)) =
            layout.server_limit.as_ref().zip(self.server.as_mut()).filter(|_| !changes.is_empty())
        {
            self.awaits_write_until = sender.clock.now() + AFTER_WRITE.1;
            match server.set(&self.service, path, &changes).await {
                Ok(()) => _ = self.read_server_limit(layout).await,
                Err(error) => changes.iter().for_each(|&(place, _)| sender.refuse(cap(place), &error.why)),
            }
            return;
        }
        let this = &*self;
        let set = |(place, watts)| async move {
            let shown = this.set_gpu_limit(layout, cap(place), watts).await;
            shown
                .inspect_err(|error| sender.refuse(cap(place), &error.why))
                .is_ok_and(|shown| shown != Some(watts))
        };
        let are_awaited: Vec<_> =
            stream::iter(changes).map(set).buffer_unordered(MAX_CONCURRENT_WRITES).collect().await;
        if are_awaited.contains(&true) {
            self.awaits_write_until = sender.clock.now() + AFTER_WRITE.1;
        }
    }

    /// Returns the limit that the GPU shows afterwards.
    async fn set_gpu_limit(
        &self,
        layout: &Layout,
        cap: SignalId,
        watts: f64,
    ) -> Result<Option<f64>, HttpError> {
        let binding = layout.binding(cap).ok_or(NO_LIMIT.to_owned())?;
        limit::set_gpu_limit(&self.service, &binding.path, watts).await?;
        let shown =
            self.service.get(&binding.path).await.ok().and_then(|metrics| read(binding, &metrics.json));
        self.send(shown.clone().map(|reading| (cap, reading)));
        Ok(shown.and_then(Result::ok))
    }
}
