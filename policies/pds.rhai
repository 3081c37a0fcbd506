// PDS, power distribution stranding: a feed that stays well below its limit.
// Remedy: higher GPU caps, as far as the power tree allows.

const EVERY = "1m";
const REPLAY_EVERY = "2h";

fn on_feed(feed) {
    let window = param("window", "1h");
    let margin = param("margin", 0.05); // share of the limit that is never claimed
    let least = param("least", 0.10);   // share of the limit that is worth a finding
    if margin < 0 || margin >= 1 {
        throw "`margin` is a share of the limit; write 0.05 or 5%";
    }

    let headroom = feed.headroom.min(window);
    // `spare` is the headroom that no partner or child feed has counted already.
    let stranded = feed.spare.min(window) - margin * feed.limit - claimed(feed, window);
    if stranded < least * feed.limit {
        return;
    }

    let message = `${watts(headroom)} of its ${watts(feed.limit)} stayed unused for ${window}`;
    if !feed.partners.is_empty() {
        message += `, even with a partner lost`;
    }
    if feed.has("static_cap") {
        message += `; its static cap is ${percent(feed.static_cap / feed.limit)}`;
    }
    let remedy = `Give the spare power of ${feed.id} to higher GPU caps or to more machines`;
    finding("PDS", message, #{ stranded: stranded, remedy: remedy });

    for node in feed.nodes {
        if node.limits.gpu_cap.has("max") {
            propose_power_cap(node, node.limits.gpu_cap.max);
        }
    }
}

// What idle and throttled GPUs will draw once they can, beyond the peak that the feed has seen.
fn claimed(feed, window) {
    let at_gpus = 0.0;
    if feed.idle_power.mapped {
        at_gpus += feed.idle_power.min(window);
    }
    if feed.throttled_power.mapped {
        at_gpus += feed.throttled_power.mean(window);
    }
    // A server draws more than its GPUs do. Their swings show by how much.
    let factor = param("server_factor", 1.3);
    if at_gpus > 0 && feed.gpu_power.stddev(window) > 0.01 * feed.limit {
        factor = min(factor, max(feed.failover_power.stddev(window) / feed.gpu_power.stddev(window), 1.0));
    }
    at_gpus * factor
}
