//! Each limit of `docs/limits.md`, just past its edge.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;

use axum::response::Response;
use serde_json::json;
use unstrand_controller::state::State;
use unstrand_model::message::{Inputs, Job, JobState};
use unstrand_model::site::SiteFile;
use unstrand_model::time::Time;

use super::{MAX_SECONDS, capped, capped_at};
use crate::mock::Mock;
use crate::support::{Daemon, Folder, Outcome, RUN, WAIT_TIMEOUT, broker, value};

const MIB: usize = 1 << 20;
const HALL: &str = "name: hall\ntick: 200ms\nfeeds: [{ id: pdu, limit: 40 kW }]\nracks: [{ id: r }]
nodes: [{ id: n, rack: r, gpus: 2 }]\n";

fn repeat(count: usize, item: impl Fn(usize) -> String) -> String {
    (0..count).map(item).collect()
}

/// The text, filled up with spaces to one byte more than the limit.
fn past(limit: usize, text: &str) -> String {
    [text, &" ".repeat(limit + 1 - text.len())].concat()
}

#[track_caller]
fn assert_refused(folder: &Folder, command: &str, words: &str) {
    let Outcome { status, stdout, stderr } = Outcome::of(&mut capped(folder, command));
    let is_named = stdout.contains(words) || stderr.contains(words);
    assert!(
        [1, 2].contains(&status) && is_named,
        "no `{words}`, with status {status}: {stdout:.500}{stderr:.500}"
    );
}

fn with_source(keys: &str) -> Folder {
    Folder::with(&[("site.yaml", &format!("{HALL}sources: [{{ id: s, {keys} }}]"))])
}

#[test]
fn of_a_site_file_and_a_scenario() {
    let nodes = |list: &str| format!("name: hall\nracks: [{{ id: r }}]\nnodes: [{list}]");
    let feeds = |count, keys: fn(usize) -> String| {
        format!(
            "name: hall\nfeeds:\n{}",
            repeat(count, |feed| format!("- {{ id: f{feed}, limit: 1 kW, {} }}\n", keys(feed)))
        )
    };
    let cords = repeat(17, |feed| format!("f{feed}, "));
    for (site, words) in [
        (past(16 * MIB, HALL), "16 MiB"),
        (format!("{HALL}params: {}", "[ # ]\n".repeat(200_000)), "128"),
        (
            format!("{HALL}params: {{ a: &a [{}], b: [{}] }}", "1,".repeat(50_000), "*a,".repeat(50_000)),
            "2000000",
        ),
        (
            format!("{HALL}params: {{ a: &a {}, b: !x [{}] }}", "a".repeat(MIB), "*a,".repeat(50_000)),
            "2000000",
        ),
        (format!("{HALL}act: {{ power_cap: [{}] }}", "{ mode: dry-run },".repeat(201)), "200 entries"),
        (
            format!(
                "{HALL}act: {{ freeze: [{}] }}",
                "{ from: 2027-03-01T00:00Z, until: 2027-03-02T00:00Z },".repeat(201)
            ),
            "200",
        ),
        (format!("{HALL}floors: [{}]", "{ tenant: a, gpu_cap: 500 W },".repeat(201)), "200"),
        (format!("{HALL}notify: [{}]", "{ kind: webhook, url: 'http://localhost' },".repeat(21)), "20"),
        (format!("{HALL}signals: {{ {} }}", repeat(65, |number| format!("s{number}: {{}},"))), "64"),
        (nodes(&repeat(65, |n| format!("{{ id: n{n}, rack: r, gpus: 0, labels: {{ l{n}: a }} }},"))), "64"),
        (nodes(&format!("{{ id: n, rack: r, gpus: 0, labels: {{ l: {} }} }}", "v".repeat(201))), "200"),
        (
            format!(
                "{}\nact: {{ power_cap: {{ mode: auto, only: [{}] }} }}",
                nodes("{ id: 'n[1-1000]', rack: r, gpus: 1 }"),
                "'n[1-1000]',".repeat(1001)
            ),
            "1000000 ids",
        ),
        (nodes("{ id: 'n[1-100000]', rack: r, gpus: 9 }"), "1000000"),
        (nodes("{ id: 'n[0-100000]', rack: r, gpus: 0 }"), "100000"),
        (nodes(&format!("{{ id: {}, rack: r, gpus: 0 }}", "n".repeat(201))), "200"),
        (nodes("{ id: n, rack: r, gpus: 256 }"), "256"),
        (feeds(33, |feed| if feed > 0 { format!("parent: f{}", feed - 1) } else { String::new() }), "32"),
        (format!("{}racks: [{{ id: r, feeds: [{cords}] }}]", feeds(17, |_| String::new())), "16"),
        // A few lines of YAML aliases that would expand exponentially.
        (
            format!(
                "name: hall\na0: &a0 x\n{}",
                repeat(40, |n| format!("a{0}: &a{0} [*a{n}, *a{n}]\n", n + 1))
            ),
            "site.yaml",
        ),
    ] {
        assert_refused(&Folder::with(&[("site.yaml", &site)]), "check site.yaml", words);
    }
    let folder = Folder::copy_of("tests/samples");
    folder.write("scenario.yaml", &folder.read("scenario.yaml").replace("20m", "90d 1s"));
    assert_refused(&folder, "sim scenario.yaml", "at most 90d");
}

#[test]
fn of_readings_in_files() {
    let source = |path| {
        format!(
            "kind: csv, path: '{path}', time: {{ column: t, unit: s }}, points: {{ pdu.power: {{ column: w, unit: W }} }}"
        )
    };
    let folder = with_source(&source("a.csv"));
    for (text, words) in [
        (format!("t,w\n{}\n", past(16 * MIB, "1,2")), "16 MiB"),
        ("title\n".repeat(10_001) + "t,w\n1,2\n", "10000"),
    ] {
        folder.write("a.csv", &text);
        assert_refused(&folder, "assess site.yaml", words);
    }
    std::fs::File::create(folder.path("a.csv")).unwrap().set_len((32 << 30) + 1).unwrap();
    assert_refused(&folder, "assess site.yaml", "32768 MiB");

    folder.write(
        "long.csv",
        &format!("Timestamp,Tag,Value\n{}", repeat(100_001, |tag| format!("2026-03-01T00:00,p{tag},1\n"))),
    );
    assert_refused(&folder, "init long.csv", "100000");

    let folder = with_source(&source("logs/*.csv"));
    (0..=100_000).for_each(|file| folder.write(&format!("logs/{file}.csv"), ""));
    assert_refused(&folder, "assess site.yaml", "100000");
}

#[test]
fn of_job_histories() {
    let folder = with_source("kind: sacct, path: jobs.txt");
    let (day, header) = ("2026-03-01T00:00:00", "JobID|Submit|Start|End|ReqTRES|NodeList");
    let waiting = |job, last| format!("{job}_[1-{last}]|{day}|Unknown|Unknown|gres/gpu=1|None assigned\n");
    for (rows, words) in [
        (format!("1|{day}|{day}|Unknown|gres/gpu=1|n[0-100000]\n"), "100000"),
        (repeat(11, |job| waiting(job, if job < 10 { 100_000 } else { 12 })), "1000000"),
    ] {
        folder.write("jobs.txt", &format!("{header}\n{rows}"));
        assert_refused(&folder, "assess site.yaml", words);
    }
    folder.write("jobs.txt", &format!("{header}\n{}", waiting(1, 100_001)));
    assert!(Outcome::of(&mut capped(&folder, "assess site.yaml")).stderr.contains("count as one job"));
}

#[test]
#[ignore = "needs 8 GB of memory"]
fn of_jobs_in_a_source() {
    let folder =
        with_source("kind: jobs, path: a, time: { unit: s }, columns: { id: i, start: s, end: e, gpus: g }");
    folder.write("a", &format!("i,s,e,g\n{}", "1,1,2,1\n".repeat(10_000_001)));
    // An unoptimised build needs about a minute to reach the limit, so the usual CPU limit is too tight.
    Outcome::of(&mut capped_at(8 << 20, 10 * MAX_SECONDS, &folder, "assess site.yaml"))
        .assert_fails(2, "limit of 10000000 jobs");
}

#[test]
fn of_policies_and_their_cases() {
    let hook =
        |body: &str| format!("fn on_feed(feed) {{ {body} }}\nfn down(n) {{ if n > 1 {{ down(n - 1) }} }}");
    let case = |keys: &str| format!("- {{ name: c, expect: {{ findings: [] }}, {keys} }}\n");
    let cases = |list: &str| format!("site: {{ feeds: [{{ id: 'pdu', limit: 1 kW }}] }}\ncases:\n{list}");
    let one = cases(&case("series: { pdu.power: 1 W for 1m }"));
    let gpus = "site: { racks: [{ id: r }], nodes: [{ id: 'n[1-501]', rack: r, gpus: 1 }] }, step: 1s, \
                series: { 'n[1-501]/gpu0.power': 1 W for 99999s }";
    let feeds = repeat(201, |feed| format!("{{ id: f{feed}, limit: 1 kW }}, "));
    let many = cases(&case(&format!("site: {{ feeds: [{feeds}] }}, series: {{ f0.power: 1 W for 1m }}")));
    for (policy, cases, words) in [
        (hook("let sum = 0; for n in 0..100000 { sum += n; }"), many, "20000000"),
        (hook("let map = #{}; for n in 0..10001 { map[`${n}`] = 0; } map.len()"), one.clone(), "map"),
        (past(MIB, &hook("")), one.clone(), "1 MiB"),
        (hook("let sum = 0; for n in 0..500001 { sum += n; } print(sum);"), one.clone(), "operations"),
        (hook("down(25);"), one.clone(), "limit of 24"),
        (hook(r#"let text = ""; text.pad(16385, 'x');"#), one.clone(), "string"),
        (hook("let list = []; list.pad(10001, 0);"), one.clone(), "array"),
        (hook("for n in 0..101 { finding(`P${n}`, \"found\"); }"), one.clone(), "100"),
        (hook(&repeat(257, |n| format!("feed.power.max(\"{}s\");", n + 1))), one.clone(), "256"),
        (hook(""), past(16 * MIB, &one), "16 MiB"),
        (hook(""), cases(&case("series: { pdu.power: 1 W for 1m }").repeat(1001)), "1000"),
        (hook(""), cases(&case("series: { pdu.power: 1 W for 100001m }")), "100000"),
        (hook(""), cases(&case(gpus)), "50000000"),
    ] {
        assert_refused(
            &Folder::with(&[("p.rhai", &policy), ("p.test.yaml", &cases)]),
            "policy test --policies .",
            words,
        );
    }
    let folder = Folder::with(&[
        ("p.rhai", &hook(r#"for n in 1..=21 { print(`line ${n}`); }"#)),
        ("p.test.yaml", &one),
    ]);
    let log = Outcome::of(&mut capped(&folder, "policy test --policies .")).stderr;
    assert!(log.contains("line 20") && !log.contains("line 21"), "{log}");

    let folder = Folder::with(&[("site.yaml", HALL)]);
    (0..=1000).for_each(|policy| folder.write(&format!("{policy}.rhai"), ""));
    assert_refused(&folder, "check site.yaml --policies .", "1000");
}

#[test]
fn of_what_a_server_answers() {
    let members = vec![json!({ "@odata.id": "/x" }); 257];
    let collection =
        json!({ "Chassis": { "@odata.id": "/c" }, "Systems": { "@odata.id": "/c" }, "Members": members })
            .to_string();
    let (read, history) = (
        "read site.yaml --timeout 60s",
        "kind: prometheus-history, points: { pdu.power: { query: w, unit: W } }",
    );
    for (keys, (start, length), command, words) in [
        ("kind: dcgm, node: n", ("", 64 * MIB), read, "64 MiB"),
        ("kind: redfish, entity: n", ("", 4 * MIB), read, "4 MiB"),
        ("kind: redfish, entity: n", (&collection, 10_000), read, "256"),
        ("kind: kubernetes", ("", 128 * MIB), read, "128 MiB"),
        ("kind: kubernetes", (r#"{ "metadata": { "continue": "more" }, "items": [] }"#, 100), read, "2000"),
        (history, ("", 512 * MIB), "assess site.yaml", "512 MiB"),
        (&format!("{history}, step: 1s, last: 10000002s"), ("", 0), "assess site.yaml", "10000000"),
    ] {
        let page = axum::body::Bytes::from(past(length, start));
        let server = Mock::start(None, move |_, _| Response::new(page.clone().into()));
        let folder = with_source(&format!("{keys}, url: '{}'", server.url));
        if command == read {
            assert_source_is_down(&folder, words)
        } else {
            assert_refused(&folder, command, words)
        }
    }
    let folder = with_source("kind: slurm, programs: ./bin");
    folder.write("bin/sinfo", &format!("#!/bin/sh\nhead -c {} /dev/zero\n", 256 * MIB + 1));
    std::fs::set_permissions(folder.path("bin/sinfo"), PermissionsExt::from_mode(0o755)).unwrap();
    assert_source_is_down(&folder, "256 MiB");
}

#[track_caller]
fn assert_source_is_down(folder: &Folder, words: &str) {
    let daemon = Daemon::start(&mut capped(folder, RUN));
    daemon.wait_for("signals", |signals| signals["sources"][0]["problem"].to_string().contains(words));
}

#[test]
fn of_an_mqtt_message() {
    let broker = broker();
    let folder = with_source(&format!(
        "kind: mqtt, address: '{}', points: {{ pdu.power: {{ topic: w, unit: W }} }}",
        broker.address
    ));
    let daemon = Daemon::start(&mut capped(&folder, RUN));
    daemon.wait_for("signals", |signals| signals["sources"][0]["up"] == true);
    broker.publish("w", past(MIB - 1, "5000"));
    daemon.wait_for("signals", |signals| value(signals, "pdu.power") == Some(5000.0));
    broker.publish("w", past(MIB, "6000"));
    daemon
        .wait_for("signals", |signals| signals["signals"]["pdu.power"]["note"].to_string().contains("1 MiB"));
}

#[test]
fn of_the_time_and_memory_that_a_policy_may_take() {
    let hoard = r#"let s = "x"; for i in 0..13 { s += s; } let m = #{}; for i in 0..9000 { m[s + i] = 1; }"#;
    let table = "let a = []; a.pad(9000, 1); let b = a; for i in 0..9000 { b[i] = a; }";
    // The list is shuffled, so that the time runs out long before the operations do on any machine.
    let sort =
        "let a = []; a.pad(9000, 1); for i in 0..9000 { a[i] = i * i % 9001; } loop { let b = a; b.sort(); }";
    for (body, words) in [(hoard, "too much memory"), (table, "too much memory"), (sort, "taking too long")] {
        let folder = Folder::with(&[
            ("site.yaml", HALL),
            ("rules/own.rhai", &format!("fn on_feed(feed) {{ {body} }}")),
        ]);
        assert_refused(&folder, "check site.yaml --policies rules", words);
    }
    let folder = Folder::with(&[("site.yaml", HALL)]);
    (0..5).for_each(|file| folder.write(&format!("rules/p{file}.rhai"), &" ".repeat(MIB)));
    assert_refused(&folder, "check site.yaml --policies rules", "4 MiB");
}

#[test]
fn of_requests() {
    let folder = Folder::with(&[("site.yaml", HALL)]);
    let daemon = Daemon::start(&mut capped(&folder, RUN));
    let job = |keys: &str| format!(r#"{{ "state": "running", {keys} }}"#);
    let spread = repeat(20, |id| job(&format!(r#""id": {id}, "nodes": "x[1-100000]""#)) + ",");
    for (route, body, status, words) in [
        ("jobs", past(16 * MIB, "[]"), 413, "16 MiB"),
        ("stop", past(16 * MIB, "{}"), 413, "16 MiB"),
        ("backtest", past(16 * MIB, "{}"), 413, "16 MiB"),
        ("placement", past(4 * MIB, "{}"), 413, "4 MiB"),
        ("extender/filter", past(64 * MIB, "{}"), 413, "64 MiB"),
        ("jobs", format!("[{}1]", "1,".repeat(4_000_001)), 413, "4000000"),
        ("jobs", format!("[{}{{}}]", r#"{"a":0},"#.repeat(15 << 17)), 400, "job 1"),
        ("jobs", job(&format!(r#""id": 1, "nodes": "{}""#, " ".repeat(4 * MIB))), 400, "4 MiB"),
        ("placement", r#"{ "gpus": 10000001 }"#.into(), 400, "10000000"),
        ("jobs", job(&format!(r#""gpus": 1, "id": "{}""#, "j".repeat(201))), 400, "200"),
        ("jobs", format!("[{spread}{}]", job(r#""id": "last", "nodes": "n""#)), 400, "2000000"),
        ("jobs", job(&format!(r#""gpus": 1, "id": 1, "tenant": "{}""#, "t".repeat(201))), 400, "200"),
        ("jobs", job(r#""gpus": 10000001, "id": 1"#), 400, "10000000"),
        ("hold", r#"{ "entity": "pdu", "for": "90d 1s" }"#.into(), 400, "90d"),
    ] {
        let (found, answer) = daemon.post(route, "application/json", &body);
        assert!(found == status && answer.to_string().contains(words), "{route}, {words}: {found} {answer}");
    }
    assert!(daemon.get("/api/v1/history?signal=pdu.power&step=1s&last=1000001s").contains("1000000"));

    let connect = || TcpStream::connect(&daemon.address).unwrap();
    let status_line = |mut stream: TcpStream, header: &str| {
        let (request, mut reply) =
            (format!("GET /healthz HTTP/1.0\r\nHost: localhost\r\nX: {header}\r\n\r\n"), [0; 12]);
        stream.set_read_timeout(Some(WAIT_TIMEOUT)).unwrap();
        _ = stream.write_all(request.as_bytes());
        stream.read_exact(&mut reply).ok().map(|()| String::from_utf8_lossy(&reply[9..]).into_owned())
    };
    assert_eq!(status_line(connect(), &"x".repeat(64 * 1024)).as_deref(), Some("431"));
    let mut open: Vec<_> = (0..128).map(|_| connect()).collect();
    assert_eq!(status_line(connect(), "x").as_deref(), Some("200"));
    assert_eq!(open.remove(0).read(&mut [0]).ok(), Some(0));
    assert_eq!(status_line(open.pop().unwrap(), "x").as_deref(), Some("200"));
}

#[test]
fn of_the_time_that_a_request_may_take() {
    let folder = Folder::with(&[("site.yaml", HALL)]);
    let daemon = Daemon::start(&mut capped(&folder, RUN));
    let head = "POST /api/v1/stop HTTP/1.0\r\nHost: localhost\r\nContent-Type: application/json\r\nContent-Length: 2\r\n";
    let unfinished = [head, &format!("{head}\r\n{{")].map(|request| {
        let mut stream = TcpStream::connect(&daemon.address).unwrap();
        stream.set_read_timeout(Some(WAIT_TIMEOUT)).unwrap();
        stream.write_all(request.as_bytes()).unwrap();
        stream
    });
    let [without_headers, without_body] = unfinished.map(|stream| std::io::read_to_string(stream).unwrap());
    assert!(without_headers.is_empty() && without_body.contains(" 408 "), "{without_headers}{without_body}");
}

#[test]
fn of_jobs_that_wait_or_run() {
    let site = unstrand_model::yaml::Document::parse("site.yaml".as_ref(), HALL.into()).unwrap();
    let mut state = State::new(SiteFile::from_document(&site).unwrap().site.into());
    let jobs = (0..=1_000_000).map(|id: u32| Job::new(id.to_string(), JobState::Waiting, 1)).collect();
    state.observe(&Inputs { jobs, ..Inputs::default() }, Time(0));
    assert_eq!(state.jobs().iter().count(), 1_000_000);
}
