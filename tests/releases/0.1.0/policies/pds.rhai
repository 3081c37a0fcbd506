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
    let stranded = surplus(feed, window) - margin * feed.limit;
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
        if node.limits.gpu_cap.has("max") && !node.shares_power {
            propose_power_cap(node, node.limits.gpu_cap.max);
        }
    }
}

// `spare` is the headroom that no partner or child feed has counted already.
fn surplus(feed, window) {
    let spare = feed.spare.min(window);
    if !feed.unused_power.mapped {
        return spare;
    }
    let factor = server_factor(feed, window);
    let at_caps = spare_at_caps(feed, window, factor);
    // Where work reaches the caps, the next job may do so on any GPU.
    if feed.pinned_gpus.mapped && feed.pinned_gpus.max(window) >= param("pinned", 0.1) * feed.gpu_count {
        return at_caps;
    }
    // Idle and throttled GPUs will draw their watts once they can, so those are not this pattern's.
    if feed.idle_power.mapped {
        spare -= factor * feed.idle_power.mean(window);
    }
    if feed.throttled_power.mapped {
        spare -= factor * feed.throttled_power.mean(window);
    }
    max(spare, at_caps)
}

// The watts that stay spare with every GPU at its cap. Either figure alone could be too high.
fn spare_at_caps(feed, window, factor) {
    let at_the_peak = feed.spare.min(window) - factor * feed.unused_power.min(window);
    min(at_the_peak, feed.spare.mean(window) - factor * feed.unused_power.mean(window))
}

// A server draws more than its GPUs do. Their swings show by how much.
fn server_factor(feed, window) {
    let most = param("server_factor", 1.3);
    let swing = feed.gpu_power.stddev(window);
    if swing > 0.01 * feed.limit { min(most, max(feed.headroom.stddev(window) / swing, 1.0)) } else { most }
}
