// BSI, barrier synchronisation idle: a job's GPUs wait at every step for one slow node.
// Remedy: by what slows it: cooling, watts, or a repair.

const EVERY = "1m";
const REPLAY_EVERY = "15m";

fn on_node(node) {
    let window = param("window", "15m");
    let least = param("least", 0.04); // share of the node's GPUs that is worth a finding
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
        return node.throttled_gpus.mean(window) > 0.1;
    }
    node.gpu_temp.known && node.limits.gpu_temp.has("max")
        && node.gpu_temp.max(window) >= node.limits.gpu_temp.max - param("near", 3.0)
}

// Its pinned GPUs are further below their maximum cap than the hall's others are.
fn has_lower_cap(node, window) {
    if !node.pinned_power.known || node.pinned_gpus.mean(window) < 1 || node.pinned_power.mean(window) <= 0 {
        return false;
    }
    let own = node.pinned_power.mean(window) / node.pinned_gpus.mean(window);
    let others = node.site.pinned_gpus.mean(window) - node.pinned_gpus.mean(window);
    others < 1 || own > 1.2 * (node.site.pinned_power.mean(window) - node.pinned_power.mean(window)) / others
}
