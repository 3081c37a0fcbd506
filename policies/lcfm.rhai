// LCFM, liquid cooling flow mismatch: more flow than the heat needs.
// Remedy: flow that follows the load, which spares the pumps.

const EVERY = "1m";
const REPLAY_EVERY = "2h";
const SECONDS_PER_MINUTE = 60.0;
const LITRES_PER_CUBIC_METRE = 1000.0;

declare_param("window", "30m", "duration", "The time over which the pattern is judged.");
declare_param("follow", "5m", "duration", "The proposed flow carries the highest heat of this time.");
declare_param("rise", 10, "K", "The design rise from supply to return.");
declare_param("least", 0.25, "share",
    "The share of the flow that must be surplus for a finding, or for a lower setpoint.");
declare_param("least_saving", 0.005, "share",
    "The pump power that must be saved for a finding, as a share of the heat.");
declare_param("shortfall", 0.1, "share", "The setpoint goes back up once the heat needs this much more flow.");
declare_param("reserve", 5, "K", "There is no finding while a GPU at its cap would be closer than this to its limit.");
declare_param("pump_kpa", 250, "kPa", "The pump's pressure, where no `dp` is mapped.");
declare_param("pump_efficiency", 0.65, "share", "The pump's hydraulic power over its electric power. The cooling solver starts from it too.");
declare_param("fixed_pressure", 0.3, "share", "The share of the pump's pressure that does not fall with the flow.");
declare_param("pump_heat", 0.15, "share", "What the cooling solver adds to the pump's power for removing its heat.");
declare_param("uncertainty", 0.6, "share", "How far an estimated saving may be off, as a share of it.");
declare_param("variable_power", 0.95, "share", "The share of the pump's power that falls with its hydraulic power.");

fn on_cooling_loop(cooling) {
    if cooling.medium != "liquid" || cooling.condenser || !cooling.children.is_empty() {
        return;
    }
    let window = param("window");
    let least = param("least");
    let reserve = param("reserve");

    let flow = cooling.flow.mean(window);
    let heat = cooling.heat.mean(window);
    let needed = flow_for(cooling, heat);
    let has_margin = !cooling.thermal_margin.mapped || cooling.thermal_margin.min(window) > reserve;
    let wasted = if needed < flow * (1 - least) { pump_saving(cooling, flow, needed) } else { 0.0 };
    if has_margin && wasted > 0 && wasted >= param("least_saving") * heat {
        let message = `pumps ${litres(flow)}, where its heat needs ${litres(needed)} on average`;
        let remedy = `Let the flow of ${cooling.id} follow its load, toward ${litres(needed)} as far as temperatures allow`;
        finding("LCFM", message, #{ wasted: estimated(wasted), remedy: remedy });
    }

    // The setpoint follows the recent peak of heat. It falls only when much flow is surplus, and rises no further than `safe`.
    let present = if cooling.flow_setpoint.mapped { cooling.flow_setpoint.now } else { cooling.flow.now };
    let target = flow_for(cooling, cooling.heat.max(param("follow")));
    if target < present * (1 - least) {
        propose_best_flow(cooling, target, estimated(pump_saving(cooling, present, target)));
    } else if target > present * (1 + param("shortfall")) && cooling.limits.flow.has("safe") {
        propose_best_flow(cooling, max(present, min(target, cooling.limits.flow.safe)), 0);
    } else {
        propose_best_flow(cooling, present, 0); // replaces what was proposed at a lighter load
    }
}

// The flow that carries `heat` at the design rise, in L/min.
fn flow_for(cooling, heat) {
    let coolant = cooling.coolant;
    let joules_per_litre = coolant.density * coolant.specific_heat / LITRES_PER_CUBIC_METRE * param("rise");
    let lowest = if cooling.limits.flow.has("min") { cooling.limits.flow.min } else { 0.0 };
    max(heat * SECONDS_PER_MINUTE / joules_per_litre, lowest)
}

fn estimated(watts) {
    let error = abs(param("uncertainty") * watts);
    #{ watts: watts, low: watts - error, high: watts + error }
}

// Pump power is flow times pressure, and most of the pressure falls with the square of the flow.
fn pump_saving(cooling, flow, lower) {
    let kilopascals = if cooling.dp.known { cooling.dp.now } else { param("pump_kpa") };
    let power = flow / SECONDS_PER_MINUTE * kilopascals / param("pump_efficiency");
    let share = lower / flow;
    let fixed = param("fixed_pressure");
    param("variable_power") * power * (1 - share * (fixed + (1 - fixed) * share * share))
}
