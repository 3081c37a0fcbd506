// STH, static thermal headroom: a supply colder than anything that it cools needs.
// Remedy: a warmer setpoint, which spares the chiller.

const EVERY = "1m";
const REPLAY_EVERY = "2h";

fn on_cooling_loop(cooling) {
    let window = param("window", "30m");
    let least = param("least", 3.0);     // kelvin of room that are worth a finding
    let reserve = param("reserve", 5.0); // kelvin kept below the GPUs' limit, at their caps
    let cop = param("chiller_cop", 6.0);
    let saving = param("saving_per_kelvin", 0.025); // share of the chiller's power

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
    if !cooling.heat.known {
        finding("STH", message);
        propose_supply_temp(cooling, supply + room);
        return;
    }
    // The chiller gains only as far as the parent loop can follow.
    let warmer = room;
    if cooling.has("parent") && cooling.parent.limits.supply_temp.has("max") {
        warmer = min(room, cooling.parent.limits.supply_temp.max + cooling.approach - supply);
    }
    let chiller = max(cooling.heat.mean(window), 0) / cop;
    let wasted = chiller * (1 - (1 - saving) ** max(warmer, 0));
    finding("STH", message, #{ wasted: wasted });
    propose_supply_temp(cooling, supply + room, wasted);
}
