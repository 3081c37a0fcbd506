// UTT, unbalanced thermal throttling: heat slows one rack's GPUs, while other racks run much cooler.
// Remedy: more cooling for that rack, and until then fewer jobs in it.

const EVERY = "1m";
const REPLAY_EVERY = "15m";

declare_param("window", "15m", "duration", "The time over which the pattern is judged.");
declare_param("least", 0.05, "share", "The share of a rack's GPUs that must be throttled for a finding.");
declare_param("spread", 10, "K", "How much cooler another rack must run.");
declare_param("mostly_idle", 0.75, "share",
    "A rack with this share of its GPUs idle is compared by its margin, not its temperature.");
declare_param("near", 3, "K", "Without a throttle flag, how close to its temperature limit a throttled rack runs.");
declare_param("slower", 0.03, "share",
    "Without a throttle flag, how far a throttled rack's clocks are below the hall's.");

fn on_rack(rack) {
    if rack.gpu_count == 0 {
        return;
    }
    let window = param("window");
    let throttled = throttled_gpus(rack, window);
    if throttled < param("least") * rack.gpu_count {
        if !rack.thermal_margin.known || rack.thermal_margin.now > 0 {
            propose_no_preference(rack);
        }
        return;
    }

    let hottest = rack.gpu_temp.max(window);
    let spread = 0.0;
    let coolest = rack;
    let shares_loop = rack.has("cooling_loop") && rack.cooling_loop.racks.len() > 1;
    let peers = if shares_loop { rack.cooling_loop.racks } else { rack.site.racks };
    for other in peers {
        let cooler = cooler_by(other, rack, hottest, window);
        if cooler > spread {
            spread = cooler;
            coolest = other;
        }
    }
    if spread < param("spread") {
        // A silent rack may be the cool one, so the policy cannot say that there is none.
        for other in peers {
            if other.gpu_temp.mapped && other.idle_gpus.mapped {
                require(other.gpu_temp);
                require(other.idle_gpus);
            }
        }
        return;
    }

    let message = `heat slows ${rounded(throttled)} of its ${rack.gpu_count} GPUs at up to ${celsius(hottest)}, `
        + `while ${coolest.id} runs ${kelvin(spread)} cooler`;
    let result = #{ remedy: `Restore the cooling of ${rack.id}: look for a blocked flow or exhaust air at its inlet` };
    if rack.throttled_power.known {
        result.stranded = rack.throttled_power.mean(window);
        propose_placement(rack, 0, result.stranded);
    } else {
        propose_placement(rack, 0);
    }
    finding("UTT", message, result);
}

// Without the throttle flag, a rack near its limit whose clocks are well below the hall's counts as throttled.
fn throttled_gpus(rack, window) {
    if rack.throttled_gpus.mapped || !rack.busy_clock.mapped {
        return rack.throttled_gpus.mean(window);
    }
    // A GPU that slows itself holds its temperature a little under its limit.
    let is_hot = rack.gpu_temp.max(window) >= rack.nodes[0].limits.gpu_temp.max - param("near");
    if is_hot && rack.busy_clock.mean(window) < (1 - param("slower")) * rack.site.busy_clock.mean(window) {
        return rack.gpu_count - rack.idle_gpus.mean(window);
    }
    0.0
}

// How much cooler another rack is, or would be, under the same work.
fn cooler_by(other, rack, hottest, window) {
    if !other.gpu_temp.known || !other.idle_gpus.known {
        return 0.0;
    } else if other.idle_gpus.mean(window) < param("mostly_idle") * other.gpu_count {
        return hottest - other.gpu_temp.max(window);
    } else if other.thermal_margin.known && rack.thermal_margin.known {
        let by_margin = other.thermal_margin.now - rack.thermal_margin.now;
        if other.inlet_temp.known && rack.inlet_temp.known {
            return max(by_margin, rack.inlet_temp.now - other.inlet_temp.now);
        }
        return by_margin;
    }
    0.0
}
