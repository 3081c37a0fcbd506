use super::Desk;
use crate::act::{Event, Reflex};
use crate::agent::CapOrder;
use crate::entity::NodeId;
use crate::input::{Command, Sample};
use crate::testing::inputs;
use crate::time::Span;

/// Both caps stand at 500 W, above their safe 300 W.
fn armed() -> (Desk, Reflex) {
    let mut desk = Desk::caps("mode: auto");
    let mut reflex = Reflex::new(desk.run(60).bench.site.clone());
    reflex.arm(desk.dispatcher.arming(&desk.bench.controller));
    (desk, reflex)
}

fn reading(desk: &Desk, watts: f64) -> Sample {
    inputs(&desk.bench.site, desk.bench.now, &[("f.power", watts)]).samples[0]
}

fn cuts(desk: &Desk, reflex: &mut Reflex, sample: Sample) -> Vec<Command> {
    let mut sent = Vec::new();
    reflex.hear(sample, desk.bench.now, &mut |command| sent.push(command));
    sent
}

fn cap(desk: &Desk, node: &str, value: f64) -> Command {
    Command::Set { point: desk.bench.site.point(&format!("{node}/gpu0.power_cap")).unwrap(), value }
}

#[test]
fn an_overload_is_cut_without_a_step_and_journalled_at_the_next_though_it_has_passed() {
    let (mut desk, mut reflex) = armed();
    let sent = cuts(&desk, &mut reflex, reading(&desk, 3001.0));
    assert_eq!(sent, [cap(&desk, "n1", 300.0), cap(&desk, "n2", 300.0)]);
    assert_eq!(cuts(&desk, &mut reflex, reading(&desk, 3500.0)), []);

    sent.into_iter().for_each(|command| desk.deliver(command));
    (desk.audit, desk.feedback.overloads) = (Vec::new(), reflex.take_overloads());
    assert_eq!(desk.run(2).events(), [Event::ProtectiveWrite, Event::Confirmed]);
    assert!(desk.audit[0].why.starts_with("f is over its limit") && desk.audit[0].from == Some(500.0));
}

#[test]
fn no_reading_that_the_state_would_distrust_cuts_anything() {
    let (desk, mut reflex) = armed();
    let over = reading(&desk, 3500.0);
    for sample in [
        reading(&desk, 1e9),
        Sample { time: over.time + Span(1), ..over },
        Sample { time: over.time - Span::minutes(1), ..over },
        reading(&desk, 3000.0),
        Sample { time: over.time - Span(1), ..over },
    ] {
        assert_eq!(cuts(&desk, &mut reflex, sample), [], "{sample:?}");
    }
    assert_eq!(cuts(&desk, &mut reflex, over).len(), 2);
}

#[test]
fn a_tick_under_way_undoes_no_cut_and_a_cut_raises_no_cap() {
    let (desk, mut reflex) = armed();
    assert!(reflex.lets_pass(&cap(&desk, "n1", 250.0)));
    assert_eq!(cuts(&desk, &mut reflex, reading(&desk, 3500.0)), [cap(&desk, "n2", 300.0)]);
    assert!(!reflex.lets_pass(&cap(&desk, "n2", 600.0)) && reflex.lets_pass(&cap(&desk, "n2", 200.0)));
    reflex.take_overloads();
    assert!(reflex.lets_pass(&cap(&desk, "n2", 600.0)));
}

#[test]
fn with_nothing_left_to_cut_it_holds_back_no_order_to_an_agent() {
    let mut desk = Desk::caps("mode: auto");
    let (mut reflex, node) = (Reflex::new(desk.run(60).bench.site.clone()), NodeId::new(0));
    reflex.arm(desk.dispatcher.arming(&desk.bench.controller));
    reflex.lets_pass(&cap(&desk, "n1", 250.0));
    cuts(&desk, &mut reflex, reading(&desk, 3500.0));
    let order = CapOrder {
        epoch: 1,
        sequence: 1,
        boot: 1,
        uptime_ms: 0,
        caps: vec![Some(200.0)],
        lease: None,
        cut: None,
    };
    assert!(reflex.lets_pass(&Command::Agent { node, order: order.clone() }));
    assert!(!reflex.lets_pass(&Command::Agent { node: NodeId::new(1), order }));
}
