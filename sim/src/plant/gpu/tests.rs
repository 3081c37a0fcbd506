use super::curve::Fit;
use super::*;

/// The constants of the recorded H100. Each plant draws its own from around these.
const H100: Chip = Chip {
    idle_draw: 0.10,
    held_draw: 0.17,
    draw_at_cap: 0.975,
    leakage: 0.10,
    leakage_doubles: 40.0,
    clock_exponent: 1.0,
};

fn settled(cap: f64, sink: Sink) -> (Gpu, FullLoad) {
    let mut gpu = Gpu::new(H100, cap, 200.0, 700.0, 1.0);
    for _ in 0..600 {
        gpu.draw_for(
            gpu.at_full_load(Fit::PRE_TRAINING.exponential(), sink, 1.0).draw,
            Counters::default(),
            sink,
            1.0,
        );
    }
    let full_load = gpu.at_full_load(Fit::PRE_TRAINING.exponential(), sink, 1.0);
    (gpu, full_load)
}

#[test]
fn speed_follows_the_fitted_curves() {
    for (fit, expected) in [
        (Fit::PRE_TRAINING, [0.63, 0.83, 0.96]),
        (Fit::FINE_TUNING, [0.79, 0.93, 0.99]),
        (Fit::INFERENCE, [0.77, 0.92, 0.98]),
    ] {
        for (curve, tolerance) in [(fit.exponential(), 0.01), (fit.power_law(), 0.035)] {
            for (cap, speed) in [0.5, 0.7, 0.9].into_iter().zip(expected) {
                assert!((curve.speed(cap) - speed).abs() < tolerance, "{curve:?} at {cap}");
            }
        }
    }
}

#[test]
fn the_h200_curve_passes_through_and_between_its_measured_points() {
    for (watts, speed) in [(350.0, 0.70), (425.0, 0.74), (500.0, 0.78), (600.0, 0.89), (700.0, 1.0)] {
        assert!((Fit::INFERENCE.h200().speed(watts / 700.0) - speed).abs() < 1e-9, "at {watts} W");
    }
}

#[test]
fn less_flow_lifts_the_die() {
    for (flow, rise_at_700_watts) in [(1.0, 36.4), (0.7, 40.5), (0.5, 45.6)] {
        let (gpu, _) = settled(700.0, Sink::cold_plate(25.0, flow));
        assert!(((gpu.temp - 25.0) * 700.0 / gpu.power - rise_at_700_watts).abs() < 0.1, "at {flow}");
    }
}

#[test]
fn a_hot_gpu_holds_87_degrees_by_slowing() {
    let ((hot, throttled), (_, free)) = (settled(700.0, Sink::air(52.0)), settled(700.0, Sink::air(22.0)));
    assert!((hot.temp - 87.0).abs() < 0.01 && (hot.power - 35.0 / 0.065).abs() < 1.0);
    assert!(throttled.is_hot && !free.is_hot && throttled.speed < 0.9 * free.speed);
}

#[test]
fn at_its_cap_a_warmer_gpu_is_slower() {
    let ((warm, slower), (cold, faster)) =
        (settled(450.0, Sink::cold_plate(45.0, 1.0)), settled(450.0, Sink::cold_plate(20.0, 1.0)));
    assert!(slower.is_capped && slower.speed < faster.speed && warm.power == cold.power);
}

/// The rows of a file of the H100 recording, by column name.
fn recorded(name: &str) -> Vec<std::collections::HashMap<String, String>> {
    let text =
        std::fs::read_to_string(format!("{}/../../shared/data/h100/{name}", env!("CARGO_MANIFEST_DIR")))
            .unwrap();
    let mut lines = text.lines().map(|line| line.split(',').map(String::from));
    let header = lines.next().unwrap();
    lines.map(|cells| header.clone().zip(cells).collect()).collect()
}

/// The model gets each load's uncapped draw and how busy it keeps the GPU. Its coolant was not measured, so the sink is
/// the one that gives the recorded die at rest and at the cap.
#[test]
#[ignore = "needs the H100 recording in ../shared/data"]
fn the_model_follows_a_recorded_h100_through_its_loads() {
    let (rows, sink) = (recorded("steps-gpu.csv"), Sink::cold_plate(35.7, 8.0));
    let number =
        |row: &std::collections::HashMap<String, String>, column: &str| row[column].parse::<f64>().unwrap();
    let (mut gpu, mut errors, mut highest) =
        (Gpu::new(H100, 700.0, 200.0, 700.0, 1.0), [const { Vec::new() }; 3], [0.0_f64; 2]);
    (0..60).for_each(|_| gpu.draw_for(gpu.held_draw(), Counters::default(), sink, 1.0));
    for load in recorded("steps-loads.csv") {
        let (watts, memory) = match &*load["load"] {
            "memory_copy" => (513.0, 0.91),
            "matmul_at_cap" | "swing" => (900.0, USUAL_MEMORY_ACTIVE),
            "small_matmul" => (332.0, 0.04),
            "decode" => (493.0, 0.84),
            _ => (gpu.held_draw(), 0.0),
        };
        let start = number(&load, "start");
        for second in 0..(number(&load, "end") - start) as usize {
            let during: Vec<_> =
                rows.iter().filter(|row| (number(row, "time") - start).floor() == second as f64).collect();
            let mean =
                |column| during.iter().map(|row| number(row, column)).sum::<f64>() / during.len() as f64;
            let is_swing = load["load"] == "swing";
            let busy = if is_swing { (mean("sm_active") / 0.97).min(1.0) } else { 1.0 };
            let mut curve = Curve::burn();
            curve.demand = (watts - gpu.leakage) / 700.0;
            let full = gpu.at_full_load(curve, sink, 1.0).draw;
            let shares = Counters { computing: busy, memory: busy * memory, ..Counters::default() };
            gpu.draw_for(gpu.held_draw() + busy * (full - gpu.held_draw()), shares, sink, 1.0);
            let last = during[during.len() - 1];
            highest = [highest[0].max(gpu.power), highest[1].max(number(last, "power_w"))];
            let real = |column| if is_swing { mean(column) } else { number(last, column) };
            errors[0].push(gpu.power_reading - number(last, "power_w"));
            errors[1].push(gpu.temp - real("temp_c"));
            errors[2].push(gpu.memory_temp - real("memory_temp_c"));
            // The die has lost most of its heat within the first second, while the power reading still lags.
            if second == 0 && load["load"] == "idle" && number(last, "power_w") > 150.0 {
                assert!((gpu.temp - real("temp_c")).abs() < 3.0 && gpu.power_reading > 150.0, "{gpu:?}");
            }
        }
    }
    let mean_errors =
        errors.map(|errors| errors.iter().map(|error| error.abs()).sum::<f64>() / errors.len() as f64);
    println!("mean errors of power, die and memory: {mean_errors:.1?}; highest power: {highest:.0?}");
    assert!(mean_errors[0] < 12.0 && mean_errors[1] < 1.5 && mean_errors[2] < 2.0, "{mean_errors:?}");
    assert!(highest[0] > 700.0 && (highest[0] - highest[1]).abs() < 25.0, "{highest:?}");
}
