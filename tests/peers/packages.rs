//! The release files, made from the program under test, and the services within them.

use std::process::Command;

use super::program;
use crate::manual::{block, page};
use crate::support::{Folder, Outcome, PROGRAM, ROOT};

#[test]
#[ignore = "needs debhelper, jq, lintian, man and systemd-analyze"]
fn the_debian_package_runs_away_from_the_checkout_and_its_services_are_sound() {
    let folder = Folder::copy_of("tests/samples");
    let run = |line: &str| {
        let outcome = Outcome::of(&mut program(&folder, line));
        outcome.assert_prints(0, &[]);
        [outcome.stdout, outcome.stderr].concat()
    };
    let mut release = Command::new(format!("{ROOT}/deploy/release.sh"));
    Outcome::of(release.arg(folder.path("")).env("PROGRAM", PROGRAM).env("DPKG_DEB_COMPRESSOR_LEVEL", "1"))
        .assert_prints(0, &[]);
    run("sha256sum --check SHA256SUMS");
    let sums = folder.read("SHA256SUMS");
    let files: Vec<_> = sums.lines().map(|line| line.split_once("  ").unwrap().1).collect();
    let file = |ending| files.iter().find(|file| file.ends_with(ending)).unwrap();
    let is_usual_machine = cfg!(target_arch = "x86_64");
    assert!(files.iter().all(|file| page("install").contains(file)) || !is_usual_machine, "{files:?}");

    run(&format!("lintian --fail-on error {}", file(".deb")));
    run(&format!("dpkg-deb --extract {} root", file(".deb")));
    run(&format!("tar --extract --strip-components 1 --file {}", file(".tar.gz")));
    for installed in ["root/usr", "."] {
        let unstrand = folder.path(&format!("{installed}/bin/unstrand")).display().to_string();
        assert!(run(&format!("{unstrand} assess site.yaml")).contains("PDS on pdu"));
        run(&format!("{unstrand} policy test --policies {installed}/share/unstrand/policies"));
    }
    assert!(
        run(&format!("{} demo", folder.path("root/usr/bin/unstrand").display())).contains("What is stranded")
    );
    assert!(run("man --manpath root/usr/share/man unstrand-hold").contains("--limit"));
    run("bash root/usr/share/bash-completion/completions/unstrand");
    let notices = folder.read("root/usr/share/doc/unstrand/third-party-licences.txt");
    assert!(
        ["==== sled v", "==== Apache ECharts", "Permission is hereby granted"]
            .iter()
            .all(|words| notices.contains(words))
    );
    let paths = unstrand_model::pattern(r"/(usr/share|etc/default)/[\w/.-]*\w");
    for path in paths.find_iter(&page("install")) {
        assert!(folder.path(&format!("root{}", path.as_str())).exists(), "{}", path.as_str());
    }

    // Use the shipped units, changing only the program's path.
    for unit in ["unstrand.service", "unstrand-agent.service"] {
        let text = folder.read(&format!("root/lib/systemd/system/{unit}"));
        folder.write(
            unit,
            &text.replace("/usr/bin/unstrand", folder.path("root/usr/bin/unstrand").to_str().unwrap()),
        );
        folder.write(&format!("{unit}.d/own.conf"), &block("install", "ini", "[Service]"));
        let mut verify = program(&folder, &format!("systemd-analyze verify --recursive-errors=no ./{unit}"));
        let outcome = Outcome::of(verify.env("MANPATH", folder.path("root/usr/share/man")));
        assert_eq!((outcome.status, &*outcome.stderr), (0, ""));
    }
    run("systemd-analyze security --offline=true --threshold=20 root/lib/systemd/system/unstrand.service");
}
