mod loads;
mod outages;
mod room;
mod true_hall;

use crate::testing::Bench;

fn after(site: &str, values: &[(&str, f64)]) -> Bench {
    let mut bench = Bench::new(site, "");
    bench.set(values).tick();
    bench.tick();
    bench
}

/// All the room for new load.
fn room(bench: &Bench) -> f64 {
    bench.site.feeds.iter().filter_map(|feed| bench.value(&format!("{}.room", feed.id))).sum()
}
