//! Hands out the journal's batches, and lets the writes that waited for one go once it is stored.

use unstrand_model::journal::{AuditEvent, Batch};
use unstrand_model::message::Command;
use unstrand_model::time::Span;

use super::point::{Point, Stage};
use super::{Dispatcher, UNSTRAND};
use crate::Controller;
use crate::state::State;

/// A write that has waited this long for the journal rests on readings that are no longer fresh.
const MAX_JOURNAL_DELAY: Span = Span::seconds(5);

impl Dispatcher {
    pub(super) fn take_batch(&mut self, state: &State, is_tick: bool) -> Option<Batch> {
        // A journal that fails is tried again only once a tick.
        if !self.journal.has_room() || (self.journal.failure.is_some() && !is_tick) {
            self.journal.trim();
            return None;
        }
        let mut changed = Vec::new();
        self.points.change_stirred(|point| {
            if std::mem::take(&mut point.is_dirty) {
                changed.push((state.site().signal_name(point.signal), point.record));
            }
        });
        self.points.calm_down(state.now());
        let orders = std::mem::take(&mut self.has_new_orders).then(|| self.orders.clone());
        self.journal.take_batch(changed, orders)
    }

    /// Batches are answered in the order in which they were given out.
    pub fn journalled(
        &mut self,
        controller: &Controller,
        number: u64,
        failure: Option<String>,
        send: &mut impl FnMut(Command),
    ) {
        let state = controller.state();
        for index in if failure.is_some() { (0..self.points.len()).collect() } else { self.points.stirred() }
        {
            let is_barred = self.is_barred(&state, index);
            let point = &mut self.points[index];
            point.is_dirty |= failure.is_some();
            let Some(pending) = &mut point.pending else { continue };
            match pending.stage {
                Stage::Journalling(batch, _) if batch == number && failure.is_some() => {
                    point.settle(point.record.known)
                }
                Stage::Journalling(batch, since)
                    if batch == number && (is_barred || state.now() - since > MAX_JOURNAL_DELAY) =>
                {
                    let value = pending.value;
                    point.settle(point.record.known);
                    self.audit(
                        &state,
                        index,
                        AuditEvent::Cancelled,
                        Some(value),
                        UNSTRAND,
                        "overtaken while it was being journalled",
                    );
                }
                Stage::Journalling(batch, _) if batch == number => pending.stage = Stage::Due,
                _ => {}
            }
        }
        self.has_new_orders |= failure.is_some();
        self.journal.settle(number, failure);
        self.send(&state, send);
    }

    /// Whether every order has been handed to the journal.
    pub fn is_journalled(&self) -> bool {
        !self.has_new_orders
    }

    fn is_barred(&self, state: &State, index: usize) -> bool {
        let Point { kind, signal, .. } = self.points[index];
        self.is_halted()
            || self.let_go.contains(&signal.entity)
            || self.rejection(kind, signal.entity, state.now()).is_some()
    }
}
