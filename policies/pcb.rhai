// PCB, power cap buffering: GPUs pinned at their caps while their feed has watts to spare.
// Remedy: higher caps, as far as the power tree allows.

const EVERY = "1m";
const REPLAY_EVERY = "2h";

fn on_rack(rack) {
    if rack.gpu_count == 0 {
        return;
    }
    let window = param("window", "1h");
    let margin = param("margin", 0.05); // share of the feed's limit that is never claimed
    let pinned = rack.pinned_gpus.mean(window);
    if pinned < param("pinned", 0.25) * rack.gpu_count || rack.feeds.is_empty() {
        return;
    }

    // Of redundant feeds, one holds the spare watts of all.
    let feed = rack.feeds[0];
    for partner in feed.partners {
        if partner.spare.min(window) > feed.spare.min(window) {
            feed = partner;
        }
    }
    let surplus = feed.spare.min(window) - margin * feed.limit - claimed(feed, window);
    // Every pinned GPU on the feed wants the same watts.
    let wanted = rack.pinned_power.mean(window);
    let stranded = wanted * min(surplus / max(feed.pinned_power.mean(window), wanted), 1.0);
    if stranded < param("least", 0.10) * rack.gpu_power.mean(window) {
        return;
    }

    let message = `${pinned.round().to_int()} of its ${rack.gpu_count} GPUs are held by their caps, `
        + `while ${feed.id} has ${watts(surplus)} to spare`;
    let remedy = `Raise the GPU caps of ${rack.id} by up to ${watts(stranded / rack.gpu_count)} each`;
    finding("PCB", message, #{ stranded: stranded, remedy: remedy, part_of: ["PDS", feed] });
    for node in rack.nodes {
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
