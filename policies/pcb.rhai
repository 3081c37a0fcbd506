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
    let margin = param("margin", 0.05); // share of every limit that is never claimed
    let pinned = rack.pinned_gpus.mean(window);
    let busy = rack.gpu_count - rack.idle_gpus.mean(window);
    if pinned < max(param("pinned", 0.25) * busy, 0.25) || rack.feeds.is_empty() {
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
    let budget = budget_of_partners(feed, window, margin);
    // Behind a catcher, a feed cannot lend its room to the others.
    if has_catcher {
        let gpus = gpu_sums([feed], feed.gpu_count, window);
        let own = budget_of(feed.headroom.min(window), feed.headroom.mean(window), gpus, feed.limit, margin);
        if own.granted < budget.granted {
            budget = own;
        }
    }
    let stranded = rack.pinned_power.mean(window) * budget.granted;
    if stranded < param("least", 25.0) * pinned { // watts for each pinned GPU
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

// Of redundant feeds, one holds the spare watts of all. They carry the sum of their limits, less one that may be lost.
fn budget_of_partners(feed, window, margin) {
    let members = [feed] + feed.partners;
    let holder = feed;
    let capacity = 0.0;
    let reserve = 0.0;
    let has_catcher = false;
    for member in members {
        if member.spare.min(window) > holder.spare.min(window) {
            holder = member;
        }
        has_catcher = has_catcher || member.catcher;
        capacity += if member.catcher { 0.0 } else { member.limit };
        reserve = max(reserve, member.limit);
    }
    if members.len() > 1 && !has_catcher {
        capacity -= reserve;
    }
    let gpus = gpu_sums(members, feed.group_gpu_count, window);
    budget_of(holder.spare.min(window), holder.spare.mean(window), gpus, capacity, margin)
}

// A GPU is on several of these feeds, so the sums are scaled to count it once.
fn gpu_sums(feeds, gpu_count, window) {
    let sums = #{ count: 0, least_unused: 0.0, unused: 0.0, swing: 0.0, wanted: 0.0 };
    let metered_swing = 0.0;
    let is_metered = true;
    for feed in feeds {
        if feed.gpu_count > 0 && (!feed.catcher || feeds.len() == 1) {
            sums.count += feed.gpu_count;
            sums.least_unused += feed.unused_power.min(window);
            sums.unused += feed.unused_power.mean(window);
            sums.swing += feed.gpu_power.stddev(window);
            sums.wanted += feed.pinned_power.mean(window);
            is_metered = is_metered && feed.power.mapped;
            metered_swing += if is_metered { feed.power.stddev(window) } else { 0.0 };
        }
    }
    let scale = min(gpu_count.to_float() / max(sums.count, 1), 1.0);
    for key in sums.keys() {
        sums[key] *= scale;
    }
    sums.swing = if is_metered { sums.swing } else { 0.0 };
    sums.metered_swing = metered_swing;
    sums
}

// The watts that stay spare with every GPU at its cap, and the share of what the pinned GPUs want that those grant.
fn budget_of(least_spare, mean_spare, gpus, capacity, margin) {
    // A server draws more than its GPUs do. Their swings show by how much.
    let factor = param("server_factor", 1.3);
    if gpus.swing > 0.01 * capacity {
        factor = min(factor, max(gpus.metered_swing / gpus.swing, 1.0));
    }
    // Either figure alone could be too high.
    let to_spare = min(least_spare - factor * gpus.least_unused, mean_spare - factor * gpus.unused) - margin * capacity;
    #{ to_spare: to_spare, granted: min(to_spare / factor / max(gpus.wanted, 1.0), 1.0) }
}
