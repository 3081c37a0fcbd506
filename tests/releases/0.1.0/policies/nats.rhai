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

    let room = once("room_in", rack.site, partition_of(rack));
    if room.lasting < least * rack.gpu_count {
        once("hear_all", rack.site, partition_of(rack));
        return;
    }

    // Throttled GPUs cannot use their caps. Only the work that has somewhere to go counts.
    let movable = min(room.free / max(room.overheated, 1.0), 1.0);
    let message = `${busy.round().to_int()} GPUs work here at up to ${celsius(hottest)}, `
        + `and cool racks have room for ${min(room.lasting, busy).round().to_int()} of them`;
    let result = #{ part_of: ["UTT", rack], remedy: `Have the scheduler fill the cool racks before ${rack.id}` };
    if rack.throttled_power.known {
        result.stranded = rack.throttled_power.mean(param("recent", "3m")) * movable;
        propose_placement(rack, 0, result.stranded);
    } else {
        propose_placement(rack, 0);
    }
    finding("NATS", message, result);
}

// Every hot rack's work competes for the same cool GPUs. Both change with each job, so the amount is recent.
fn room_in(site, partition) {
    let window = param("window", "15m");
    let recent = param("recent", "3m");
    let room = #{ lasting: 0.0, free: 0.0, overheated: 0.0 };
    for rack in site.racks {
        if partition_of(rack) != partition || !rack.free_gpus.known || !rack.thermal_margin.known {
            continue;
        } else if is_cool(rack, param("cool_margin", 5.0), window) {
            room.lasting += rack.free_gpus.mean(window);
            room.free += rack.free_gpus.mean(recent);
        } else if rack.thermal_margin.now < 0 {
            room.overheated += rack.gpu_count - rack.idle_gpus.mean(recent);
        }
    }
    room
}

// A silent rack may be the one with room, so reading it abstains.
fn hear_all(site, partition) {
    for rack in site.racks {
        if partition_of(rack) == partition && rack.gpu_temp.mapped && rack.free_gpus.mapped {
            rack.gpu_temp.now + rack.free_gpus.now;
        }
    }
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
