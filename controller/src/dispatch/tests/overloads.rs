//! What the controller learns from an overload.

use super::TestRig;

/// Runs 32 busy GPUs beside an unlisted load, and returns the feed's load and the caps of each second.
fn run(rig: &mut TestRig, unlisted: f64, seconds: usize) -> Vec<(f64, f64)> {
    let second = |_| {
        let cap = rig.run(1).sent.last().map_or(500.0, |(_, cap)| *cap);
        let load = 7900.0 + unlisted + 32.0 * cap;
        rig.set("gpus.power", cap).set("f.power", load);
        (load, cap)
    };
    (0..seconds).map(second).collect()
}

#[test]
fn an_unlisted_load_is_shed_once_and_no_more_than_is_needed_until_it_goes() {
    let site = "feeds: [{ id: f, limit: 24 kW, other_load: 3900 W }]\nracks: [{ id: r, feeds: [f] }]
nodes: [{ id: 'n[1-4]', rack: r, gpus: 8, overhead: 1 kW, gpu_cap: { min: 100 W, max: 700 W, safe: 500 W } }]
act: { power_cap: { mode: auto } }";
    let caps = Vec::from_iter((0..32).map(|gpu| format!("n{}/gpu{}.power_cap", gpu / 8 + 1, gpu % 8)));
    let mut rig = TestRig::new(site, "", &Vec::from_iter(caps.iter().map(|name| (name.as_str(), 500.0))), 32);
    run(&mut rig, 0.0, 31);
    let seconds = run(&mut rig, 2400.0, 200);
    assert!(rig.has_alert("overload"));
    let seconds = [seconds, run(&mut rig, 2400.0, 1000)].concat();
    // 428 W would just fit.
    assert!(seconds[3..].iter().all(|&(load, cap)| load <= 24e3 && cap >= 410.0), "{seconds:?}");
    // A rise of under 10 W is not worth a write.
    assert!(run(&mut rig, 0.0, 600)[599].1 > 490.0 && rig.alerts().is_empty());
}
