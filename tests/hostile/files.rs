//! Whatever a file holds, a command ends with one of its exit statuses, and says why it refuses.

use super::capped;
use super::mutants::{mutant, pick, rounds, seeds};
use crate::manual::{example, example_sites};
use crate::support::{Folder, Outcome, project_file};

/// Runs the commands on mutations of each file in turn. The first command must accept the unmodified files.
fn survives(folder: &Folder, samples: &[(&str, impl AsRef<[u8]>)], commands: &[&str]) {
    let (mut statuses, mut failures) = ([0; 3], Vec::new());
    let restore = |(name, sample): &(&str, _)| folder.write(name, sample);
    for sample in samples {
        samples.iter().chain([sample]).for_each(restore);
        folder.run(commands[0]).assert_prints(0, &[]);
    }
    for seed in seeds() {
        let sample @ (name, text) = pick(samples, seed);
        let changed = mutant(text, seed);
        folder.write(name, &changed);
        for command in commands {
            let Outcome { status, stderr, .. } = Outcome::of(&mut capped(folder, command));
            match statuses.get_mut(status as usize) {
                Some(count)
                    if !stderr.contains("panicked") && (status == 0 || stderr.contains("error: ")) =>
                {
                    *count += 1
                }
                _ => {
                    let kept = format!("{}/{seed}-{}", env!("CARGO_TARGET_TMPDIR"), name.replace('/', "-"));
                    std::fs::write(&kept, &changed).unwrap();
                    failures.push(format!("`{command}` on {kept}: status {status}: {stderr:.400}"));
                }
            }
        }
        restore(sample);
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    assert!(rounds() < 20 || statuses[2] > 0, "none was refused: {statuses:?}");
}

fn samples<const N: usize>(names: [&str; N]) -> (Folder, [(&str, String); N]) {
    let folder = Folder::copy_of("tests/samples");
    let texts = names.map(|name| (name, folder.read(name)));
    (folder, texts)
}

#[test]
fn site_files() {
    let sites: Vec<_> = example_sites().into_iter().map(|site| ("site.yaml", site)).collect();
    // Only `check` is certain not to connect to any address in these site files.
    survives(&Folder::with(&[]), &sites, &["check site.yaml"]);
    let (folder, site) = samples(["site.yaml"]);
    survives(&folder, &site, &["assess site.yaml --report report.html", "plan --site site.yaml --like r1"]);
}

#[test]
fn profiles() {
    let site = "name: hall\ncooling_loops: [{ id: c }]\nsources: [{ id: m, kind: modbus, address: x, profile: p.yaml, entity: c }]";
    survives(
        &Folder::with(&[("site.yaml", site)]),
        &[("p.yaml", example("profiles", "device:"))],
        &["check site.yaml"],
    );
}

#[test]
fn readings() {
    let (folder, files) = samples(["wide.csv", "long.csv", "n1.csv"]);
    survives(&folder, &files, &["assess site.yaml --report report.html", "init wide.csv long.csv n1.csv"]);
}

#[test]
fn job_histories() {
    let (folder, files) = samples(["sacct.txt", "pods.csv"]);
    survives(&folder, &files, &["assess site.yaml --report report.html", "init sacct.txt pods.csv"]);
}

#[test]
fn scenarios() {
    let (folder, scenario) = samples(["scenario.yaml"]);
    survives(&folder, &scenario, &["sim scenario.yaml"]);
}

#[test]
fn policies_and_their_cases() {
    let names = ["pds.rhai", "pds.test.yaml", "bsi.rhai", "bsi.test.yaml", "lcfm.rhai", "lcfm.test.yaml"];
    let files = names.map(|name| (name, project_file(&format!("policies/{name}"))));
    survives(&Folder::with(&[]), &files, &["policy test --policies ."]);
}

#[test]
fn backups() {
    let folder = Folder::copy_of("tests/releases/0.1.0");
    let backup = std::fs::read(folder.path("backup.tar")).unwrap();
    survives(&folder, &[("backup.tar", backup)], &["restore backup.tar --data restored"]);
}
