// UIB, underused interconnect: GPUs wait for the fabric while their links are far from full.
// Remedy: jobs that stay within one rack, and a mended path.

const EVERY = "1m";
const REPLAY_EVERY = "15m";

declare_param("window", "15m", "duration", "The time over which the pattern is judged.");
declare_param("least", 0.02, "share", "The share of a rack's GPU time that must be lost for a finding.");
declare_param("healthy", 0.8, "share", "How full a collective operation keeps a healthy link.");
declare_param("far_from_full", 0.6, "share",
    "There is a finding only if the links are less full than this while jobs wait for them.");
declare_param("score", 0.25, "number",
    "The placement score of a rack with a finding, where 0 is the worst and 0.5 is no preference.");

fn on_rack(rack) {
    if rack.gpu_count == 0 {
        return;
    }
    let window = param("window");
    let healthy = param("healthy");
    let least = param("least");

    let waiting = rack.fabric_wait_gpus.mean(window);
    let traffic = rack.fabric_busy_gpus.mean(window);
    // At a healthy rate, the same traffic would have taken only this much of the wait.
    let excess = waiting - traffic / healthy;
    if excess < least * rack.gpu_count || traffic > param("far_from_full") * waiting {
        propose_no_preference(rack);
        return;
    }

    let message = `${rounded(excess)} GPUs' worth of time is lost on the path through it, `
        + `whose links are only ${percent(traffic / waiting)} full while jobs wait for them`;
    let result = #{ remedy: `Check the uplinks of ${rack.id}, and keep its jobs within the rack` };
    if rack.fabric_wait_power.known {
        result.stranded = rack.fabric_wait_power.mean(window) * excess / waiting;
        propose_placement(rack, param("score"), result.stranded);
    } else {
        propose_placement(rack, param("score"));
    }
    finding("UIB", message, result);
}
