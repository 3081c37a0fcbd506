// PDS, power distribution stranding: a group of feeds that stays well below its limits.
// Remedy: higher GPU caps or more machines, as far as the power model allows.

const EVERY = "1m";
const REPLAY_EVERY = "2h";

declare_param("window", "1h", "duration", "The time for which the power must stay unused.");
declare_param("margin", 0.05, "share", "The share of every limit, the contract too, that is never claimed.");
declare_param("least", 0.1, "share", "The share of the group's capacity that must be stranded for a finding.");
declare_param("pinned", 0.1, "share",
    "Once this share of the GPUs is held by their caps, all GPUs count at their caps.");
declare_param("server_factor", 1.3, "number",
    "The most that a server draws for each watt of its GPUs. Where the load swings, the factor is measured.");
declare_param("least_swing", 0.01, "share",
    "The factor is measured once the GPUs' power swings by this share of the feeds' capacity.");

fn on_feed(feed) {
    let window = param("window");
    let margin = param("margin");
    let least = param("least");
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
    let load = feed.redundant_set;
    if !load.unused_power.mapped {
        return 0.0;
    }
    // A server draws more than its GPUs do.
    let factor = server_factor(load, window, param("server_factor"), param("least_swing") * feed.capacity);

    // What the servers would add with every GPU at its cap. Either figure alone could be too low.
    let from_peak = factor * load.unused_power.min(window);
    let from_mean = room - feed.room.mean(window) + factor * load.unused_power.mean(window);
    let to_caps = max(from_peak, from_mean);

    // Where work reaches the caps, the next job may do so on any GPU.
    let pinned = if load.pinned_gpus.mapped { load.pinned_gpus.max(window) } else { 0.0 };
    if pinned >= param("pinned") * load.gpu_count {
        return to_caps;
    }
    // Otherwise only idle and throttled GPUs will draw more.
    let idle = if load.idle_power.mapped { load.idle_power.mean(window) } else { 0.0 };
    let throttled = if load.throttled_power.mapped { load.throttled_power.mean(window) } else { 0.0 };
    min(to_caps, factor * (idle + throttled))
}
