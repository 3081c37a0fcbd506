// PCB, power cap buffering: GPUs pinned at their caps while their feed has watts to spare.
// Remedy: higher caps, as far as the power tree allows.

const EVERY = "1m";
const REPLAY_EVERY = "2h";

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
    let window = param("window", "1h");
    let margin = param("margin", 0.05); // share of the feed's limit that is never claimed
    let pinned = rack.pinned_gpus.mean(window);
    let busy = rack.gpu_count - rack.idle_gpus.mean(window);
    if pinned < max(param("pinned", 0.25) * busy, 0.25) || rack.feeds.is_empty() {
        return;
    }
    // GPUs with no thermal margin could not use more.
    if rack.thermal_margin.mapped && rack.thermal_margin.mean(window) < 0 {
        return;
    }

    // Of redundant feeds, one holds the spare watts of all. The rack's own feed gets its GPUs' share of those.
    let holder = rack.feeds[0];
    for partner in holder.partners {
        if partner.spare.min(window) > holder.spare.min(window) {
            holder = partner;
        }
    }
    let feed = rack.feeds[0];
    let share = feed.gpu_count.to_float() / feed.group_gpu_count;
    let factor = server_factor(feed, holder, share, window);
    let to_spare = spare_at_caps(feed, holder, share, window, factor) - margin * feed.limit;
    // Every pinned GPU on the feed wants the same watts.
    let wanted = rack.pinned_power.mean(window);
    let stranded = wanted * min(to_spare / factor / max(feed.pinned_power.mean(window), 1.0), 1.0);
    if stranded < param("least", 25.0) * pinned { // watts for each pinned GPU
        return;
    }

    let message = `on average ${pinned.ceiling().to_int()} of its ${rack.gpu_count} GPUs are held by their caps, `
        + `while ${feed.id} has ${watts(to_spare)} to spare`;
    let remedy = `Raise the GPU caps of ${rack.id} by up to ${watts(stranded / pinned)} each`;
    finding("PCB", message, #{ stranded: stranded, remedy: remedy, part_of: ["PDS", feed.head] });
    for node in rack.nodes {
        if node.limits.gpu_cap.has("max") && !node.shares_power {
            propose_power_cap(node, node.limits.gpu_cap.max);
        }
    }
}

// The watts that stay spare with every GPU at its cap. Either figure alone could be too high.
fn spare_at_caps(feed, holder, share, window, factor) {
    let at_the_peak = share * holder.spare.min(window) - factor * feed.unused_power.min(window);
    min(at_the_peak, share * holder.spare.mean(window) - factor * feed.unused_power.mean(window))
}

// A server draws more than its GPUs do. Their swings show by how much.
fn server_factor(feed, holder, share, window) {
    let most = param("server_factor", 1.3);
    let swing = feed.gpu_power.stddev(window);
    if swing > 0.01 * feed.limit { min(most, max(share * holder.spare.stddev(window) / swing, 1.0)) } else { most }
}
