//! Follows the results for one receiver, and sends it what it has not yet acknowledged.

use std::time::Duration;

use tokio::sync::watch;
use unstrand_model::time::{Span, Time};

use super::notice::{self, Notices};
use super::{Receiver, ReceiverKind, Results, alertmanager, webhook};
use crate::inbox::SampleSender;
use crate::web::Url;

/// Changes within this time go into one message.
const GROUPING_TIME: Duration = Duration::from_secs(1);
const MIN_RETRY_WAIT: Span = Span::seconds(1);
const MAX_RETRY_WAIT: Span = Span::seconds(30);
/// An Alertmanager forgets its alerts when it restarts, so it is told of them this often.
const REPEAT_INTERVAL: Span = Span::minutes(1);
/// After a start, an alert that still applies takes a moment to be raised again. Its absence means nothing until then.
const SETTLING_TIME: Span = Span::minutes(2);
/// The limit on the ended notices that are kept for a receiver that does not answer.
const MAX_UNSENT_ENDS: usize = 100_000;

/// What one receiver has yet to be told.
#[derive(Clone, Default)]
pub(super) struct Backlog {
    /// A silenced finding from before this time may have been announced by an earlier run.
    pub started: Option<Time>,
    /// A finding stays `is_silenced` here only while it has never been announced.
    pub open: Notices,
    /// This may hold notices that have ended too, so that a short event is not lost while the receiver is down.
    pub opened: Notices,
    pub ended: Notices,
}

impl Backlog {
    pub fn update(&mut self, mut current: Notices) {
        for (identity, details) in &mut current {
            let was_announced = self.open.get(identity).is_some_and(|known| !known.is_silenced);
            // A notice that returns before its end was acknowledged keeps its first time. The receiver may have got
            // that end, so the notice is announced again.
            if let Some(known) = self.open.remove(identity).or_else(|| self.ended.remove(identity)) {
                (details.since, details.is_silenced) =
                    (known.since, details.is_silenced && known.is_silenced);
            }
            if !was_announced && !details.is_silenced {
                self.opened.insert(identity.clone(), details.clone());
            }
        }
        let gone = std::mem::replace(&mut self.open, current).into_iter();
        for (identity, details) in gone.filter(|(_, its)| !its.is_silenced || Some(its.since) < self.started)
        {
            if self.ended.len() < MAX_UNSENT_ENDS || self.opened.remove(&identity).is_none() {
                self.ended.insert(identity, details);
            }
        }
    }

    /// Moves out what is to be sent.
    pub fn take(&mut self) -> Self {
        Self {
            started: self.started,
            open: self.open.clone(),
            opened: std::mem::take(&mut self.opened),
            ended: std::mem::take(&mut self.ended),
        }
    }

    /// Puts back what the receiver did not acknowledge.
    pub fn put_back(&mut self, Self { opened, mut ended, .. }: Self) {
        ended.retain(|identity, _| !self.open.contains_key(identity));
        self.opened.extend(opened);
        self.ended.extend(ended);
    }
}

pub(super) async fn run(
    receiver: &Receiver,
    mut latest: watch::Receiver<Option<Results>>,
    health: &SampleSender,
    own_console: &Url,
) {
    health.up();
    // Each pass is one term as the active controller.
    while latest.wait_for(Option::is_some).await.is_ok() {
        let backlog = watch::Sender::new(Backlog { started: Some(health.clock.now()), ..Backlog::default() });
        let console = receiver.console.as_ref().unwrap_or(own_console);
        let follow = async {
            while let Some(results) = { latest.borrow_and_update().clone() } {
                let current = notice::open(&results, receiver.approval_wait, console);
                backlog.send_modify(|backlog| backlog.update(current));
                tokio::time::sleep(GROUPING_TIME).await;
                if latest.changed().await.is_err() {
                    break;
                }
            }
        };
        tokio::select! {
            biased;
            () = follow => {}
            () = deliver(receiver, &backlog, health) => {}
        }
    }
}

async fn deliver(receiver: &Receiver, backlog: &watch::Sender<Backlog>, health: &SampleSender) {
    let (clock, mut changes) = (&health.clock, backlog.subscribe());
    let (settled, mut retry_wait) = (clock.now() + SETTLING_TIME, MIN_RETRY_WAIT);
    // When the receiver last got all that is open, and when to tell it what ended before our start.
    let (mut last_full, mut reconcile_at) = (Time::LONG_AGO, Some(settled));
    let report_failure = |why: String| {
        // The path of a webhook's URL is often its secret.
        let origin = receiver.url.origin().ascii_serialization();
        health.down(why.replace(&format!("{origin}{}", receiver.url.path().trim_end_matches('/')), &origin));
    };
    loop {
        let (now, mut batch) = (clock.now(), Backlog::default());
        backlog.send_if_modified(|backlog| {
            batch = backlog.take();
            false
        });
        let has_news = !(batch.opened.is_empty() && batch.ended.is_empty());
        let reconciles = reconcile_at.is_some_and(|due| now >= due);
        let is_full =
            reconciles || (receiver.kind == ReceiverKind::Alertmanager && now - last_full >= REPEAT_INTERVAL);
        let outcome = match receiver.kind {
            _ if !has_news && !is_full => None,
            ReceiverKind::Webhook => {
                Some(webhook::send(receiver, &batch, now >= settled, clock.date()).await)
            }
            ReceiverKind::Alertmanager => {
                Some(alertmanager::send(receiver, &batch, is_full, clock.date()).await)
            }
        };
        match outcome {
            Some(Err(why)) => {
                report_failure(why);
                backlog.send_modify(|backlog| backlog.put_back(batch));
                clock.sleep_until(clock.now() + retry_wait).await;
                retry_wait = (retry_wait * 2).min(MAX_RETRY_WAIT);
                continue;
            }
            Some(Ok(())) => {
                health.up();
                (retry_wait, last_full) = (MIN_RETRY_WAIT, if is_full { now } else { last_full });
                reconcile_at.take_if(|_| reconciles);
            }
            None => {}
        }
        // This may fail for good behind a proxy that takes only POST, and must then hold nothing up.
        if reconciles
            && receiver.kind == ReceiverKind::Alertmanager
            && let Err(why) = alertmanager::end_leftovers(receiver, &batch, clock.date()).await
        {
            report_failure(format!("cannot end the alerts of an earlier run: {why}"));
            reconcile_at = Some(now + REPEAT_INTERVAL);
        }
        _ = changes.changed().await;
    }
}
