use std::path::Path;

use unstrand_model::message::JobState;
use unstrand_model::problem::KeyPath;
use unstrand_model::site::SiteFile;
use unstrand_model::time::Time;
use unstrand_model::yaml::Document;

use super::JobMessage;

fn parse(json: &str) -> Result<JobMessage, String> {
    let yaml = "name: t\nracks: [{ id: r }]\nnodes: [{ id: 'n[1-4]', rack: r, gpus: 4 }]";
    let document = Document::parse(Path::new("site.yaml"), yaml.into()).unwrap();
    let site = SiteFile::from_yaml(document.root(), &KeyPath::default()).ok().unwrap().site;
    JobMessage::parse(json.as_bytes(), &site, Time(1_772_366_400_000))
}

#[test]
fn one_job_a_list_and_an_envelope_read_alike() {
    let job = r#"{ "id": 7, "state": "RUNNING", "tenant": "a", "nodes": ["n[1-2]", "n4"] }"#;
    let alone = parse(job).unwrap().job_inputs;
    assert_eq!((&*alone.jobs[0].id, alone.jobs[0].gpus_requested, alone.jobs[0].gpus.len()), ("7", 12, 12));
    assert_eq!(parse(&format!("[{job}]")).unwrap().job_inputs, alone);
    let whole = parse(&format!(r#"{{ "jobs": [{job}], "complete": true }}"#)).unwrap().job_inputs;
    assert!(whole.has_every_job && whole.jobs == alone.jobs);
}

#[test]
fn a_job_in_another_hall_holds_nothing_here() {
    let message = parse(r#"{ "id": "x", "state": "running", "gpus": 8, "nodes": "m[1-2]" }"#).unwrap();
    assert_eq!((message.job_inputs.jobs[0].state, message.unknown.len()), (JobState::Ended, 2));
}

#[test]
fn reports_that_arrive_together_keep_their_order() {
    let report = r#"{ "id": "x", "phases": { "compute": 50, "sync": 10 } }"#;
    let job_inputs = parse(&format!("[{report}, {report}]")).unwrap().job_inputs;
    assert!(job_inputs.jobs.is_empty() && job_inputs.progress[0].time < job_inputs.progress[1].time);
}

#[test]
fn a_mistake_is_named_with_its_job() {
    let many = vec![r#"{ "id": "x", "state": "running", "nodes": "m[1-100000]" }"#; 21].join(",");
    for (json, words) in [
        ("{", "not JSON"),
        (r#"{ "id": "x" }"#, "job 1: give its `state`"),
        (
            r#"[{ "id": "x", "state": "ended" }, { "id": "y", "state": "runing" }]"#,
            "job 2: state: there is no `runing`; did you mean `running`?",
        ),
        (r#"{ "id": "x", "state": "waiting" }"#, "give its `gpus`"),
        (r#"{ "id": "x", "state": "waiting", "gpus": -1 }"#, "gpus: invalid value"),
        (r#"{ "id": "a\nb", "state": "ended" }"#, "id: is one line"),
        (r#"{ "id": "x", "phases": { "compute": -1 } }"#, "phases: each is the seconds"),
        (r#"{ "id": "x", "phases": { "data": 1 } }"#, "unknown field `data`"),
        (r#"{ "id": "x", "phases": {}, "time": "2030-01-01T00:00:00Z" }"#, "in the future"),
        (&format!("[{many}]"), "more than the limit of 2000000"),
    ] {
        let error = parse(json).unwrap_err();
        assert!(error.contains(words), "{error}");
    }
}
