// BSI, barrier synchronisation idle: a job's GPUs wait at every step for one slow node.
// Remedy: better cooling, a higher cap or a repair, depending on what slows the node.

const EVERY = "1m";
const REPLAY_EVERY = "15m";

declare_param("window", "15m", "duration", "The time over which the pattern is judged.");
declare_param("least", 0.04, "share",
    "The time that others must lose for a finding, as a share of the node's own GPU time.");
declare_param("in_step", 0.02, "share", "The difference in computing time below which a job's GPUs count as in step.");
declare_param("throttled", 0.1, "number", "Heat counts as the cause if more GPUs than this are throttled on average.");
declare_param("near", 3, "K",
    "Without a throttle flag, a GPU this close to its temperature limit counts as throttled.");
declare_param("cap_gap", 1.2, "number",
    "The cap counts as the cause if it is this many times further below its maximum than other caps are.");

fn on_node(node) {
    let window = param("window");
    let least = param("least");
    if node.gpu_count == 0 {
        return;
    }
    let waiting = node.straggler_gpus.mean(window);
    if waiting < least * node.gpu_count {
        return;
    }

    let result = #{};
    if node.straggler_power.known {
        result.stranded = node.straggler_power.mean(window);
    }
    let why = "";
    if is_slowed_by_heat(node, window) {
        why = "heat throttles it";
        result.remedy = `Restore the cooling of ${node.id}`;
        result.caused_by = ["UTT", node.rack];
    } else if has_lower_cap(node, window) {
        why = "its cap holds it back";
        result.remedy = `Give ${node.id} the same GPU cap as its peers`;
        result.caused_by = ["PCB", node.rack];
        if node.limits.gpu_cap.has("max") && !node.shares_power {
            propose_power_cap(node, node.limits.gpu_cap.max);
        }
    } else {
        why = "neither heat nor its cap is seen to slow it";
        result.remedy = `Drain ${node.id} and test its GPUs, memory and links`;
    }
    let message = `other GPUs wait for it at every step, which loses ${rounded(waiting)} GPUs' worth of time`;
    finding("BSI", `${message}; ${why}`, result);
}

// Without the throttle flag, a slow node near its temperature limit is taken to be slowed by that.
fn is_slowed_by_heat(node, window) {
    if node.throttled_gpus.known {
        return node.throttled_gpus.mean(window) > param("throttled");
    }
    node.gpu_temp.known && node.limits.gpu_temp.has("max")
        && node.gpu_temp.max(window) >= node.limits.gpu_temp.max - param("near")
}

// Whether the node's GPUs are held by caps that lie further below the maximum than those of the hall's other GPUs.
fn has_lower_cap(node, window) {
    if !node.pinned_power.known || node.pinned_gpus.mean(window) < 1 || node.pinned_power.mean(window) <= 0 {
        return false;
    }
    let own = node.pinned_power.mean(window) / node.pinned_gpus.mean(window);
    let others = node.site.pinned_gpus.mean(window) - node.pinned_gpus.mean(window);
    if others < 1 {
        return true;
    }
    let of_others = (node.site.pinned_power.mean(window) - node.pinned_power.mean(window)) / others;
    own > param("cap_gap") * of_others
}
