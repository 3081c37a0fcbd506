//! A real slurmctld, whose nodes need no slurmd to be allocated.

use std::net::TcpListener;
use std::process::Command;

use serde_json::json;

use super::{free_port, listening, program};
use crate::support::{Daemon, Folder, Outcome, Process, eventually, value};

const OWN_WEIGHTS: &str = "10 10 20 20";
const SITE: &str = "name: hall\ntick: 200ms\nracks: [{ id: hot }, { id: cool }]
nodes: [{ id: 'n[1-2]', rack: hot, gpus: 4 }, { id: 'n[3-4]', rack: cool, gpus: 4 }]
sources: [{ id: slurm, kind: slurm, conf: slurm.conf, every: 500ms, override_topology: false }]
act: { placement: { mode: auto } }";
const POLICY: &str =
    r#"fn on_rack(rack) { propose_placement(rack, if rack.id == "cool" { 0.9 } else { 0.2 }); }"#;

struct Cluster {
    _servers: [Process; 2],
    /// Stands in for every slurmd. It never answers, and slurmctld waits `MessageTimeout` before giving up.
    _nodes: TcpListener,
    folder: Folder,
}

impl Cluster {
    fn start(settings: &str) -> Self {
        let key = "a key that munged takes, as it is long enough";
        let topology = "SwitchName=a Nodes=n[1-2]\nSwitchName=b Nodes=n[3-4]\nSwitchName=top Switches=a,b\n";
        let folder = Folder::with(&[
            ("site.yaml", SITE),
            ("rules/cool.rhai", POLICY),
            ("munge.key", key),
            ("topology.conf", topology),
        ]);
        let (port, here, user) =
            (free_port(), folder.path(""), Outcome::of(Command::new("id").arg("-un")).stdout);
        let (place, nodes) =
            (here.display(), "NodeAddr=127.0.0.1,127.0.0.1 CPUs=8 Gres=gpu:h100:4 State=IDLE");
        let silent = TcpListener::bind("127.0.0.1:0").unwrap();
        let conf = format!(
            "ClusterName=test\nSlurmctldHost=localhost(127.0.0.1)\nSlurmctldPort={port}\nSlurmdPort={}\nSlurmUser={user}
AuthInfo=socket={place}munge.socket\nCommunicationParameters=NoCtldInAddrAny,NoInAddrAny\nStateSaveLocation={place}state
SlurmctldPidFile={place}slurmctld.pid\nSlurmdTimeout=0\nMessageTimeout=600\nGresTypes=gpu\nSelectType=select/cons_tres\nMailProg=/bin/true\n{settings}
NodeName=n[1-2] {nodes} Weight=10\nNodeName=n[3-4] {nodes} Weight=20\nPartitionName=gpu Nodes=ALL Default=YES\n",
            silent.local_addr().unwrap().port()
        );
        folder.write("slurm.conf", &conf);
        let flags = "--foreground --force --key-file=munge.key --socket=munge.socket --pid-file=munge.pid --seed-file=munge.seed";
        let munge = Process::start(Command::new("munged").args(flags.split(' ')).current_dir(&here));
        eventually(|| (folder.path("munge.socket").exists(), munge.output()), |seen| seen.0);
        let controller =
            listening(port, Command::new("slurmctld").arg("-D").env("SLURM_CONF", folder.path("slurm.conf")));
        Self { _servers: [controller, munge], _nodes: silent, folder }
    }

    #[track_caller]
    fn run(&self, line: &str) -> String {
        let outcome =
            Outcome::of(program(&self.folder, line).env("SLURM_CONF", self.folder.path("slurm.conf")));
        assert_eq!(outcome.status, 0, "{line}: {}", outcome.stderr);
        outcome.stdout.split_whitespace().collect::<Vec<_>>().join(" ")
    }

    fn weights(&self) -> String {
        self.run("sinfo --Node --noheader --Format=Weight")
    }

    fn daemon(&self, flags: &str) -> Daemon {
        let daemon = self.folder.daemon(&format!("--policies rules {flags}"));
        daemon.wait_for("signals", |signals| signals["sources"][0]["up"] == true);
        daemon.wait_for("recommendations", |found| {
            found["node_ranking"][0] == "n3" && found["node_ranking"][1] == "n4"
        });
        daemon
    }

    fn wait_for_weights(&self, expected: &str) {
        eventually(|| self.weights(), |weights| weights == expected);
    }
}

#[test]
#[ignore = "needs slurmctld, slurm-client and munge"]
fn a_job_lands_on_the_nodes_ranked_first_and_the_site_gets_its_weights_back() {
    let (cluster, ours) = (Cluster::start(""), "11 11 10 10");
    let daemon = cluster.daemon("");
    cluster.wait_for_weights(ours);
    cluster.run("salloc --no-shell --nodes=2 --gres=gpu:4");
    assert_eq!(cluster.run("squeue --noheader --Format=NodeList"), "n[3-4]");
    cluster.run("sbatch --nodes=4 --gpus-per-node=2 --wrap=true");
    let jobs = daemon.wait_for("jobs", |jobs| jobs["jobs"][1].is_object());
    let facts = [0, 1].map(|index| ["state", "gpus", "nodes"].map(|key| jobs["jobs"][index][key].clone()));
    assert!(
        facts.contains(&[json!("running"), json!(8), json!(["n3", "n4"])])
            && facts.contains(&[json!("waiting"), json!(8), json!([])]),
        "{jobs}"
    );

    cluster.folder.write("slurm.conf", &cluster.folder.read("slurm.conf").replace("Weight=20", "Weight=30"));
    cluster.run("scontrol reconfigure");
    let is_from_30 = |entry: &serde_json::Value| entry["event"] == "confirmed" && entry["from"] == 30.0;
    daemon.wait_for("audit", |audit| audit["entries"].as_array().unwrap().iter().any(is_from_30));
    assert_eq!(cluster.weights(), ours);
    daemon.post("stop", "application/json", "{}");
    cluster.wait_for_weights("10 10 30 30");
    daemon.post("resume", "application/json", "{}");
    cluster.wait_for_weights(ours);

    // After kill -9, only the store knows the site's original weights.
    drop(daemon);
    let mut daemon = cluster.daemon("");
    cluster.wait_for_weights(ours);
    daemon.process.signal("HUP");
    daemon.wait_for("audit", |audit| {
        let latest =
            |event| audit["entries"].as_array().unwrap().iter().position(|entry| entry["event"] == event);
        latest("write").zip(latest("loaded")).is_some_and(|(write, loaded)| write < loaded)
    });
    cluster.wait_for_weights(ours);
    assert_eq!((daemon.process.terminate(), &*cluster.weights()), (Some(0), "10 10 30 30"));
}

#[test]
#[ignore = "needs slurmctld, slurm-client and munge"]
fn a_dry_run_only_reads_and_a_topology_is_overridden_only_on_request() {
    let cluster = Cluster::start("TopologyPlugin=topology/tree");
    let daemon = cluster.daemon("");
    daemon.wait_for("control", |control| {
        control["alerts"].to_string().contains("weights would override Slurm's topology")
    });
    assert_eq!(cluster.weights(), OWN_WEIGHTS);
    drop(daemon);

    cluster.folder.write("site.yaml", &SITE.replace("topology: false", "topology: true"));
    let dry = cluster.daemon("--dry-run");
    for node in ["n1", "n2"] {
        cluster.run(&format!("scontrol update NodeName={node} State=drain Reason=test"));
        dry.wait_for("signals", |signals| value(signals, &format!("{node}.drained")) == Some(1.0));
    }
    dry.wait_for("recommendations", |found| found["node_ranking"] == json!(["n3", "n4"]));
    assert_eq!(cluster.weights(), OWN_WEIGHTS);
    drop(dry);
    let _daemon = cluster.daemon("");
    cluster.wait_for_weights("11 11 10 10");
}

#[test]
#[ignore = "needs slurmctld, slurm-client and munge"]
fn a_job_that_can_never_start_is_no_demand_and_a_reserved_node_is_closed() {
    let cluster = Cluster::start("");
    let daemon = cluster.daemon("--dry-run");
    cluster.run("scontrol create reservation=lab starttime=now duration=60 users=nobody nodes=n1");
    cluster.run("scontrol update PartitionName=gpu MaxTime=60");
    cluster.run("sbatch --nodes=1 --gpus-per-node=1 --time=120 --wrap=true");
    cluster.run("sbatch --nodes=4 --sockets-per-node=1 --gpus-per-socket=3 --time=10 --wrap=true");
    eventually(
        || cluster.run("squeue --noheader --jobs=1 --Format=Reason:40"),
        |reason| reason == "PartitionTimeLimit",
    );
    daemon.wait_for("jobs", |jobs| jobs["jobs"][0]["gpus"] == 12 && jobs["jobs"][1].is_null());
    daemon.wait_for("signals", |signals| {
        [value(signals, "n1.drained"), value(signals, "n2.drained")] == [Some(1.0), Some(0.0)]
    });
}
