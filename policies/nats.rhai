// NATS, non-aware thermal scheduling: jobs run in a hot rack while cool racks have free GPUs.
// Remedy: steer new jobs away from that rack.

const EVERY = "1m";
const REPLAY_EVERY = "15m";

fn on_rack(rack) {
    if rack.gpu_count == 0 {
        return;
    }
    let window = param("window", "15m");
    let cool = param("cool_margin", 5.0); // kelvin below the GPUs' limit, at their caps
    let least = param("least", 0.1);      // share of the rack's GPUs that is worth a finding

    let margin = rack.thermal_margin.mean(window);
    if margin >= cool {
        propose_placement(rack, 0.5); // no preference
        return;
    }
    let busy = rack.gpu_count - rack.idle_gpus.mean(window);
    // The margin is an estimate, so the thermometers must bear it out.
    let hottest = rack.gpu_temp.max(window);
    let is_hot = margin < 0 && hottest > rack.nodes[0].limits.gpu_temp.max - cool;
    if !is_hot || busy < least * rack.gpu_count {
        return;
    }
    // What is free while jobs wait is in pieces that they cannot use.
    if rack.queued_gpus.known && rack.queued_gpus.quantile(window, 0.5) > 0 {
        return;
    }

    // Every hot rack's work competes for the same cool GPUs. Both change with each job, so the amount is recent.
    let recent = param("recent", "3m");
    let lasting = 0.0;
    let free = 0.0;
    let overheated = 0.0;
    for other in rack.site.racks {
        if partition_of(other) != partition_of(rack) || !other.free_gpus.known || !other.thermal_margin.known {
            continue;
        } else if is_cool(other, cool, window) {
            lasting += other.free_gpus.mean(window);
            free += other.free_gpus.mean(recent);
        } else if other.thermal_margin.now < 0 {
            overheated += other.gpu_count - other.idle_gpus.mean(recent);
        }
    }
    if lasting < least * rack.gpu_count {
        // A silent rack may be the one with room, so reading it abstains.
        for other in rack.site.racks {
            if partition_of(other) == partition_of(rack) && other.gpu_temp.mapped && other.free_gpus.mapped {
                other.gpu_temp.now + other.free_gpus.now;
            }
        }
        return;
    }

    // Throttled GPUs cannot use their caps. Only the work that has somewhere to go counts.
    let movable = min(free / max(overheated, 1.0), 1.0);
    let message = `${busy.round().to_int()} GPUs work here at up to ${celsius(hottest)}, `
        + `and cool racks have room for ${min(lasting, busy).round().to_int()} of them`;
    let result = #{ part_of: ["UTT", rack], remedy: `Have the scheduler fill the cool racks before ${rack.id}` };
    if rack.throttled_power.known {
        result.stranded = rack.throttled_power.mean(recent) * movable;
        propose_placement(rack, 0, result.stranded);
    } else {
        propose_placement(rack, 0);
    }
    finding("NATS", message, result);
}

// An untried GPU's margin is that of the worst on its loop. In liquid that may be another rack's fouled manifold.
fn is_cool(rack, cool, window) {
    if rack.thermal_margin.now >= cool {
        return true;
    }
    let is_guess = rack.untried_gpus.now > 0 && rack.has("cooling_loop") && rack.cooling_loop.medium == "liquid";
    is_guess && rack.gpu_temp.max(window) <= rack.nodes[0].limits.gpu_temp.max - cool
}

// Work can move only within one.
fn partition_of(rack) {
    if rack.has("partition") { rack.partition } else { "" }
}
