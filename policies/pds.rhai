// PDS, power distribution stranding: a group of feeds that stays well below its limits.
// Remedy: higher GPU caps or more machines, as far as the power model allows.

const EVERY = "1m";
const REPLAY_EVERY = "2h";

fn on_feed(feed) {
    let window = param("window", "1h");
    let margin = param("margin", 0.05); // share of every limit that is never claimed
    let least = param("least", 0.10);   // share of the capacity that is worth a finding
    if margin < 0 || margin >= 1 {
        throw "`margin` is a share of the limit; write 0.05 or 5%";
    }
    // Feeds that share their room have it counted once, on the feed that heads their group.
    if feed.capacity <= 0 {
        return;
    }
    let room = feed.room.min(window);
    if room <= 0 {
        return;
    }
    let held_back = held_for_gpus(feed, window, room);
    let stranded = room - held_back - margin * feed.capacity;

    let message = `${watts(room)} of its ${watts(feed.capacity)} stayed unused for ${window}`;
    let name = feed.id;
    if !feed.partners.is_empty() {
        message += `, even with a partner lost`;
        name += if feed.partners.len() == 1 { ` and ${feed.partners[0].id}` } else { ` and its partners` };
    }
    if feed.has("static_cap") {
        message += `; its static cap is ${percent(feed.static_cap / feed.limit)}`;
    }
    finding("PDS", message, #{
        stranded: stranded,
        held_back: held_back,
        margin: margin,
        least: least * feed.capacity,
        remedy: `Give the spare power of ${name} to higher GPU caps or to more machines`,
    });
    if stranded < least * feed.capacity {
        return;
    }
    for node in feed.group_nodes {
        if node.limits.gpu_cap.has("max") && !node.shares_power {
            propose_power_cap(node, node.limits.gpu_cap.max);
        }
    }
}

// The part of the room that the installed GPUs may still draw.
fn held_for_gpus(feed, window, room) {
    let gpus = group_gpus(feed, window);
    if gpus.count == 0 {
        return 0.0;
    }
    // A server draws more than its GPUs do. Their swings show by how much.
    let factor = param("server_factor", 1.3);
    if gpus.metered_swing > 0 && gpus.swing > 0.01 * feed.capacity {
        factor = min(factor, max(gpus.metered_swing / gpus.swing, 1.0));
    }
    // With every GPU at its cap. Either figure alone could be too low.
    let to_caps = max(factor * gpus.least_unused, room - feed.room.mean(window) + factor * gpus.unused);
    // Where work reaches the caps, the next job may do so on any GPU. Otherwise only idle and throttled ones will draw more.
    if gpus.pinned >= param("pinned", 0.1) * gpus.count { to_caps } else { min(to_caps, factor * gpus.waiting) }
}

// Sums over the GPUs of the feed and its partners. A GPU is on several of them, so the sums are scaled to count it once.
fn group_gpus(feed, window) {
    let sums = #{ count: 0, unused: 0.0, least_unused: 0.0, swing: 0.0, pinned: 0.0, waiting: 0.0 };
    let metered_swing = 0.0;
    let is_metered = true;
    for member in [feed] + feed.partners {
        if member.unused_power.mapped && !member.catcher {
            is_metered = is_metered && member.power.mapped;
            metered_swing += if is_metered { member.power.stddev(window) } else { 0.0 };
            sums.count += member.gpu_count;
            sums.unused += member.unused_power.mean(window);
            sums.least_unused += member.unused_power.min(window);
            sums.swing += member.gpu_power.stddev(window);
            sums.pinned += if member.pinned_gpus.mapped { member.pinned_gpus.max(window) } else { 0.0 };
            sums.waiting += if member.idle_power.mapped { member.idle_power.mean(window) } else { 0.0 };
            sums.waiting += if member.throttled_power.mapped { member.throttled_power.mean(window) } else { 0.0 };
        }
    }
    let scale = min(feed.group_gpu_count.to_float() / max(sums.count, 1), 1.0);
    for key in sums.keys() {
        sums[key] *= scale;
    }
    sums.metered_swing = if is_metered { metered_swing } else { 0.0 };
    sums
}
