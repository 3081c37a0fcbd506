//! What a whole period's readings show.

use indexmap::IndexMap;

use crate::entity::{Entity, FeedId};
use crate::signal::{Signal, SignalId};
use crate::site::Site;
use crate::state::Summary;
use crate::time::Span;

pub(super) struct Period<'a> {
    pub site: &'a Site,
    pub length: Span,
    pub summaries: &'a IndexMap<SignalId, Summary>,
}

impl Period<'_> {
    /// The least that a feed's headroom or spare can have been. While one meter was blank these had no value,
    /// but a peak on any other meter that counts still bounds them.
    pub fn least(&self, id: SignalId) -> Option<f64> {
        let Entity::Feed(feed) = id.entity else { return None };
        let bounds = self
            .site
            .upstream(feed)
            .filter_map(|above| Some(self.site[above].limit.0 - self.least_peak(above)?));
        Some(bounds.fold(self.summaries.get(&id)?.min, f64::min))
    }

    /// The highest reading of a feed, or of a partner whose whole load would move to it.
    fn least_peak(&self, feed: FeedId) -> Option<f64> {
        let transfers = self.site[feed].failures.iter().flat_map(|failure| &failure.transfers);
        let whole = transfers.filter(|transfer| {
            transfer.racks.iter().filter(|rack| rack.1 == 1.0).count() == self.site[transfer.from].racks.len()
        });
        let meters = whole.map(|transfer| transfer.from).chain([feed]);
        meters.filter_map(|meter| Some(self.summaries.get(&Signal::Power.of(meter))?.max)).reduce(f64::max)
    }
}
