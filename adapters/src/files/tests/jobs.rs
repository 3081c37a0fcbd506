use proptest::prelude::*;
use unstrand_model::message::{Inputs, JobState, Phases};
use unstrand_model::time::{Span, Time};

use super::{Contents, assert_refused, assert_warns, read, seeded};
use crate::files::{JobRecord, Period, Timeline};
use crate::testing::START;

const HEADER: &str = "JobID|Account|Partition|State|Submit|Start|End|ReqTRES|AllocTRES|NodeList";
const COLUMNS: &str = "id: id, gpus: gpus, submit: submit, start: start, end: end";

/// `@` in the rows expands to `2026-03-01T12:`, so `@05` means 12:05.
fn sacct(keys: &str, rows: &str) -> Result<Contents, String> {
    let text = format!("{HEADER}\n{}", rows.replace('@', "2026-03-01T12:"));
    read(&format!("kind: sacct, path: f.txt, {keys}"), &[("f.txt", text)])
}

fn mapped(columns: &str, keys: &str, text: &str) -> Result<Contents, String> {
    read(
        &format!("kind: jobs, path: f.csv, time: {{ unit: s }}, columns: {{ {COLUMNS}, {columns} }}, {keys}"),
        &[("f.csv", text)],
    )
}

fn play(jobs: &[JobRecord], period: Option<Period>) -> Vec<(Time, Inputs)> {
    let (mut moments, period) = (Vec::new(), period.or(JobRecord::period(jobs)).unwrap());
    Timeline { tracks: &[], jobs, period }.play(|now, inputs, _| moments.push((now, inputs.clone())));
    moments
}

/// Each event's minute, job and state, with the GPUs that the job then holds.
fn event_log(contents: &Contents, period: Option<Period>) -> String {
    let events = play(&contents.jobs, period).into_iter().flat_map(|(now, inputs)| {
        inputs.jobs.into_iter().map(move |job| {
            let state = match job.state {
                JobState::Waiting => format!("waits for {}", job.request()),
                JobState::Running => format!("runs on {}", job.held()),
                JobState::Ended => if job.failed { "fails" } else { "ends" }.into(),
            };
            format!("{}: {} {state}", (now - START).0 / 60_000, job.id)
        })
    });
    events.collect::<Vec<_>>().join(", ")
}

#[test]
fn a_job_waits_runs_and_ends_and_its_steps_add_nothing() {
    let contents = sacct(
        "not_training: serve",
        "7|vision|serve|COMPLETED|@00|@05|@20|gres/gpu=1,node=1|cpu=8,gres/gpu:h100=3,gres/gpu=3,gres/gpumem=80G,node=2|n[1-2]
7.batch|vision||COMPLETED|@05|@05|@20||cpu=8,gres/gpu=2,node=1|n1",
    )
    .unwrap();
    assert_eq!(event_log(&contents, None), "0: 7 waits for 1, 5: 7 runs on 3, 20: 7 ends");
    let job = &contents.jobs[0].job;
    assert_eq!(
        (job.tenant.as_deref(), job.synchronous, job.nodes_requested),
        (Some("vision"), false, Some(2))
    );
    assert_eq!((job.gpus.len(), job.unnamed_gpus.len()), (2, 1));
    assert_warns(&contents, &[]);
}

#[test]
fn slurms_ways_to_say_that_a_job_has_not_run_or_ended() {
    for (rows, expected) in [
        ("1|a|p|CANCELLED by 5|@00|@09|@09|gres/gpu=2||None assigned", "0: 1 waits for 2, 9: 1 ends"),
        ("1|a|p|CANCELLED|@00|None|@09|gres/gpu=2||None assigned", "0: 1 waits for 2, 9: 1 ends"),
        ("1|a|p|RUNNING|@00|@00|Unknown||gres/gpu:a100=1,gres/gpu:h100=1|n3", "0: 1 runs on 2"),
        ("1|a|p|FAILED|@00|@00|@00|gres/gpu=1|gres/gpu=1|n3", "0: 1 runs on 1, 0: 1 ends"),
        (
            "1_[3-7:4%2]|a|p|PENDING|@00|Unknown|Unknown|gres/gpu=1||None assigned",
            "0: 1_3 waits for 1, 0: 1_7 waits for 1",
        ),
    ] {
        assert_eq!(event_log(&sacct("", rows).unwrap(), None), expected);
    }
}

#[test]
fn a_requeued_job_waits_again_from_its_failure() {
    for submit in ["@00", "@10"] {
        let rows = format!(
            "1|a|p|COMPLETED|{submit}|@15|@30||gres/gpu=2|n2\n1|a|p|NODE_FAIL|@00|@00|@10||gres/gpu=2|n1"
        );
        assert_eq!(
            event_log(&sacct("", &rows).unwrap(), None),
            "0: 1 runs on 2, 10: 1 fails, 10: 1 waits for 2, 15: 1 runs on 2, 30: 1 ends"
        );
    }
}

#[test]
fn exports_that_overlap_tell_of_each_job_once() {
    let contents = sacct(
        "",
        "1|a|p|PENDING|@00|Unknown|Unknown|gres/gpu=2||None assigned
1|a|p|RUNNING|@00|@05|Unknown|gres/gpu=2|gres/gpu=2|n1
1|a|p|TIMEOUT|@00|@05|@09|gres/gpu=2|gres/gpu=2|n1
1|a|p|TIMEOUT|@00|@05|@09|gres/gpu=2|gres/gpu=2|n1",
    );
    assert_eq!(event_log(&contents.unwrap(), None), "0: 1 waits for 2, 5: 1 runs on 2, 9: 1 ends");
}

#[test]
fn a_held_job_waits_only_once_it_is_eligible() {
    let text = "JobID|Submit|Eligible|Start|End|ReqTRES\n1|@00|@07|@09|@10|gres/gpu=1\n2|@00|Unknown|Unknown|Unknown|gres/gpu=1";
    let contents =
        read("kind: sacct, path: f.txt", &[("f.txt", text.replace('@', "2026-03-01T12:"))]).unwrap();
    assert_eq!(event_log(&contents, None), "7: 1 waits for 1, 9: 1 runs on 1, 10: 1 ends");
}

#[test]
fn jobs_that_make_no_sense_here_are_left_out_and_counted() {
    let contents = sacct(
        "",
        "1|a|p|COMPLETED|@00|@00|@09||gres/gpu=4|n1,x1
2|a|p|COMPLETED|@00|@00|@09||gres/gpu=4|x[1-2]
3|a|p|COMPLETED|@00|@05|Unknown||gres/gpu=1|n2
4|a|p|COMPLETED|@00|@05|@01||gres/gpu=1|n2",
    )
    .unwrap();
    assert_eq!(event_log(&contents, None), "0: 1 runs on 2, 9: 1 ends");
    assert_warns(
        &contents,
        &[
            ":2: jobs count only with",
            ":3: GPU jobs that ran on none",
            ":4: jobs that are over",
            ":5: jobs whose times run backwards",
        ],
    );
    assert_refused(sacct("", "1|a|b|p|COMPLETED|@00|@00|@09||gres/gpu=4|n1"), 2, "11 cells");
    assert_refused(sacct("", "1|a|p|COMPLETED|@00|@00|@09||gres/gpu=4|n[1-"), 2, "not a valid range");
    assert_refused(
        read("kind: sacct, path: f", &[("f", "JobID    State\n-------- -----\n1        FAILED")]),
        1,
        "sacct -P",
    );
}

#[test]
fn a_run_through_the_repeated_hour_does_not_end_before_it_starts() {
    let row = "1|a|p|COMPLETED|2026-10-25T02:40:00|2026-10-25T02:50:00|2026-10-25T02:10:00||gres/gpu=1|n1";
    let jobs = sacct("time: { zone: Europe/Berlin }", row).unwrap().jobs;
    assert_eq!(jobs[0].ended.unwrap() - jobs[0].job.started.unwrap(), Span::minutes(20));
}

#[test]
fn jobs_begun_earlier_enter_at_the_start_of_the_period() {
    let contents = sacct(
        "",
        "1|a|p|COMPLETED|@00|@01|@10||gres/gpu=1|n1\n2|a|p|COMPLETED|@00|@02|@50||gres/gpu=2|n2
3|a|p|COMPLETED|@00|@15|@18||gres/gpu=1|n1\n4|a|p|COMPLETED|@30|@31|@32||gres/gpu=1|n1",
    );
    let period = Period { start: START + Span::minutes(10), end: START + Span::minutes(20) };
    assert_eq!(
        event_log(&contents.unwrap(), Some(period)),
        "10: 3 waits for 1, 10: 2 runs on 2, 15: 3 runs on 1, 18: 3 ends"
    );
}

#[test]
fn mapped_columns_describe_a_job() {
    let text = "id,gpus,milli,qos,kind,state,submit,start,end\nx,1,250,LS,infer,Evicted,0,5,9\ny,1.5,,7,train,Failed,1,,9\nz,N/A,,,,,1,2,3\nTotal,2.5";
    let keys = "whole_gpu: 1000, priorities: { ls: 2 }, training: train, machine_faults: [evicted]";
    let contents =
        mapped("gpu_share: milli, priority: qos, training: kind, state: state", keys, text).unwrap();
    let jobs: Vec<_> = contents
        .jobs
        .iter()
        .map(|JobRecord { job, .. }| (job.request(), job.priority, job.synchronous, job.failed))
        .collect();
    assert_eq!(jobs, [(0.25, 2, false, true), (1.5, 7, true, false)]);
    assert_warns(&contents, &["f.csv:4: jobs without a number of GPUs"]);
    assert_refused(mapped("gpu_share: milli", "", text), 2, "add `whole_gpu`");
    assert_refused(mapped("training: kind", "", text), 2, "neither yes nor no");
}

#[test]
fn jobs_that_share_an_id_at_one_time_stay_two() {
    let contents = mapped("", "", "id,gpus,submit,start,end\nx,1,0,0,100\nx,2,10,20,30").unwrap();
    assert_eq!(contents.jobs.iter().map(|record| record.job.id.as_str()).collect::<Vec<_>>(), ["x", "x#2"]);
}

#[test]
fn phases_are_reported_for_the_part_of_the_run_in_the_period() {
    let text =
        "id,gpus,submit,start,end,work,load\nx,1,0,0,1000,600,100\ny,1,0,0,1000,600,\nz,1,0,0,10,600,0";
    let contents = mapped("compute: work, data_loading: load", "", text).unwrap();
    assert_warns(&contents, &["count without them: 2"]);
    let moments = play(&contents.jobs, Some(Period { start: Time(250_000), end: Time(750_000) }));
    let reports: Vec<_> = moments
        .iter()
        .flat_map(|moment| &moment.1.progress)
        .map(|report| (report.time, report.phases))
        .collect();
    assert_eq!(
        reports,
        [(Time(750_000), Phases { compute: 300.0, data_loading: 50.0, sync: 150.0, ..Phases::default() })]
    );
    let without_compute = mapped("data_loading: load", "", text).unwrap();
    assert_eq!(without_compute.jobs[0].account.as_ref().unwrap().phases.compute, 900.0);
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn no_job_is_left_over_whatever_the_rows(rows in prop::collection::vec((0..3, 0..6, prop::option::of(0..6), 0..6), 1..8)) {
        let text: String = rows.iter().map(|(id, submit, start, end)| format!("j{id},1,{submit},{},{end}\n", start.map_or(String::new(), |start: i32| start.to_string()))).collect();
        if let Ok(contents) = mapped("", "", &format!("id,gpus,submit,start,end\n{text}")) {
            let mut listed = std::collections::HashSet::new();
            for job in play(&contents.jobs, None).into_iter().flat_map(|moment| moment.1.jobs) {
                if job.state == JobState::Ended { listed.remove(&job.id); } else { listed.insert(job.id); }
            }
            prop_assert!(listed.is_empty(), "{}", text);
        }
    }
}

#[test]
fn a_users_text_may_hold_bars_and_quotes() {
    let text = "JobID|JobName|Account|Start|Constraints|End|AllocTRES|NodeList
1|a|b|c|vision|@00|h100|h200|@09|gres/gpu=2|n1
2|\"open|speech|@01|a|b|@08|gres/gpu=1|n2\n"
        .replace('@', "2026-03-01T12:");
    let delimited =
        text.replace("a|b|c", "abc").replace("a|b", "ab").replace("0|h2", "0h2").replace('|', "^|^");
    for text in [text, delimited] {
        let contents = read("kind: sacct, path: f.txt", &[("f.txt", text)]).unwrap();
        assert_eq!(event_log(&contents, None), "0: 1 runs on 2, 1: 2 runs on 1, 8: 2 ends, 9: 1 ends");
        let tenants: Vec<_> =
            contents.jobs.iter().filter_map(|record| record.job.tenant.as_deref()).collect();
        assert_eq!(tenants, ["vision", "speech"]);
    }
}

/// Two jobs, with a `JobName` at `column`.
fn named_jobs(column: usize, name: &str) -> String {
    let rows = [
        ("JobID|Start|End|AllocTRES|NodeList|Account", "JobName"),
        ("1|@00|@09|gres/gpu=2|n1|vision", name),
        ("2|@01|@08|gres/gpu=1|n2|speech", name),
    ];
    let line = |(row, name): (&str, &str)| {
        let mut cells: Vec<_> = row.split('|').collect();
        cells.insert(column, name);
        cells.join("|").replace('@', "2026-03-01T12:") + "\n"
    };
    rows.map(line).concat()
}

#[test]
fn a_users_text_may_hold_line_breaks() {
    for name in ["a\nb", "a\n", "\na", "a\n\n7\r\nb", "a|b\nc", "a\nb|c\nd|e"] {
        for column in 0..=6 {
            let text = named_jobs(column, name);
            let contents = read("kind: sacct, path: f.txt", &[("f.txt", &text)]);
            // Here the row seems to end early, with the text after the bar as its account.
            if name.contains('|') && column == 5 {
                assert!(contents.unwrap_err().contains("line break"));
                continue;
            }
            let contents = contents.expect(&text);
            let log = event_log(&contents, None);
            assert_eq!(log, "0: 1 runs on 2, 1: 2 runs on 1, 8: 2 ends, 9: 1 ends", "{text}");
            let tenants = contents.jobs.iter().filter_map(|record| record.job.tenant.as_deref());
            assert!(tenants.eq(["vision", "speech"]), "{text}");
            assert_warns(&contents, &[]);
        }
    }
}

#[test]
fn a_row_with_a_line_break_may_span_two_blocks() {
    let row = |id: usize| format!("{id}|{}|@00|@09|gres/gpu=1\n", "line\n".repeat(40));
    let text = "JobID|JobName|Start|End|AllocTRES\n".to_owned() + &(1..=300).map(row).collect::<String>();
    let contents =
        read("kind: sacct, path: f.txt", &[("f.txt", text.replace('@', "2026-03-01T12:"))]).unwrap();
    assert_eq!(contents.jobs.len(), 300);
}

#[test]
fn a_row_that_is_cut_short_does_not_take_the_next_jobs_fields() {
    let text = named_jobs(1, "a").replacen('\n', "\n9|cut\n", 1);
    assert_refused(read("kind: sacct, path: f.txt", &[("f.txt", text)]), 2, "cut short");
}

#[test]
fn a_count_of_gpus_in_json_that_is_no_number_is_not_taken_for_zero() {
    let jobs = serde_json::json!({ "jobs": [{ "job_id": 1, "state": { "current": "COMPLETED" },
        "tres": { "allocated": [{ "type": "gres", "name": "gpu", "count": null }] },
        "time": { "start": 1_772_366_400, "end": 1_772_366_700 } }] });
    let error = read("kind: sacct, path: f.json", &[("f.json", jobs.to_string())]).unwrap_err();
    assert!(error.contains("gres/gpu=null"), "{error}");
}

#[test]
fn the_json_of_older_and_newer_slurm_is_read() {
    let gpus = serde_json::json!([{ "type": "cpu", "name": null, "count": 8 }, { "type": "gres", "name": "gpu", "count": 2 }]);
    let (noon, unset) = (1_772_366_400, serde_json::json!({ "set": false, "infinite": false, "number": 0 }));
    let jobs = serde_json::json!({ "meta": {}, "jobs": [
        { "job_id": 1, "nodes": "n1", "state": { "current": "NODE_FAIL" }, "tres": { "allocated": gpus },
          "array": { "job_id": 0, "task_id": null }, "priority": 5, "steps": [{ "nodes": { "count": 1 } }],
          "time": { "submission": noon, "eligible": noon, "start": noon + 60, "end": noon + 300 } },
        { "job_id": 9, "nodes": "n2", "state": { "current": ["RUNNING"] }, "tres": { "allocated": gpus },
          "array": { "job_id": 2, "task_id": { "set": true, "number": 0 }, "task": "" }, "priority": unset,
          "time": { "submission": noon + 120, "start": { "set": true, "number": noon + 120 }, "end": noon + 9000 } },
        { "job_id": 2, "nodes": "None assigned", "state": { "current": ["PENDING"] },
          "tres": { "requested": gpus, "allocated": [] }, "array": { "job_id": 2, "task_id": unset, "task": "1-2%1" },
          "time": { "submission": noon + 120, "eligible": noon + 180, "start": 0, "end": 0 } },
    ] });
    let json =
        |text: String| read("kind: sacct, path: f.json, time: { zone: Asia/Tokyo }", &[("f.json", text)]);
    assert_eq!(
        event_log(&json(format!("{jobs:#}")).unwrap(), None),
        "0: 1 waits for 2, 1: 1 runs on 2, 2: 2_0 runs on 2, 3: 2_1 waits for 2, 3: 2_2 waits for 2, 5: 1 fails"
    );
    assert_refused(json("{\n\"nodes\": []}".into()), 2, "not what `sacct --json` prints");
}

#[test]
fn a_history_of_nothing_but_steps_says_so() {
    assert_refused(sacct("", "7.0|a|p|COMPLETED|@00|@05|@20||gres/gpu=1|n1"), 2, "that of a step");
}
