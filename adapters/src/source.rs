//! What a protocol's module implements to be a live source.

use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::pin::Pin;
use std::sync::Arc;

use unstrand_model::signal::SignalId;
use unstrand_model::site::Site;
use unstrand_model::time::Span;

use crate::inbox::SampleSender;
use crate::point::Point;

/// Runs until it is dropped.
pub type Task = Pin<Box<dyn Future<Output = ()> + Send>>;

/// One entry of the site file's `sources`, checked against the site. Only [`Source::start`] may touch a
/// device.
pub trait Source: Any + Send + Sync {
    /// Every point that the source may supply.
    fn points(&self, site: &Site) -> Vec<Point>;

    /// Where each writable point is written, in words such as "register 7 of unit 1 at bms:502". Two points
    /// with the same address are refused.
    fn write_addresses(&self, site: &Site) -> Vec<(SignalId, String)>;

    /// Where each point that is not writable is read, in the same words. No write may go to one of these.
    fn read_addresses(&self) -> Vec<(SignalId, String)> {
        Vec::new()
    }

    /// Whether its devices exist only in this process, so that no other controller can reach them.
    fn is_simulated(&self) -> bool {
        false
    }

    /// Returns the task that reads the source's devices, and writes to them where `act` allows.
    fn start(&self, site: Arc<Site>, sender: SampleSender, connections: &mut SharedConnections) -> Task;

    /// How long a reading of a feed or a cooling loop stays fresh. Leased caps and flow control by pressure
    /// are refused on a source that returns `None`.
    fn stale_after(&self, _point: SignalId) -> Option<Span> {
        None
    }

    /// Warnings for `check` to print about the source's secrets and certificates.
    fn warnings(&self) -> Vec<String> {
        Vec::new()
    }

    /// The points whose read-back would be only a broker's echo of our own message.
    fn echoed_points(&self) -> Vec<Point> {
        Vec::new()
    }
}

/// What the sources of one protocol share, such as the one connection that a Modbus gateway accepts.
#[derive(Default)]
pub struct SharedConnections(HashMap<TypeId, Box<dyn Any>>);

impl SharedConnections {
    pub fn get<T: Default + 'static>(&mut self) -> &mut T {
        let value = self.0.entry(TypeId::of::<T>()).or_insert_with(|| Box::new(T::default()));
        value.downcast_mut().expect("each value is stored under its own type")
    }
}
