// UIB, underused interconnect: GPUs wait for the fabric while their links are far from full.
// Remedy: jobs that stay within one rack, and a mended path.

const EVERY = "1m";
const REPLAY_EVERY = "15m";

fn on_rack(rack) {
    if rack.gpu_count == 0 {
        return;
    }
    let window = param("window", "15m");
    let healthy = param("healthy", 0.8); // share of a link that a collective fills on a good path
    let least = param("least", 0.02);    // share of the rack's GPUs that is worth a finding

    let waiting = rack.fabric_wait_gpus.mean(window);
    let traffic = rack.fabric_busy_gpus.mean(window);
    // At a healthy rate, the same traffic would have taken only this much of the wait.
    let excess = waiting - traffic / healthy;
    if excess < least * rack.gpu_count || traffic > param("far_from_full", 0.6) * waiting {
        propose_placement(rack, 0.5); // no preference
        return;
    }

    let message = `${rounded(excess)} GPUs' worth of time is lost on the path through it, `
        + `whose links are only ${percent(traffic / waiting)} full while jobs wait for them`;
    let result = #{ remedy: `Check the uplinks of ${rack.id}, and keep its jobs within the rack` };
    if rack.fabric_wait_power.known {
        result.stranded = rack.fabric_wait_power.mean(window) * excess / waiting;
        propose_placement(rack, 0.25, result.stranded);
    } else {
        propose_placement(rack, 0.25);
    }
    finding("UIB", message, result);
}
