//! The room that the model offers, against the true loads of random halls.

use proptest::prelude::*;

use super::true_hall::{Load, TrueHall, halls};
use crate::testing::{Bench, seeded};

/// The new loads that the control loop's fast allocation offers room for, and those that the linear programme
/// offers room for.
fn offers(hall: &TrueHall) -> [(Vec<Load>, f64); 2] {
    let mut bench = Bench::new(&hall.site_file(), "");
    let readings = hall.readings();
    bench.set(&Vec::from_iter(readings.iter().map(|(name, value)| (name.as_str(), *value))));
    bench.tick();
    bench.tick();
    let state = bench.engine.state();
    let (room, quick) = state.room();
    [quick.to_vec(), room.best(|_| true)].map(|watts| {
        let load = |(place, watts): (&unstrand_model::site::power::Place, &Option<f64>)| {
            let cords: Vec<_> = place.connection.feeds().iter().map(|feed| feed.index()).collect();
            hall.new_load(&cords, watts.unwrap_or(0.0))
        };
        (bench.site.power.places.all.iter().zip(&watts).map(load).collect(), watts.iter().flatten().sum())
    })
}

proptest! {
    #![proptest_config(seeded(1000))]

    #[test]
    fn no_offered_watt_overloads_a_phase_whichever_meters_are_missing(hall in halls(0.3..1.0)) {
        for (loads, _) in offers(&hall) {
            prop_assert_eq!(hall.overload(&loads), None);
        }
    }

    #[test]
    fn a_fully_metered_hall_is_offered_nearly_all_of_its_true_room(hall in halls(Just(1.0))) {
        let [(quick, _), (best, watts)] = offers(&hall);
        prop_assert_eq!(hall.overload(&quick).or(hall.overload(&best)), None);
        // Losing a feed can also reduce the transformer's load, which the model ignores. That reduction is at
        // most half the load times the difference in efficiency.
        let uncounted = if hall.has_opposite_effects_on_transformer() { 0.05 * hall.total() } else { 0.0 };
        prop_assert!(watts >= (0.95 * hall.room()).min(hall.room() - uncounted) - 1.0, "{watts} of {} W", hall.room());
    }
}
