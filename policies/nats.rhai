// NATS, non-aware thermal scheduling: jobs run in a hot rack while cool racks have free GPUs.
// Remedy: steer new jobs away from that rack.

const EVERY = "1m";
const REPLAY_EVERY = "15m";

declare_param("window", "15m", "duration", "The time over which the pattern is judged.");
declare_param("recent", "3m", "duration", "The time over which the stranded power is averaged.");
declare_param("cool_margin", 5, "K",
    "A rack is cool if its GPUs, at their caps, would stay this far below their limit.");
declare_param("least", 0.1, "share",
    "The share of a hot rack's GPUs that must be busy, and have room elsewhere, for a finding.");
declare_param("empty_queue", 0.5, "share", "The share of the window for which no job may have waited.");

fn on_rack(rack) {
    if rack.gpu_count == 0 {
        return;
    }
    let window = param("window");
    let cool = param("cool_margin");
    let least = param("least");

    let margin = rack.thermal_margin.mean(window);
    if margin >= cool {
        propose_no_preference(rack);
        return;
    }
    let busy = rack.gpu_count - rack.idle_gpus.mean(window);
    // The margin is an estimate, so the measured temperatures must confirm it.
    let hottest = rack.gpu_temp.max(window);
    let is_hot = margin < 0 && hottest > rack.nodes[0].limits.gpu_temp.max - cool;
    if !is_hot || busy < least * rack.gpu_count {
        return;
    }
    // GPUs that stay free while jobs wait are too scattered for those jobs to use.
    if rack.queued_gpus.known && rack.queued_gpus.quantile(window, param("empty_queue")) > 0 {
        return;
    }

    let room = once("room_in", rack.site, partition_of(rack));
    if room.average < least * rack.gpu_count {
        once("require_every_rack", rack.site, partition_of(rack));
        return;
    }

    // Throttled GPUs cannot use their caps. Only the work that has somewhere to go counts.
    let movable = min(room.free / max(room.overheated, 1.0), 1.0);
    let message = `${busy.round().to_int()} GPUs work here at up to ${celsius(hottest)}, `
        + `and cool racks have room for ${min(room.average, busy).round().to_int()} of them`;
    let result = #{ part_of: ["UTT", rack], remedy: `Have the scheduler fill the cool racks before ${rack.id}` };
    if rack.throttled_power.known {
        result.stranded = rack.throttled_power.mean(param("recent")) * movable;
        propose_placement(rack, 0, result.stranded);
    } else {
        propose_placement(rack, 0);
    }
    finding("NATS", message, result);
}

// Counts the free GPUs in cool racks, and the busy GPUs in hot racks that compete for them.
// Both change with each job, so the stranded power comes from the recent counts.
fn room_in(site, partition) {
    let window = param("window");
    let recent = param("recent");
    let room = #{ average: 0.0, free: 0.0, overheated: 0.0 };
    for rack in site.racks {
        if partition_of(rack) != partition || !rack.free_gpus.known || !rack.thermal_margin.known {
            continue;
        } else if is_cool(rack, param("cool_margin"), window) {
            room.average += rack.free_gpus.mean(window);
            room.free += rack.free_gpus.mean(recent);
        } else if rack.thermal_margin.now < 0 {
            room.overheated += rack.gpu_count - rack.idle_gpus.mean(recent);
        }
    }
    room
}

// A silent rack may be the one with room, so the policy cannot say that there is none.
fn require_every_rack(site, partition) {
    for rack in site.racks {
        if partition_of(rack) == partition && rack.gpu_temp.mapped && rack.free_gpus.mapped {
            require(rack.gpu_temp);
            require(rack.free_gpus);
        }
    }
}

// A GPU that has not yet been under load is given the worst margin on its loop. On a liquid loop, that margin may
// come from another rack's fouled manifold, so the measured temperature decides instead.
fn is_cool(rack, cool, window) {
    if rack.thermal_margin.now >= cool {
        return true;
    }
    let is_guess = rack.untried_gpus.now > 0 && rack.has("cooling_loop") && rack.cooling_loop.medium == "liquid";
    is_guess && rack.gpu_temp.max(window) <= rack.nodes[0].limits.gpu_temp.max - cool
}

// Work can move only within one partition of the scheduler.
fn partition_of(rack) {
    if rack.has("partition") { rack.partition } else { "" }
}
