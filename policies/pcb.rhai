// PCB, power cap buffering: GPUs pinned at their caps while their feed has watts to spare.
// Remedy: higher caps, as far as the power tree allows.

const EVERY = "1m";
const REPLAY_EVERY = "2h";

declare_param("window", "1h", "duration", "The time over which the pattern is judged.");
declare_param("margin", 0.05, "share", "The share of every limit, the contract too, that is never claimed.");
declare_param("pinned", 0.25, "share",
    "The share of a rack's busy GPUs that must be held by their caps for a finding.");
declare_param("least_pinned", 0.25, "number",
    "The fewest GPUs, on average, that must be held by their caps for a finding.");
declare_param("least", 25, "W", "The power that must be stranded, for each such GPU, for a finding.");
declare_param("pinned_draw", 0.95, "share",
    "Without a throttle flag, a GPU that draws this share of its cap is held by it, in every policy.");
declare_param("server_factor", 1.3, "number",
    "The most that a server draws for each watt of its GPUs. Where the load swings, the factor is measured.");
declare_param("least_swing", 0.01, "share",
    "The factor is measured once the GPUs' power swings by this share of the feeds' capacity.");

// Where `act` shares power, every GPU asks for all that it can take, and the solver says what fits.
fn on_node(node) {
    if node.shares_power && node.limits.gpu_cap.has("max") {
        propose_power_cap(node, node.limits.gpu_cap.max);
    }
}

fn on_rack(rack) {
    if rack.gpu_count == 0 {
        return;
    }
    let window = param("window");
    let pinned = rack.pinned_gpus.mean(window);
    let busy = rack.gpu_count - rack.idle_gpus.mean(window);
    if pinned < max(param("pinned") * busy, param("least_pinned")) || rack.feeds.is_empty() {
        return;
    }
    // GPUs with no thermal margin could not use more.
    if rack.thermal_margin.mapped && rack.thermal_margin.mean(window) < 0 {
        return;
    }

    let feed = rack.feeds[0];
    let has_catcher = false;
    for cord in rack.feeds {
        has_catcher = has_catcher || cord.catcher;
        if feed.catcher {
            feed = cord;
        }
    }
    let budget = budget_of_partners(feed, window);
    // Behind a catcher, a feed cannot lend its room to the others.
    if has_catcher {
        let own = budget_of(feed, feed.headroom.min(window), feed.headroom.mean(window), window);
        if own.granted < budget.granted {
            budget = own;
        }
    }
    let stranded = rack.pinned_power.mean(window) * budget.granted;
    if stranded < param("least") * pinned {
        return;
    }

    let message = `on average ${pinned.ceiling().to_int()} of its ${rack.gpu_count} GPUs are held by their caps, `
        + `while ${feed.id} has ${watts(budget.to_spare)} to spare`;
    let remedy = `Raise the GPU caps of ${rack.id} by up to ${watts(stranded / pinned)} each`;
    finding("PCB", message, #{ stranded: stranded, remedy: remedy, part_of: ["PDS", feed.head] });
    for node in rack.nodes {
        if node.limits.gpu_cap.has("max") && !node.shares_power {
            propose_power_cap(node, node.limits.gpu_cap.max);
        }
    }
}

// One feed of a redundant set reports the spare power of the whole set.
fn budget_of_partners(feed, window) {
    let reporter = feed;
    for partner in feed.partners {
        if partner.spare.min(window) > reporter.spare.min(window) {
            reporter = partner;
        }
    }
    budget_of(feed.redundant_set, reporter.spare.min(window), reporter.spare.mean(window), window)
}

// The power that stays spare with every GPU of `load` at its cap, and what share it is of the power that the
// pinned GPUs could use.
fn budget_of(load, least_spare, mean_spare, window) {
    // A server draws more than its GPUs do.
    let factor = server_factor(load, window, param("server_factor"), param("least_swing") * load.limit);
    // Either figure alone could be too high.
    let at_peak = least_spare - factor * load.unused_power.min(window);
    let on_average = mean_spare - factor * load.unused_power.mean(window);
    let to_spare = min(at_peak, on_average) - param("margin") * load.limit;
    let wanted = max(load.pinned_power.mean(window), 1.0);
    #{ to_spare: to_spare, granted: min(to_spare / factor / wanted, 1.0) }
}
