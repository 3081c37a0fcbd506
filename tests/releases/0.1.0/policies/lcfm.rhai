// LCFM, liquid cooling flow mismatch: more flow than the heat needs.
// Remedy: flow that follows the load, which spares the pumps.

const EVERY = "1m";
const REPLAY_EVERY = "2h";

fn on_cooling_loop(cooling) {
    if cooling.medium != "liquid" || !cooling.children.is_empty() {
        return;
    }
    let window = param("window", "30m");
    let least = param("least", 0.25);    // share of the flow that is worth a finding
    let reserve = param("reserve", 5.0); // kelvin kept below the GPUs' limit, at their caps

    let flow = cooling.flow.mean(window);
    let heat = cooling.heat.mean(window);
    let needed = flow_for(cooling, heat);
    let has_margin = !cooling.thermal_margin.mapped || cooling.thermal_margin.min(window) > reserve;
    let wasted = if needed < flow * (1 - least) { pump_saving(cooling, flow, needed) } else { 0.0 };
    if has_margin && wasted > 0 && wasted >= param("least_saving", 0.005) * heat {
        let message = `pumps ${litres(flow)}, where its heat needs ${litres(needed)} on average`;
        let remedy = `Let the flow of ${cooling.id} follow its load, toward ${litres(needed)} as far as temperatures allow`;
        finding("LCFM", message, #{ wasted: wasted, remedy: remedy });
    }

    // The setpoint follows the recent peak: down while there is much to spare, and back up to safe at once.
    let present = if cooling.flow_setpoint.mapped { cooling.flow_setpoint.now } else { cooling.flow.now };
    let target = flow_for(cooling, cooling.heat.max(param("follow", "5m")));
    if target < present * (1 - least) {
        propose_flow(cooling, target, pump_saving(cooling, present, target));
    } else if target > present * 1.1 && cooling.limits.flow.has("safe") {
        propose_flow(cooling, max(present, min(target, cooling.limits.flow.safe)));
    } else {
        propose_flow(cooling, present); // replaces what was proposed at a lighter load
    }
}

// The flow that carries `heat` at the design rise, in L/min.
fn flow_for(cooling, heat) {
    let joules_per_litre = cooling.coolant.density * cooling.coolant.specific_heat / 1000.0 * param("rise", 10.0);
    let lowest = if cooling.limits.flow.has("min") { cooling.limits.flow.min } else { 0.0 };
    max(heat * 60 / joules_per_litre, lowest)
}

// Pump power is flow times pressure, and most of the pressure falls with the square of the flow.
fn pump_saving(cooling, flow, lower) {
    let kilopascals = if cooling.dp.known { cooling.dp.now } else { param("pump_kpa", 250.0) };
    let power = flow / 60 * kilopascals / param("pump_efficiency", 0.65);
    let share = lower / flow;
    0.95 * power * (1 - share * (0.3 + 0.7 * share * share))
}
