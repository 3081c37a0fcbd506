use super::TestRig;
use crate::dispatch::{GainTotal, Gains, Order};
use crate::testing::assert_near;

fn gains(rig: &mut TestRig) -> Gains {
    rig.dispatcher().gains(&rig.bench.engine.state())
}

fn total(expected: f64, measured: f64) -> Option<GainTotal> {
    Some(GainTotal { expected_watts: Some(expected), measured_watts: Some(measured) })
}

#[test]
fn a_cap_gains_only_what_is_drawn_beyond_the_former_one_and_a_cut_is_a_loss() {
    let mut rig = TestRig::caps("mode: auto");
    assert_eq!(gains(&mut rig), Gains::default());
    assert_eq!(gains(rig.run(30)).computing, total(200.0, 0.0));
    rig.set("gpus.power", 460.0).restart();
    assert_eq!(gains(rig.run(30)).computing, total(200.0, 120.0));
    assert_eq!(
        gains(rig.order(Order::Stop).set("gpus.power", 300.0).run(60)).computing,
        total(-200.0, -200.0)
    );
    rig.bench.unset("n1/gpu0.power");
    assert_eq!(gains(rig.run(30)).computing.unwrap().measured_watts, None);
}

#[test]
fn a_change_of_load_is_not_taken_for_a_saving_and_a_change_is_forgotten_once_undone() {
    let site = "cooling_loops: [{ id: c, supply_temp: { min: 18 C, max: 30 C, safe: 20 C } }]
act: { supply_temp: { mode: auto, step: 1 K, every: 30s } }";
    let values = [
        ("c.supply_setpoint", 20.0),
        ("c.heartbeat", 0.0),
        ("site.cooling_power", 20e3),
        ("site.it_power", 100e3),
    ];
    let policy = "fn on_cooling_loop(c) { propose_supply_temp(c, 22, 1000 * (22 - c.supply_setpoint.now)); }";
    let mut rig = TestRig::new(site, policy, &values, 2);
    let cooling = gains(rig.run(20).set("site.cooling_power", 9e3).set("site.it_power", 50e3).run(3000))
        .cooling
        .unwrap();
    assert_near(cooling.expected_watts, 2000.0, 1e-6);
    assert_eq!(cooling.measured_watts, None);
    assert_eq!(gains(rig.order(Order::Stop).run(20)), Gains::default());
}
