// OPJA, over-provisioned job allocation: a job holds GPUs that it never uses, while others queue.
// Remedy: a request of the size that it uses.

const EVERY = "1m";
const REPLAY_EVERY = "5m";

declare_param("window", "10m", "duration", "The time for which a job must leave the GPUs idle.");
declare_param("least", 0.25, "share", "The share of a job's GPUs that must be idle for a finding.");
declare_param("idle_util", 0.05, "share",
    "Below this utilisation a GPU counts as idle, in the signals of every policy.");

// A missing signal is reported once, for the site, and not for every job.
fn on_site(site) {
    if site.gpu_count > 0 {
        require(site.queued_gpus);
        require(site.idle_gpus);
    }
}

fn on_job(job) {
    let window = param("window");
    let least = param("least");
    if !job.idle_gpus.mapped || job.running_for < seconds(window) {
        return;
    }
    // All of its GPUs are idle during a checkpoint, so only those that stay idle throughout count.
    let unused = job.idle_gpus.min(window);
    if unused < max(least * job.gpu_count, 1.0) {
        return;
    }
    let queued = job.site.queued_gpus.mean(window);
    if queued <= 0 {
        return;
    }

    let used = (job.gpu_count - unused).round().to_int();
    let owner = if job.has("tenant") { job.tenant } else { "its owner" };
    let result = #{
        remedy: if used > 0 { `Ask ${owner} to request ${used} GPUs next time, where job ${job.id} held ${job.gpu_count}` }
            else { `Ask ${owner} whether ${job.id} has hung` }
    };
    if job.idle_power.known {
        result.stranded = job.idle_power.min(window);
    }
    let message = `holds ${job.gpu_count} GPUs and uses ${used}, while jobs that ask for ${queued.ceiling().to_int()} wait`;
    finding("OPJA", message, result);
}
