// STH, static thermal headroom: a supply colder than anything that it cools needs.
// Remedy: a warmer setpoint, as far as that lets the chiller's own water get warmer too.

const EVERY = "1m";
const REPLAY_EVERY = "2h";

fn on_cooling_loop(cooling) {
    let window = param("window", "30m");
    let least = param("least", 3.0); // kelvin of room that are worth a finding

    let supply = cooling.supply_temp.mean(window);
    let room = min(cooling.limits.supply_temp.max - supply, room_in_racks(cooling, window));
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
    let water = max(supply - approaches, if chilled.supply_temp.known { chilled.supply_temp.mean(window) } else { -273.0 });
    let warmer = target - approaches - water;
    if warmer < param("least_gain", 0.5) { // kelvin at the chiller that are worth a change
        message += `; warmer would save nothing, since ${warmest.held_by} keeps the chiller's water at ${celsius(warmest.celsius)} or colder`;
        finding("STH", message, #{ wasted: 0 });
        return;
    }
    if target < supply + room {
        message += `; above ${celsius(target)} the chiller saves no more, because of ${warmest.held_by}`;
    }

    let result = #{ remedy: `Raise the supply of ${cooling.id} in small steps, toward ${celsius(target)}` };
    if cooling.heat.known || (!cooling.has("parent") && cooling.chiller_power.known) {
        result.wasted = chiller_power(cooling, chilled, window) * share_saved(chilled, water, warmer, window);
        propose_supply_temp(cooling, target, result.wasted);
    } else {
        propose_supply_temp(cooling, target);
    }
    finding("STH", message, result);
}

// The kelvin by which its GPUs, its return and its racks' inlets could get warmer.
fn room_in_racks(cooling, window) {
    let room = 100.0;
    if cooling.children.is_empty() && cooling.thermal_margin.mapped {
        room = cooling.thermal_margin.min(window) - param("reserve", 5.0); // kelvin kept below the GPUs' limit, at their caps
    }
    if cooling.limits.return_temp.has("max") && cooling.return_temp.mapped {
        room = min(room, cooling.limits.return_temp.max - cooling.return_temp.max(window) - 2);
    }
    for rack in cooling.racks {
        if cooling.medium == "air" && rack.limits.inlet_temp.has("max") {
            room = min(room, rack.limits.inlet_temp.max - rack.inlet_temp.max(window) - 1);
        }
    }
    room
}

// The warmest that a loop could supply if every loop below it were as warm as it may be, and what stops it there.
// It goes by present readings, so that one loop's dead sensor does not make all the others abstain.
fn warmest_supply(cooling) {
    let bounds = [#{ celsius: 100.0, held_by: "nothing" }];
    if cooling.limits.supply_temp.has("max") {
        bounds.push(#{ celsius: cooling.limits.supply_temp.max, held_by: `the temperature limit of ${cooling.id}` });
    }
    if cooling.supply_temp.known && cooling.children.is_empty() && cooling.thermal_margin.known {
        let room = max(cooling.thermal_margin.now - param("reserve", 5.0), 0.0);
        bounds.push(#{ celsius: cooling.supply_temp.now + room, held_by: `the hottest GPU that ${cooling.id} cools` });
    }
    if cooling.supply_temp.known && cooling.medium == "air" {
        for rack in cooling.racks {
            if rack.limits.inlet_temp.has("max") && rack.inlet_temp.known {
                let room = max(rack.limits.inlet_temp.max - rack.inlet_temp.now - 1, 0.0);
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
    let share = heat / max(max(heat, 1.0), once("measured_heat", chilled));
    if chilled.chiller_power.known {
        return share * chilled.chiller_power.mean(window);
    }
    let power = heat / param("chiller_cop", 6.0);
    let site = cooling.site;
    if site.cooling_power.known || (site.power.known && site.it_power.known) {
        let all = if site.cooling_power.known { site.cooling_power.now } else { site.power.now - site.it_power.now };
        power = min(power, max(all, 0.0) * heat / max(max(heat, 1.0), once("measured_heat", site)));
    }
    power
}

// By a loop's own meters, or else by those of the loops below it. For the site, that of all its loops.
fn measured_heat(entity) {
    let is_site = entity.id == "site";
    if !is_site && entity.heat.known {
        return max(entity.heat.now, 0.0);
    }
    let sum = 0.0;
    for child in if is_site { entity.cooling_loops } else { entity.children } {
        if !is_site || !child.has("parent") {
            sum += measured_heat(child);
        }
    }
    sum
}

// The share of its power that a chiller saves when its water goes from that temperature to so much warmer.
fn share_saved(chilled, water, warmer, window) {
    if !chilled.site.wet_bulb.known || !chilled.supply_temp.known {
        return 1 - (1 - param("saving_per_kelvin", 0.025)) ** warmer;
    }
    // A chiller's power goes with its lift, over the absolute temperature of its water, and the lift has a floor.
    water -= if chilled.medium == "air" { chilled.approach } else { 0.0 };
    let lift = chilled.site.wet_bulb.mean(window) + param("approaches", 12.0) - water;
    let least = param("least_lift", 12.0);
    1 - max(lift - warmer, least) / max(lift, least) * (water + 273) / (water + warmer + 273)
}
