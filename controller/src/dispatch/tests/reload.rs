use super::{Devices, TestRig};
use crate::dispatch::Order;

fn reason_not_to_write(rig: &TestRig) -> Option<String> {
    rig.dispatcher().reload_blocker(&rig.bench.site, &rig.bench.site)
}

#[test]
fn what_is_let_go_returns_to_safe_and_the_rest_stays() {
    let mut rig = TestRig::caps("mode: auto");
    let gpu = rig.run(30).bench.site.entity("n1/gpu0").unwrap();
    rig.bench.engine.dispatcher_mut().unwrap().release([gpu].into());
    assert_eq!(rig.run(5).sent_to("n1/gpu0.power_cap"), [500.0, 300.0]);
    assert!(rig.run(60).bench.value("n2/gpu0.power_cap") >= Some(500.0));
    assert_eq!((rig.bench.value("n1/gpu0.power_cap"), reason_not_to_write(&rig)), (Some(300.0), None));
}

#[test]
fn a_device_that_keeps_a_loosened_value_is_not_given_up() {
    for devices in [Devices::Refuse, Devices::Ignore] {
        let mut rig = TestRig::cooling("mode: auto");
        let cooling = rig.run(10).bench.site.entity("c").unwrap();
        rig.devices = devices;
        rig.bench.engine.dispatcher_mut().unwrap().release([cooling].into());
        assert!(reason_not_to_write(rig.run(60)).unwrap().starts_with("c.supply_setpoint has not confirmed"));
    }
}

#[test]
fn a_stop_that_is_not_stored_is_not_given_up() {
    let mut rig = TestRig::cooling("mode: auto");
    rig.run(10).is_disk_full = true;
    assert!(reason_not_to_write(rig.order(Order::Stop).run(10)).unwrap().contains("cannot be stored"));
    rig.is_disk_full = false;
    assert_eq!(reason_not_to_write(rig.run(10)), None);
}
