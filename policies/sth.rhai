// STH, static thermal headroom: a supply colder than anything that it cools needs.
// Remedy: a warmer setpoint, as far as that lets the chiller's own water get warmer too. Where the cooling meter can check
// the saving, it chooses the setpoint, and that of a condenser loop as well.

const EVERY = "1m";
const REPLAY_EVERY = "2h";
const ABSOLUTE_ZERO = -273.0; // in °C
const NO_LIMIT = 100.0;       // more than any supply can be warmed by, or to

declare_param("window", "30m", "duration", "The time over which the pattern is judged.");
declare_param("least", 3, "K", "How much warmer the supply must be able to get for a finding.");
declare_param("least_gain", 0.5, "K", "How much warmer the chiller's water must be able to get for a proposal.");
declare_param("reserve", 5, "K", "Kept below the GPUs' limit, at their caps. The cooling and cap solvers keep it too.");
declare_param("return_reserve", 2, "K", "Kept below the limit of the return. The solvers keep it too.");
declare_param("inlet_reserve", 1, "K", "Kept below the limit of a rack's inlet air. The solvers keep it too.");
declare_param("chiller_cop", 6, "number",
    "The heat removed for each watt of the chiller, where no `chiller_power` is mapped.");
declare_param("approaches", 12, "K",
    "The chiller's lift is the wet bulb plus this, less the temperature of its water.");
declare_param("least_lift", 12, "K", "The lowest lift at which the chiller runs.");
declare_param("saving_per_kelvin", 0.025, "share",
    "The share of the chiller's power that a kelvin saves, where no `wet_bulb` is mapped.");
declare_param("worst_per_kelvin", 0.035, "share",
    "The low end of an estimate: the share of the chiller's power that a kelvin may cost, in pumps and fans.");
declare_param("best_per_kelvin", 0.05, "share", "The high end of an estimate: the share that a kelvin may save.");
declare_param("leakage", 0.0014, "share",
    "What a working GPU leaks for each kelvin, as a share of its highest cap. The solvers weigh savings against it.");
declare_param("leakage_at_cap", 0.8, "share",
    "How much of that counts for a capped GPU, which loses speed instead. Half of this counts while no job waits.");

fn on_cooling_loop(cooling) {
    let window = param("window");
    let least = param("least");

    if cooling.condenser {
        if cooling.is_tuned {
            propose_best_supply(cooling, cooling.limits.supply_temp.max);
        }
        return;
    }
    let supply = cooling.supply_temp.mean(window);
    let room = min(cooling.limits.supply_temp.max - supply, room_in_racks(cooling, window));
    if cooling.is_tuned {
        propose_best_supply(cooling, warmest_supply(cooling).celsius);
    }
    for child in cooling.children {
        room = min(room, child.supply_temp.min(window) - child.approach - supply);
    }
    if room < least {
        return;
    }
    let is_confirmed = cooling.gpu_count == 0 || cooling.thermal_margin.mapped;
    let message = `supplies at ${celsius(supply)}, where ${celsius(supply + room)} `
        + if is_confirmed { "would do" } else { "is allowed, though no GPU temperature confirms that" };

    // Only the loop at the top has a chiller. Its water is colder than this supply by the approaches between them.
    let chilled = cooling;
    let approaches = 0.0;
    while chilled.has("parent") {
        approaches += chilled.approach;
        chilled = chilled.parent;
    }
    let warmest = #{ celsius: supply + room, held_by: "" };
    if cooling.has("parent") {
        warmest = once("warmest_supply", chilled);
    }
    let target = min(supply + room, warmest.celsius + approaches);
    let water = supply - approaches;
    if chilled.supply_temp.known {
        water = max(water, chilled.supply_temp.mean(window));
    }
    let warmer = target - approaches - water;
    if warmer < param("least_gain") {
        message += `; warmer would save nothing, since ${warmest.held_by} keeps the chiller's water at ${celsius(warmest.celsius)} or colder`;
        finding("STH", message, #{ wasted: 0 });
        return;
    }
    if target < supply + room {
        message += `; above ${celsius(target)} the chiller saves no more, because of ${warmest.held_by}`;
    }

    let result = #{ remedy: `Raise the supply of ${cooling.id} in small steps, toward ${celsius(target)}` };
    let saving = saving_of(cooling, chilled, water, warmer, window);
    if saving != () && saving.measured && saving.watts <= 0 {
        saving.watts = 0;
        saving.high = max(saving.high, 0.0);
        finding("STH", message + "; but the cooling meter shows that warmer water would cost more than it saves", #{ wasted: saving });
        if !cooling.is_tuned {
            // This replaces what was proposed on the estimate.
            propose_supply_temp(cooling, if cooling.supply_setpoint.mapped { cooling.supply_setpoint.now } else { cooling.supply_temp.now });
        }
        return;
    }
    result.wasted = saving;
    finding("STH", message, result);
    if cooling.is_tuned {
        return;
    } else if saving == () {
        propose_supply_temp(cooling, target);
    } else {
        propose_supply_temp(cooling, target, saving);
    }
}

// This loop's part of what warmer water would save: as the meter has shown it, or else as an estimate from the chiller alone.
fn saving_of(cooling, chilled, water, warmer, window) {
    let measured = measured_saving(chilled, warmer);
    if measured != () {
        let share = if cooling.has("parent") && cooling.heat.known { share_of_heat(cooling, chilled, window) } else { 1.0 };
        return #{ watts: share * measured.watts, low: share * measured.low, high: share * measured.high, measured: true };
    }
    if !cooling.heat.known && (cooling.has("parent") || !cooling.chiller_power.known) {
        return ();
    }
    let power = max(chiller_power(cooling, chilled, window), 0.0);
    let watts = max(power * share_saved(chilled, water, warmer, window), 0.0);
    let most = power * (1 - (1 - param("best_per_kelvin")) ** warmer);
    #{ watts: watts, low: -power * param("worst_per_kelvin") * warmer, high: max(most, watts), measured: false }
}

// The kelvin by which its GPUs, its return and its racks' inlets could get warmer.
fn room_in_racks(cooling, window) {
    let room = NO_LIMIT;
    if cooling.children.is_empty() && cooling.thermal_margin.mapped {
        room = cooling.thermal_margin.min(window) - param("reserve");
    }
    if cooling.limits.return_temp.has("max") && cooling.return_temp.mapped {
        room = min(room, cooling.limits.return_temp.max - cooling.return_temp.max(window) - param("return_reserve"));
    }
    for rack in cooling.racks {
        if cooling.medium == "air" && rack.limits.inlet_temp.has("max") {
            room = min(room, rack.limits.inlet_temp.max - rack.inlet_temp.max(window) - param("inlet_reserve"));
        }
    }
    room
}

// The warmest that a loop could supply if every loop below it were as warm as it may be, and what stops it there.
// It goes by present readings, so that one loop's dead sensor does not make all the others abstain.
fn warmest_supply(cooling) {
    let bounds = [#{ celsius: NO_LIMIT, held_by: "nothing" }];
    if cooling.limits.supply_temp.has("max") {
        bounds.push(#{ celsius: cooling.limits.supply_temp.max, held_by: `the temperature limit of ${cooling.id}` });
    }
    if cooling.supply_temp.known && cooling.children.is_empty() && cooling.thermal_margin.known {
        let room = max(cooling.thermal_margin.now - param("reserve"), 0.0);
        bounds.push(#{ celsius: cooling.supply_temp.now + room, held_by: `the hottest GPU that ${cooling.id} cools` });
    }
    if cooling.supply_temp.known && cooling.medium == "air" {
        for rack in cooling.racks {
            if rack.limits.inlet_temp.has("max") && rack.inlet_temp.known {
                let room = max(rack.limits.inlet_temp.max - rack.inlet_temp.now - param("inlet_reserve"), 0.0);
                bounds.push(#{ celsius: cooling.supply_temp.now + room, held_by: `the air at the inlet of ${rack.id}` });
            }
        }
    }
    for child in cooling.children {
        let bound = warmest_supply(child);
        bound.celsius -= child.approach;
        bounds.push(bound);
    }
    let lowest = bounds[0];
    for bound in bounds {
        if bound.celsius < lowest.celsius {
            lowest = bound;
        }
    }
    lowest
}

// The part of the chiller's power that goes to this loop's heat. It is never more than a meter shows.
fn chiller_power(cooling, chilled, window) {
    if !cooling.heat.known {
        return chilled.chiller_power.mean(window);
    }
    let heat = max(cooling.heat.mean(window), 0.0);
    if chilled.chiller_power.known {
        return share_of_heat(cooling, chilled, window) * chilled.chiller_power.mean(window);
    }
    let power = heat / param("chiller_cop");
    let site = cooling.site;
    if site.cooling_power.known || (site.power.known && site.it_power.known) {
        let all = if site.cooling_power.known { site.cooling_power.now } else { site.power.now - site.it_power.now };
        power = min(power, max(all, 0.0) * share_of_heat(cooling, site, window));
    }
    power
}

// A loop's share of the heat of a loop above it, or of the site.
fn share_of_heat(cooling, whole, window) {
    let heat = max(cooling.heat.mean(window), 0.0);
    heat / max(max(heat, 1.0), once("measured_heat", whole))
}

// A loop's heat by its own meters, or else by those of the loops below it. The site's heat is that of all its loops.
fn measured_heat(entity) {
    let is_site = entity.id == "site";
    if !is_site && entity.heat.known {
        return max(entity.heat.now, 0.0);
    }
    let sum = 0.0;
    for child in if is_site { entity.cooling_loops } else { entity.children } {
        if !is_site || !(child.has("parent") || child.condenser) {
            sum += measured_heat(child);
        }
    }
    sum
}

// The share of its power that a chiller saves when its water goes from that temperature to so much warmer.
fn share_saved(chilled, water, warmer, window) {
    if !chilled.site.wet_bulb.known || !chilled.supply_temp.known {
        return 1 - (1 - param("saving_per_kelvin")) ** warmer;
    }
    // A chiller's power is proportional to its lift divided by the absolute temperature of its water.
    water -= if chilled.medium == "air" { chilled.approach } else { 0.0 };
    let lift = chilled.site.wet_bulb.mean(window) + param("approaches") - water;
    let least = param("least_lift");
    1 - max(lift - warmer, least) / max(lift, least) * (water - ABSOLUTE_ZERO) / (water + warmer - ABSOLUTE_ZERO)
}
