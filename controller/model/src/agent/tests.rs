use super::{Agent, CapOrder, Lease, Rejection};
use crate::time::Span;

const BOOT: u64 = 7;

/// A node with one GPU that accepts every cap.
struct Node {
    agent: Agent,
    cap: f64,
}

impl Node {
    fn boot(cap: f64, remembered: &[f64]) -> Self {
        let mut node = Self { agent: Agent::new(1, Some(450.0), BOOT, remembered), cap };
        node.at(0);
        node
    }

    fn at(&mut self, second: i64) -> f64 {
        for _ in 0..2 {
            self.cap =
                self.agent.caps_to_set(&[Some(self.cap)], Span::seconds(second))[0].unwrap_or(self.cap);
        }
        self.cap
    }

    fn take(&mut self, order: &CapOrder, second: i64) -> Result<f64, Rejection> {
        self.agent.receive(order, Span::seconds(second)).map(|()| self.at(second))
    }
}

/// An order based on the status that the agent sent at `second`.
fn order(sequence: u64, second: i64, cap: f64) -> CapOrder {
    CapOrder {
        epoch: 2,
        sequence,
        boot: BOOT,
        uptime_ms: 1000 * second,
        caps: vec![Some(cap)],
        lease: None,
        cut: None,
    }
}

fn leased(sequence: u64, second: i64, cap: Option<f64>) -> CapOrder {
    CapOrder {
        caps: vec![cap],
        lease: Some(Lease { ms: 5000, fallback: 450.0 }),
        ..order(sequence, second, 0.0)
    }
}

#[test]
fn at_boot_it_lowers_to_the_safe_or_the_remembered_cap_and_raises_nothing() {
    let cases = [(700.0, &[][..]), (300.0, &[]), (700.0, &[250.0]), (700.0, &[600.0])];
    assert_eq!(cases.map(|(cap, remembered)| Node::boot(cap, remembered).cap), [450.0, 300.0, 250.0, 450.0]);
}

#[test]
fn late_replayed_and_out_of_order_commands_are_rejected() {
    let mut node = Node::boot(700.0, &[]);
    assert_eq!(node.take(&order(5, 20, 300.0), 21), Ok(300.0));
    let rejected = [
        (order(5, 20, 700.0), Rejection::OutOfOrder),
        (order(4, 20, 700.0), Rejection::OutOfOrder),
        (order(6, 11, 700.0), Rejection::Late),
        (order(6, 23, 700.0), Rejection::Late),
        (leased(6, 17, Some(700.0)), Rejection::Late),
        (CapOrder { uptime_ms: i64::MIN, ..order(6, 0, 700.0) }, Rejection::Late),
        (CapOrder { epoch: 1, ..order(6, 21, 700.0) }, Rejection::OlderEpoch),
        (CapOrder { boot: 8, ..order(6, 21, 700.0) }, Rejection::OtherBoot),
        (order(6, 21, f64::NAN), Rejection::Invalid),
        (CapOrder { caps: vec![Some(400.0); 2], ..order(6, 21, 0.0) }, Rejection::Invalid),
    ];
    for (order, why) in rejected {
        assert_eq!((node.take(&order, 22), node.at(22)), (Err(why), 300.0));
    }
    assert_eq!(node.take(&CapOrder { epoch: 3, ..order(1, 22, 500.0) }, 23), Ok(500.0));
}

#[test]
fn a_lease_counts_from_the_status_that_it_rests_on_and_is_not_revived() {
    let mut node = Node::boot(700.0, &[]);
    assert_eq!(node.take(&leased(1, 10, Some(650.0)), 12), Ok(650.0));
    assert_eq!(node.take(&leased(2, 13, None), 14), Ok(650.0));
    assert_eq!(node.at(17), 650.0);
    assert_eq!(node.take(&leased(3, 18, None), 19), Ok(450.0));
}

#[test]
fn the_end_of_a_lease_raises_no_cap() {
    let mut node = Node::boot(700.0, &[]);
    node.take(&leased(1, 10, Some(300.0)), 10).unwrap();
    assert_eq!((node.at(100), node.agent.boot_caps()), (300.0, vec![300.0]));
}

#[test]
fn a_cap_without_a_lease_stands_until_the_driver_reloads_or_the_agent_exits() {
    let upsets: [fn(&mut Node); 2] = [|node| node.cap = 700.0, |node| node.agent.expire_lease()];
    for upset in upsets {
        let mut node = Node::boot(700.0, &[]);
        node.take(&order(1, 10, 600.0), 10).unwrap();
        assert_eq!(node.at(1000), 600.0);
        upset(&mut node);
        assert_eq!(node.at(1001), 450.0);
    }
}

#[test]
fn without_a_safe_cap_it_only_reads() {
    let mut node = Node { agent: Agent::new(1, None, BOOT, &[200.0]), cap: 700.0 };
    assert_eq!((node.take(&order(1, 0, 300.0), 0), node.at(1)), (Err(Rejection::ReadOnly), 700.0));
}

#[test]
fn a_cut_only_lowers_and_leaves_the_sequence_alone() {
    let (mut node, cut) =
        (Node::boot(700.0, &[]), |watts| CapOrder { cut: Some(watts), ..order(0, 1, 700.0) });
    assert_eq!(node.take(&order(5, 1, 600.0), 1), Ok(600.0));
    assert_eq!(node.take(&CapOrder { epoch: 1, ..cut(450.0) }, 2), Err(Rejection::OlderEpoch));
    assert_eq!([450.0, 650.0].map(|watts| node.take(&cut(watts), 2)), [Ok(450.0); 2]);
    assert_eq!(node.take(&order(5, 1, 600.0), 3), Err(Rejection::OutOfOrder));
}
