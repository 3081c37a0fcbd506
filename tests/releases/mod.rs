//! Backward compatibility with earlier releases. Each folder here holds the inputs and outputs of one
//! release, and is never edited. `RECORD_RELEASE=1 cargo test releases` adds the current version's folder.

mod offer;
mod rehearsal;
mod shape;

use std::path::Path;
use std::process::Command;

use serde_json::Value;

use self::rehearsal::{STORED, rehearse};
use self::shape::{assert_all_kept, assert_holds, fields};
use crate::manual::example_sites;
use crate::support::{Folder, Outcome, ROOT, project_folder};

const COMMANDS: [&str; 9] = [
    "check samples/site.yaml",
    "read samples/site.yaml",
    "assess samples/site.yaml --policies policies",
    "sim samples/scenario.yaml --policies policies",
    "sim --sweep 1",
    "init samples/wide.csv samples/long.csv samples/n1.csv samples/sacct.txt",
    "plan --gpus 2000 --tenants 32 --alpha 0.12 --better-alpha 0.06 --price 2 --cost 1",
    "plan --site samples/site.yaml --like r1",
    "policy test --policies policies",
];

/// A custom policy whose finding ends once the caps have risen.
const OWN_POLICY: &str =
    r#"fn on_node(node) { if node.gpus[0].power_cap.now < 450 { finding("LOW_CAP", "it is low"); } }"#;

/// A temporary copy of each release's folder.
fn releases() -> impl Iterator<Item = Folder> {
    static RECORDED: std::sync::Once = std::sync::Once::new();
    RECORDED.call_once(|| std::env::var_os("RECORD_RELEASE").into_iter().for_each(|_| record()));
    let folders: Vec<_> =
        project_folder("tests/releases").into_iter().filter(|path| !path.ends_with(".rs")).collect();
    assert!(!folders.is_empty());
    folders.into_iter().map(|folder| Folder::copy_of(&folder))
}

fn record() {
    let (folder, place) = (Folder::with(&[]), format!("{ROOT}/tests/releases/{}", env!("CARGO_PKG_VERSION")));
    assert!(!Path::new(&place).exists(), "{place} is recorded already");
    let copy = |from: &Path, to: &Path| {
        Outcome::of(Command::new("cp").arg("-R").args([from, to])).assert_prints(0, &[])
    };
    copy(&Path::new(ROOT).join("tests/samples"), &folder.path("samples"));
    folder.run("policy export policies").assert_prints(0, &[]);
    folder.write("policies/own.rhai", OWN_POLICY);
    for (number, site) in example_sites().iter().enumerate() {
        folder.write(&format!("sites/{number:02}.yaml"), site);
    }
    let save = |name, document: Value| folder.write(name, &format!("{document}\n"));
    save("commands.json", COMMANDS.into_iter().map(|command| (command, ask(&folder, command))).collect());
    folder.write("offer.txt", &offer::names(&folder).into_iter().map(|name| name + "\n").collect::<String>());
    save("daemon.json", rehearse(&folder, "data"));
    folder.run("backup backup.tar --data data").assert_prints(0, &[]);
    copy(&folder.path(""), place.as_ref());
}

fn ask(folder: &Folder, command: &str) -> Value {
    folder.run(&format!("{command} --json")).json(0)
}

fn recorded(release: &Folder, name: &str) -> Value {
    serde_json::from_str(&release.read(name)).unwrap()
}

#[test]
fn their_sites_and_policies_still_pass_check() {
    for release in releases() {
        for site in std::fs::read_dir(release.path("sites")).unwrap() {
            ask(
                &release,
                &format!("check sites/{} --policies policies", site.unwrap().file_name().display()),
            );
        }
    }
}

#[test]
fn their_commands_still_answer_with_every_field() {
    for release in releases() {
        for (command, answer) in recorded(&release, "commands.json").as_object().unwrap() {
            assert_all_kept(command, fields(answer), fields(&ask(&release, command)));
        }
    }
}

#[test]
fn their_flags_keys_routes_and_rhai_api_are_still_offered() {
    for release in releases() {
        let offered = release.read("offer.txt").lines().map(Into::into).collect();
        assert_all_kept("offer.txt", offered, offer::names(&release));
    }
}

#[test]
fn their_metrics_and_mqtt_messages_still_come() {
    for release in releases() {
        let [then, now] = [recorded(&release, "daemon.json"), rehearse(&release, "fresh")];
        for part in ["metrics", "mqtt"] {
            assert_all_kept(part, fields(&then[part]), fields(&now[part]));
        }
    }
}

#[test]
fn their_stores_and_backups_open_whole() {
    for release in releases() {
        ask(&release, "restore backup.tar --data restored");
        let answers = recorded(&release, "daemon.json")["stored"].take();
        assert_eq!(answers.as_object().unwrap().len(), STORED.len());
        for data in ["data", "restored"] {
            let daemon = release.daemon(&format!("--data {data} --policies policies"));
            for (route, answer) in answers.as_object().unwrap() {
                assert_holds(&format!("{data}: {route}"), answer, &daemon.api(route));
            }
            let backtest = "policy backtest --policies policies --from 2026-01-01 --to 2026-01-02 --json";
            assert_ne!(release.ask(&daemon, backtest).json(0)["ticks"].as_u64().unwrap(), 0);
        }
    }
}
