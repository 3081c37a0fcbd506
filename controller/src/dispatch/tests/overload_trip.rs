use unstrand_model::agent::CapOrder;
use unstrand_model::entity::NodeId;
use unstrand_model::journal::AuditEvent;
use unstrand_model::message::{Command, Sample};
use unstrand_model::time::Span;

use super::TestRig;
use crate::testing::inputs;

/// Both caps stand at 500 W, above their safe 300 W.
fn armed() -> TestRig {
    let mut rig = TestRig::caps("mode: auto");
    rig.run(60);
    rig
}

fn passes(rig: &TestRig, command: &Command) -> bool {
    let mut was_sent = false;
    rig.trip.send_unless_cut(command.clone(), &mut |_| was_sent = true);
    was_sent
}

fn reading(rig: &TestRig, watts: f64) -> Sample {
    inputs(&rig.bench.site, rig.bench.now, &[("f.power", watts)]).samples[0]
}

fn cuts(rig: &TestRig, sample: Sample) -> Vec<Command> {
    let mut sent = Vec::new();
    rig.trip.on_sample(sample, rig.bench.now, &mut |command| sent.push(command));
    sent
}

fn cap(rig: &TestRig, node: &str, value: f64) -> Command {
    Command::Set { point: rig.bench.site.point(&format!("{node}/gpu0.power_cap")).unwrap(), value }
}

#[test]
fn an_overload_is_cut_without_a_step_and_journalled_at_the_next_though_it_has_passed() {
    let mut rig = armed();
    let sent = cuts(&rig, reading(&rig, 3001.0));
    assert_eq!(sent, [cap(&rig, "n1", 300.0), cap(&rig, "n2", 300.0)]);
    assert_eq!(cuts(&rig, reading(&rig, 3500.0)), []);

    sent.into_iter().for_each(|command| rig.deliver(command));
    rig.audit.clear();
    assert_eq!(rig.run(2).events(), [AuditEvent::ProtectiveWrite, AuditEvent::Confirmed]);
    assert!(rig.audit[0].why.starts_with("f is over its limit") && rig.audit[0].from == Some(500.0));
}

#[test]
fn no_reading_that_the_state_would_distrust_cuts_anything() {
    let rig = armed();
    let over = reading(&rig, 3500.0);
    for sample in [
        reading(&rig, 1e9),
        Sample { time: over.time + Span(1), ..over },
        Sample { time: over.time - Span::minutes(1), ..over },
        reading(&rig, 3000.0),
        Sample { time: over.time - Span(1), ..over },
    ] {
        assert_eq!(cuts(&rig, sample), [], "{sample:?}");
    }
    assert_eq!(cuts(&rig, over).len(), 2);
}

#[test]
fn a_tick_under_way_undoes_no_cut_and_a_cut_raises_no_cap() {
    let rig = armed();
    assert!(passes(&rig, &cap(&rig, "n1", 250.0)));
    assert_eq!(cuts(&rig, reading(&rig, 3500.0)), [cap(&rig, "n2", 300.0)]);
    assert!(!passes(&rig, &cap(&rig, "n2", 600.0)) && passes(&rig, &cap(&rig, "n2", 200.0)));
    rig.trip.take_overloads();
    assert!(passes(&rig, &cap(&rig, "n2", 600.0)));
}

#[test]
fn with_nothing_left_to_cut_it_holds_back_no_order_to_an_agent() {
    let (rig, node) = (armed(), NodeId::new(0));

    passes(&rig, &cap(&rig, "n1", 250.0));
    cuts(&rig, reading(&rig, 3500.0));
    let order = CapOrder {
        epoch: 1,
        sequence: 1,
        boot: 1,
        uptime_ms: 0,
        caps: vec![Some(200.0)],
        lease: None,
        cut: None,
    };
    assert!(passes(&rig, &Command::Agent { node, order: order.clone() }));
    assert!(!passes(&rig, &Command::Agent { node: NodeId::new(1), order }));
}

#[test]
fn only_the_load_that_would_move_to_a_feed_overloads_it() {
    let site = "feeds: [{ id: ua, limit: 20 kW }, { id: ub, limit: 20 kW },
  { id: a1, parent: ua, limit: 3 kW }, { id: b1, parent: ub, limit: 3 kW },
  { id: a2, parent: ua, limit: 3 kW }, { id: b2, parent: ub, limit: 3 kW }]
racks: [{ id: r1, feeds: [a1, b1] }, { id: r2, feeds: [a2, b2], other_load: 1 kW }]
nodes: [{ id: n1, rack: r1, gpus: 1, overhead: 2 kW, gpu_cap: { min: 200 W, max: 700 W, safe: 300 W } }]
act: { power_cap: { mode: auto } }";
    let values = [
        ("n1/gpu0.power_cap", 500.0),
        ("n1/gpu0.power", 400.0),
        ("ua.power", 1700.0),
        ("ub.power", 1700.0),
        ("a1.power", 1200.0),
        ("b1.power", 1200.0),
        ("a2.power", 500.0),
        ("b2.power", 500.0),
    ];
    for (meter, watts, is_cut) in
        [("ua.power", 6000.0, false), ("a1.power", 1900.0, true), ("ua.power", 19_000.0, true)]
    {
        let mut rig = TestRig::new(site, "", &values, 1);
        rig.run(10);

        let heard =
            inputs(&rig.bench.site, rig.bench.now, &[&values[2..], &[(meter, watts)]].concat()).samples;
        let cut: Vec<_> = heard.into_iter().flat_map(|sample| cuts(&rig, sample)).collect();
        assert_eq!(!cut.is_empty(), is_cut, "the trip, at {meter} {watts}");
        let mut rig = TestRig::new(site, "", &values, 1);
        assert_eq!(
            !rig.run(10).set(meter, watts).run(30).sent_to(values[0].0).is_empty(),
            is_cut,
            "the dispatcher, at {meter} {watts}"
        );
    }
}
