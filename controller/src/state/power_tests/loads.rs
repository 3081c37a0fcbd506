//! What feeds carry, and the room that leaves, in halls that can be worked out by hand.

use super::{after, room};
use crate::testing::assert_near;

#[test]
fn a_catcher_lets_each_ups_run_full() {
    let site =
        "feeds: [{ id: a, limit: 100 kW }, { id: b, limit: 100 kW }, { id: c, limit: 100 kW, catcher: true }]
racks: [{ id: r1, feeds: [a, c] }, { id: r2, feeds: [b, c] }]";
    let bench = after(site, &[("a.power", 70e3), ("b.power", 40e3), ("c.power", 0.0)]);
    assert_eq!(bench.value("c.failover_power"), Some(70e3));
    assert_near(Some(room(&bench)), 30e3 + 60e3, 1.0);
}

#[test]
fn four_make_three() {
    let pairs = ["ab", "ac", "ad", "bc", "bd", "cd"];
    let racks = pairs.map(|pair| format!("{{ id: {pair}, feeds: [{}, {}] }}", &pair[..1], &pair[1..]));
    let feeds = ["a", "b", "c", "d"].map(|feed| format!("{{ id: {feed}, limit: 100 kW }}"));
    let site = format!("feeds: [{}]\nracks: [{}]", feeds.join(", "), racks.join(", "));
    let names = pairs.map(|rack| format!("{rack}.power"));
    let of_feeds = ["a.power", "b.power", "c.power", "d.power"].map(|name| (name, 60e3));
    let bench = after(&site, &[&names.each_ref().map(|name| (name.as_str(), 40e3))[..], &of_feeds].concat());
    assert_eq!(bench.value("a.failover_power"), Some(80e3));
    assert_near(Some(room(&bench)), 300e3 - 240e3, 1.0);
}

#[test]
fn unlisted_load_may_have_a_second_cord_unless_the_partner_is_declared_to_take_none() {
    let site = |other| {
        format!(
            "feeds: [{{ id: a, limit: 100 kW, other_load: 30 kW }}, {{ id: b, limit: 100 kW{other} }},
  {{ id: pa, parent: a, limit: 200 kW }}, {{ id: pb, parent: b, limit: 200 kW }}]
racks: [{{ id: r, feeds: [pa, pb] }}]"
        )
    };
    let values = [("a.power", 50e3), ("b.power", 20e3), ("pa.power", 20e3), ("pb.power", 20e3)];
    assert_eq!(after(&site(""), &values).value("b.failover_power"), Some(70e3));
    assert_eq!(after(&site(", other_load: 0 W"), &values).value("b.failover_power"), Some(40e3));
}

#[test]
fn new_load_brings_its_losses_whether_they_are_declared_or_measured() {
    for efficiency in [", efficiency: 90%", ""] {
        let site = format!(
            "feeds: [{{ id: t, limit: 1000 kW }}, {{ id: ups, parent: t, limit: 2 MW{efficiency} }}]"
        );
        let bench = after(&site, &[("t.power", 500e3), ("ups.power", 450e3)]);
        assert_near(Some(room(&bench)), 450e3, 1.0);
    }
}

#[test]
fn a_rating_in_kva_counts_at_its_own_power_factor_or_else_at_the_sites_lowest() {
    let site = "feeds: [{ id: f, limit: 500 kVA, power_factor: 0.9 }, { id: g, limit: 500 kVA }]";
    let bench = after(site, &[("f.power", 400e3), ("g.power", 400e3)]);
    assert_eq!((bench.value("f.headroom"), bench.value("g.headroom")), (Some(50e3), Some(50e3)));
}

#[test]
fn amps_add_up_by_phase() {
    let site = "feeds: [{ id: a, limit: 100 A, voltage: 400 V, phases: 3 }, { id: b, limit: 100 A, voltage: 400 V, phases: 3 }]
racks: [{ id: r, feeds: [a, b] }]";
    let amps = |a: [f64; 3], b: [f64; 3]| {
        let names =
            ["a.current_l1", "a.current_l2", "a.current_l3", "b.current_l1", "b.current_l2", "b.current_l3"];
        let bench = after(site, &Vec::from_iter(names.into_iter().zip(a.into_iter().chain(b))));
        bench.value("a.failover_power").map(|watts| watts / 400.0 / 3f64.sqrt())
    };
    assert_near(amps([40.0, 10.0, 10.0], [40.0, 10.0, 10.0]), 80.0, 1e-6);
}

#[test]
fn the_contract_is_a_limit_like_a_feeds() {
    let site = "contracted_power: 120 kW\nfeeds: [{ id: a, limit: 100 kW }, { id: b, limit: 100 kW }]";
    assert_near(Some(room(&after(site, &[("a.power", 50e3), ("b.power", 40e3)]))), 30e3, 1.0);
}

#[test]
fn a_mechanical_board_loads_its_transformer_but_takes_no_racks_and_none_of_the_contract() {
    let site = "contracted_power: 400 kW
feeds: [{ id: t, limit: 1 MW }, { id: ups, parent: t, limit: 600 kW }, { id: mech, parent: t, limit: 900 kW, mechanical: true }]
racks: [{ id: r, feeds: [ups] }]";
    let room_beside = |mech: f64| {
        room(&after(site, &[("t.power", 300e3 + mech), ("ups.power", 300e3), ("mech.power", mech)]))
    };
    assert_eq!((room_beside(200e3), room_beside(650e3)), (100e3, 50e3));
}

#[test]
fn listing_a_halls_pdus_does_not_lessen_its_room() {
    let ups = "{ id: a, limit: 500 kW }, { id: b, limit: 500 kW }";
    let plain = format!("feeds: [{ups}]\nracks: [{{ id: r, feeds: [a, b] }}]");
    let detailed = format!(
        "feeds: [{ups}, {{ id: pa, parent: a, limit: 45 kW }}, {{ id: pb, parent: b, limit: 45 kW }}]
racks: [{{ id: r, feeds: [pa, pb] }}]"
    );
    let values = ["a.power", "b.power", "pa.power", "pb.power"].map(|name| (name, 20e3));
    assert_near(Some(room(&after(&plain, &values[..2]))), 460e3, 1.0);
    assert_near(Some(room(&after(&detailed, &values))), 460e3, 1.0);
}
