//! The commands that the manual shows. Each is checked, and those that need nothing from outside are also run.

use std::process::Command;

use clap::error::ErrorKind;
use clap::{CommandFactory, Parser};
use unstrand::cli::Cli;
use unstrand_model::pattern;

use super::{block, blocks, example, examples, page, pages};
use crate::support::{Folder, Outcome, PROGRAM, ROOT, project_file};

/// Has bash split a block into commands, and runs none of them.
const LIST: &str = r#"PATH=/none; exec 3>&1; enable -n cd kill
command_not_found_handle() { printf '%s\t' "$@" >&3; printf '\0' >&3; }
deploy/release.sh() { :; }; .ci/run() { :; }
"#;
/// These are run as shown, here or among the peers; or they only handle files, which other tests see to be there.
const OTHER_PROGRAMS: [&str; 15] = [
    "curl",
    "duckdb",
    "helm",
    "kubectl",
    "openssl",
    "sha256sum",
    "apt",
    "cp",
    "editor",
    "hostname",
    "install",
    "mkdir",
    "mv",
    "podman",
    "tar",
];

fn bash(folder: &Folder, script: &str) -> Outcome {
    Outcome::of(
        Command::new("bash").args(["-e", "-c", script]).current_dir(folder.path("")).env("no_proxy", "*"),
    )
}

fn check(words: &[&str]) -> Result<(), String> {
    let require = |is_so: bool| is_so.then_some(()).ok_or(format!("nothing bears out {words:?}"));
    match *words {
        ["unstrand", ..] => Cli::try_parse_from(words).map(drop).map_err(|error| error.to_string()),
        ["cargo", "run", "--release", "--", ref rest @ ..] => check(&[&["unstrand"], rest].concat()),
        ["cargo", "bench", "--bench", name, ..] => {
            require(project_file("Cargo.toml").contains(&format!("[[bench]]\nname = \"{name}\"")))
        }
        ["cargo", "test"] => Ok(()),
        ["cargo", "install", "--locked", "--profile", profile, "--git" | "--path", _, ..] => {
            require(project_file("Cargo.toml").contains(&format!("[profile.{profile}]")))
        }
        ["cargo", "test", .., module] => {
            require(project_file("tests/main.rs").contains(&format!("mod {module};")))
        }
        ["sudo", "-u", "unstrand", ref rest @ ..] | ["sudo", ref rest @ ..] => check(rest),
        ["kubectl", "-n", _, "exec", _, "--", "unstrand", ..] => check(&words[6..]),
        ["systemctl", .., unit] | ["journalctl", "-u", unit] => {
            require(project_file(&format!("deploy/systemd/{unit}.service")).contains("[Service]"))
        }
        ["nvidia-smi", .., query] => {
            require(reads("kind: nvidia-smi, node: n", &query.replace("--query-gpu=", ""), ", "))
        }
        ["sacct", .., "-o", fields] => require(reads("kind: sacct", fields, "|")),
        [program, ..] => require(OTHER_PROGRAMS.contains(&program)),
        [] => Ok(()),
    }
}

/// Whether a source takes a file with these fields.
fn reads(keys: &str, fields: &str, separator: &str) -> bool {
    let cell = |field: &str| match field {
        "timestamp" | "Submit" | "Eligible" | "Start" => "2026-03-01T12:00:00",
        "End" => "2026-03-01T13:00:00",
        "ReqTRES" | "AllocTRES" => "gres/gpu=1",
        "NodeList" => "n",
        "index" | "clocks_throttle_reasons.active" => "0",
        _ => "50",
    };
    let [header, row] = [fields.split(',').collect::<Vec<_>>(), fields.split(',').map(cell).collect()]
        .map(|cells| cells.join(separator));
    let site = format!(
        "name: s\nracks: [{{ id: r }}]\nnodes: [{{ id: n, rack: r, gpus: 1 }}]\nsources: [{{ id: f, path: f, {keys} }}]"
    );
    Folder::with(&[("site.yaml", &site), ("f", &format!("{header}\n{row}\n"))]).run("check site.yaml").status
        == 0
}

#[test]
fn every_command_in_a_block_is_one_that_would_be_taken() {
    let folder = Folder::with(&[("rules/.keep", "")]);
    for block in examples("sh") {
        assert!(!pattern("> *[/~]").is_match(&block), "this would be written for real: {block}");
        let listed = bash(&folder, &format!("{LIST}{block}"));
        assert_eq!((listed.status, &*listed.stderr), (0, ""), "{block}");
        for line in listed.stdout.split_terminator('\0') {
            assert_eq!(check(&line.split_terminator('\t').collect::<Vec<_>>()), Ok(()), "{line}");
        }
    }
}

#[test]
fn every_command_in_the_text_has_its_flags_and_every_command_is_listed() {
    let (list, cli) = (page("commands"), Cli::command());
    for command in cli.get_subcommands() {
        assert!(list.contains(&format!("`{}", command.get_name())), "{}", command.get_name());
    }
    for (path, text) in pages() {
        for span in pattern("`(unstrand [^`]+)`").captures_iter(&text) {
            // The text leaves arguments out, or gives their names.
            let mistake = Cli::try_parse_from(span[1].split_whitespace()).err().map(|error| error.kind());
            assert!(
                !matches!(mistake, Some(ErrorKind::UnknownArgument | ErrorKind::InvalidSubcommand)),
                "{path}: {}",
                &span[1]
            );
        }
    }
}

#[test]
#[ignore = "needs curl and openssl"]
fn the_walks_through_the_manual_work_as_written() {
    let folder = Folder::copy_of("tests/samples");
    let site = project_file("deploy/acting.yaml").replace("name: acting", "name: acting\ntick: 200ms");
    let hall = Folder::with(&[("site.yaml", &site)]);
    hall.run("policy export rules").assert_prints(0, &[]);
    let daemon = hall.daemon("--policies rules");
    daemon.wait_for_ticks(2);
    let prelude = format!(
        r#"unstrand() {{
    case "$*" in
        run* | read* | *--serve* | *--sweep\ 200* | *--daemon*) ;; # These wait, take minutes, or need a device.
        "policy why"*) until {PROGRAM} "$@" --daemon {address}; do [ $SECONDS -lt 90 ]; done ;;
        backup* | findings* | status* | stop* | resume* | "policy backtest"*) {PROGRAM} "$@" --daemon {address} ;;
        *) {PROGRAM} "$@" ;;
    esac
}}
curl() {{ command curl --fail-with-body "$@"; }}
mkdir() {{ command mkdir "$@"; cp swing.* "$@"; }}
"#,
        address = daemon.address
    );
    let walk = |folder: &Folder, script: &str| {
        let script = script
            .replace("127.0.0.1:9750", &daemon.address)
            .replace("/usr/share/unstrand", &format!("{ROOT}/deploy"));
        let outcome = bash(folder, &format!("{prelude}{script}"));
        assert_eq!(outcome.status, 0, "{script}{}", outcome.stderr);
    };
    let whole = |name| blocks(&page(name), "sh").concat();
    hall.write("swing.rhai", &block("policy-tools", "rhai", "SWING"));
    hall.write("swing.test.yaml", &example("policy-tools", "cases:"));
    for name in ["policy-tools", "jobs", "placement", "store", "security", "simulator", "commissioning"] {
        walk(&hall, &whole(name));
    }
    folder.write("site.yaml", &folder.read("site.yaml").replace("r1", "r01"));
    for name in ["first-steps", "plan", "report", "policies"] {
        walk(&folder, &whole(name));
    }
}
