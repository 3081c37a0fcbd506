// STH, static thermal headroom: a supply colder than anything that it cools needs.
// Remedy: a warmer setpoint, which spares the chiller.

const EVERY = "1m";
const REPLAY_EVERY = "2h";

fn on_cooling_loop(cooling) {
    let window = param("window", "30m");
    let least = param("least", 3.0);     // kelvin of room that are worth a finding
    let reserve = param("reserve", 5.0); // kelvin kept below the GPUs' limit, at their caps

    let supply = cooling.supply_temp.mean(window);
    let room = cooling.limits.supply_temp.max - supply;
    // The tightest of the things that it cools decides.
    for child in cooling.children {
        room = min(room, child.supply_temp.min(window) - child.approach - supply);
    }
    if cooling.children.is_empty() && cooling.thermal_margin.mapped {
        room = min(room, cooling.thermal_margin.min(window) - reserve);
    }
    if cooling.limits.return_temp.has("max") && cooling.return_temp.mapped {
        room = min(room, cooling.limits.return_temp.max - cooling.return_temp.max(window) - 2);
    }
    for rack in cooling.racks {
        if cooling.medium == "air" && rack.limits.inlet_temp.has("max") {
            room = min(room, rack.limits.inlet_temp.max - rack.inlet_temp.max(window) - 1);
        }
    }
    if room < least {
        return;
    }

    let message = `supplies at ${celsius(supply)}, where ${celsius(supply + room)} would do`;
    let result = #{ remedy: `Raise the supply of ${cooling.id} in small steps, toward ${celsius(supply + room)}` };
    if cooling.heat.known {
        // The chiller gains only as far as the parent loop can follow.
        let warmer = room;
        if cooling.has("parent") && cooling.parent.limits.supply_temp.has("max") {
            warmer = min(room, cooling.parent.limits.supply_temp.max + cooling.approach - supply);
        }
        result.wasted = chiller_saving(cooling, max(warmer, 0.0), window);
        propose_supply_temp(cooling, supply + room, result.wasted);
    } else {
        propose_supply_temp(cooling, supply + room);
    }
    finding("STH", message, result);
}

fn chiller_saving(cooling, warmer, window) {
    let chilled = cooling;
    while chilled.has("parent") {
        chilled = chilled.parent;
    }
    let heat = max(cooling.heat.mean(window), 0.0);
    let power = heat / param("chiller_cop", 6.0);
    if chilled.chiller_power.known && chilled.heat.known && heat > 0 {
        power = chilled.chiller_power.mean(window) * heat / max(chilled.heat.mean(window), heat);
    }
    if !cooling.site.wet_bulb.known || !chilled.supply_temp.known {
        return power * (1 - (1 - param("saving_per_kelvin", 0.025)) ** warmer);
    }
    // A chiller's power goes with its lift, over the absolute temperature of its water, and the lift has a floor.
    let water = chilled.supply_temp.mean(window) - if chilled.medium == "air" { chilled.approach } else { 0.0 };
    let lift = cooling.site.wet_bulb.mean(window) + param("approaches", 12.0) - water;
    let least = param("least_lift", 12.0);
    power * (1 - max(lift - warmer, least) / max(lift, least) * (water + 273) / (water + warmer + 273))
}
