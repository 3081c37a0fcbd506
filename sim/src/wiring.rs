//! Which of the simulated plant's points can be written, and how.

use unstrand_model::signal::Signal;
use unstrand_model::site::Site;
use unstrand_model::time::Span;
use unstrand_model::wiring::{Route, Wiring};

pub(crate) const METER_STALE_AFTER: Span = Span::seconds(3);

pub fn plant_wiring(site: &Site) -> Wiring {
    let mut wiring = Wiring::default();
    wiring.routes.extend(site.gpu_ids().map(|gpu| (Signal::PowerCap.of(gpu), Route::Agent)));
    for id in site.loop_ids() {
        let flow = if site[id].dp.max.is_some() { Signal::DpSetpoint } else { Signal::FlowSetpoint };
        wiring.routes.extend(
            [Signal::SupplySetpoint, flow, Signal::Heartbeat]
                .map(|signal| (signal.of(id), Route::Direct(None))),
        );
        wiring.stale_after.insert(Signal::Flow.of(id), site.tick * 5);
    }
    wiring.stale_after.extend(site.feed_ids().map(|feed| (Signal::Power.of(feed), METER_STALE_AFTER)));
    wiring
}
