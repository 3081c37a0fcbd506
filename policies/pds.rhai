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
    let stranded = feed.spare.min(window) - margin * feed.limit;
    // Idle and throttled GPUs will draw their watts once they can, so those are not this pattern's.
    let at_the_plug = param("server_factor", 1.3); // what a server draws for each watt of its GPUs
    if feed.idle_power.mapped {
        stranded -= feed.idle_power.mean(window) * at_the_plug;
    }
    if feed.throttled_power.mapped {
        stranded -= feed.throttled_power.mean(window) * at_the_plug;
    }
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
    finding("PDS", message, stranded);

    for node in feed.nodes {
        if node.limits.gpu_cap.has("max") {
            propose_power_cap(node, node.limits.gpu_cap.max);
        }
    }
}
