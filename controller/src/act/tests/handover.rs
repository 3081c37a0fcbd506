use super::{Desk, Devices};
use crate::act::Order;

fn objection(desk: &Desk) -> Option<String> {
    desk.dispatcher.objection_to_reload(&desk.bench.site, &desk.bench.site)
}

#[test]
fn what_is_let_go_returns_to_safe_and_the_rest_stays() {
    let mut desk = Desk::caps("mode: auto");
    let gpu = desk.run(30).bench.site.entity("n1/gpu0").unwrap();
    desk.dispatcher.let_go([gpu].into());
    assert_eq!(desk.run(5).sent_to("n1/gpu0.power_cap"), [500.0, 300.0]);
    assert!(desk.run(60).bench.value("n2/gpu0.power_cap") >= Some(500.0));
    assert_eq!((desk.bench.value("n1/gpu0.power_cap"), objection(&desk)), (Some(300.0), None));
}

#[test]
fn a_device_that_keeps_a_loosened_value_is_not_given_up() {
    for devices in [Devices::Refuse, Devices::Ignore] {
        let mut desk = Desk::cooling("mode: auto");
        let cooling = desk.run(10).bench.site.entity("c").unwrap();
        desk.devices = devices;
        desk.dispatcher.let_go([cooling].into());
        assert!(objection(desk.run(60)).unwrap().starts_with("c.supply_setpoint has not confirmed"));
    }
}

#[test]
fn a_stop_that_is_not_stored_is_not_given_up() {
    let mut desk = Desk::cooling("mode: auto");
    desk.run(10).is_disk_full = true;
    assert!(objection(desk.order(Order::Stop).run(10)).unwrap().contains("cannot be stored"));
    desk.is_disk_full = false;
    assert_eq!(objection(desk.run(10)), None);
}
