//! Placement over HTTP, in the simulator, and on Alibaba's trace.

use serde_json::{Value, json};
use unstrand_model::yaml::Document;
use unstrand_sim::scenario::Scenario;
use unstrand_sim::trial::{Runs, START, Trial};

use crate::alibaba::{Method, Trace};
use crate::support::{Daemon, Folder, distinct, eventually, project_file};

const HALL: &str = "name: hall
tick: 100ms
racks: [{ id: r1, partition: train }, { id: r2, partition: train }, { id: r3, partition: serve }]
nodes:
  - { id: 'n[01-02]', rack: r1, gpus: 8 }
  - { id: 'n[03-04]', rack: r2, gpus: 8 }
  - { id: n05, rack: r3, gpus: 2 }
";

fn ask(daemon: &Daemon, request: &Value) -> Value {
    let (status, answer) = daemon.post("placement", "application/json", &request.to_string());
    assert_eq!(status, 200, "{answer}");
    answer
}

#[test]
fn a_job_is_placed_around_those_that_were_posted() {
    let folder = Folder::with(&[("site.yaml", HALL)]);
    let daemon = folder.daemon("");
    let request = json!({ "gpus": 16, "partition": "train" });
    let answer = ask(&daemon, &request);
    assert_eq!((&answer["placed"], &answer["nodes_refused"]), (&json!(false), &json!(5)));
    assert!(
        answer["refused"][0]["reason"].as_str().unwrap().contains("not known whether 8 of its GPUs are free")
    );

    let running = json!({ "id": 1, "state": "running", "nodes": "n01/gpu[0-3]" });
    assert_eq!(daemon.post("jobs", "application/json", &running.to_string()).0, 200);
    let answer = eventually(|| ask(&daemon, &request), |answer| answer["placed"] == true);
    assert_eq!(distinct(&answer["nodes"], "node"), ["n03", "n04"]);
    assert_eq!(
        (&answer["fabric"]["within"], &answer["nodes"][0]["whole_node"]),
        (&json!("rack"), &json!(true))
    );
    assert_eq!(distinct(&answer["refused"], "node"), ["n01", "n05"]);

    let answer = ask(&daemon, &json!({ "gpus": 4, "limit": 1 }));
    assert_eq!(answer["nodes"][0]["gpus"], json!(["n01/gpu4", "n01/gpu5", "n01/gpu6", "n01/gpu7"]));
    assert_eq!(
        (distinct(&answer["ranking"], "node"), &answer["nodes_fitting"]),
        (vec!["n01".into()], &json!(4))
    );
}

#[test]
fn the_manuals_requests_are_placed() {
    let folder = Folder::with(&[("site.yaml", HALL)]);
    let daemon = folder.daemon("");
    assert_eq!(daemon.post("jobs", "application/json", r#"{ "jobs": [], "complete": true }"#).0, 200);
    let page = project_file("docs/placement.md");
    let requests = page.split("-d '").skip(1).map(|rest| rest.split('\'').next().unwrap());
    let answers = requests
        .map(|text| serde_json::from_str(text).unwrap())
        .map(|request: Value| eventually(|| ask(&daemon, &request), |answer| answer["placed"] == true));
    let first_gpus: Vec<_> = answers.map(|answer| answer["nodes"][0]["gpus"][0].clone()).collect();
    assert_eq!(first_gpus, ["n01/gpu0", "n02/gpu1"]);
}

#[test]
fn a_bad_request_is_refused_with_its_cause() {
    let folder = Folder::with(&[("site.yaml", HALL)]);
    let daemon = folder.daemon("");
    let among = |candidates: Value| json!({ "gpus": 1, "candidates": candidates });
    for (request, words) in [
        (json!({}), "`gpus` is required"),
        (json!("many"), "expected keys and values"),
        (json!({ "gpus": 1, "gpu_shar": 1 }), "did you mean `gpu_share`?"),
        (json!({ "gpus": -1 }), "gpus: "),
        (json!({ "gpus": 4_000_000_000_u32 }), "gpus: must be at most"),
        (json!({ "gpus": 1, "gpu_share": 0 }), "gpu_share: must be"),
        (json!({ "gpus": 2, "node_count": 3 }), "node_count: must be"),
        (json!({ "gpus": 1, "cpu": -2 }), "cpu: cannot be negative"),
        (json!({ "gpus": 1, "partition": "trian" }), "did you mean `train`?"),
        (among(json!(["n01", "m02"])), "candidate 2: no node has the id `m02`; did you mean `n02`?"),
        (among(json!(["n[01-02]", "n02"])), "n02 is listed twice"),
        (among(json!([{ "node": "n01", "free_cpus": 1 }])), "did you mean `free_cpu`?"),
        (among(json!([{ "node": "n05", "free_gpus": [1] }])), "each of the 2 GPUs of n05"),
        (among(json!([{ "node": "n05", "free_gpus": [1, 2] }])), "from 0 to 1"),
    ] {
        let answer = daemon.post("placement", "application/json", &request.to_string());
        assert!(answer.0 == 400 && answer.1["error"].as_str().unwrap().contains(words), "{answer:?}");
    }
    let too_long = " ".repeat(4 * 1024 * 1024 + 1);
    for (media_type, body, status, words) in [
        ("application/json", "{", 400, "not JSON"),
        ("text/plain", "{}", 415, "Content-Type: application/json"),
        ("application/json", &too_long, 413, "at most 4 MiB"),
    ] {
        let answer = daemon.post("placement", media_type, body);
        assert!(answer.0 == status && answer.1["error"].as_str().unwrap().contains(words), "{answer:?}");
    }
    assert!(daemon.get("/api/v1/placement").contains("POST"));
}

fn nats_at(load: f64, act: &str) -> Runs {
    let text = project_file("sim/scenarios/nats.yaml")
        .replace("load: 0.5", &format!("load: {load}"))
        .replace("\nracks:", &format!("\n  act: {{ {act} }}\nracks:"));
    let scenario = Scenario::from_document(&Document::parse("nats".as_ref(), text).unwrap()).unwrap();
    let policies = unstrand::policies::load(None).unwrap();
    Trial { scenario: &scenario, policies: &policies, seed: 1, start: START }.compare().runs
}

#[test]
fn while_the_cool_racks_hold_the_work_placement_alone_ends_throttling() {
    let Runs { unchanged, controlled, .. } = nats_at(0.3, "placement: { mode: auto }");
    assert!(controlled.throttled_gpu_hours < 0.2 * unchanged.throttled_gpu_hours, "{controlled:?}");
    assert!(controlled.chiller_kwh < unchanged.chiller_kwh && controlled.mean_wait == 0.0, "{controlled:?}");
}

#[test]
fn in_a_crowded_hall_a_colder_supply_ends_it_and_no_job_pays_by_waiting() {
    let Runs { unchanged, controlled, .. } =
        nats_at(0.74, "placement: { mode: auto }, supply_temp: { mode: auto }");
    assert!(controlled.throttled_gpu_hours < 0.2 * unchanged.throttled_gpu_hours, "{controlled:?}");
    assert!(
        unchanged.mean_wait > 0.0 && controlled.mean_wait <= 1.05 * unchanged.mean_wait,
        "{controlled:?}"
    );
}

#[test]
#[ignore = "needs Alibaba's trace in ../shared/data"]
fn on_alibabas_trace_more_gpus_are_allocated_than_by_fgd() {
    let trace = Trace::open("default").unwrap();
    let allocated = |method| trace.allocated(method, 1).unwrap();
    let (best_fit, ours) = (allocated(Method::BestFit), allocated(Method::Unstrand));
    assert!((best_fit - 93.08).abs() < 0.4 && ours >= 95.39, "{best_fit}, {ours}");
}
