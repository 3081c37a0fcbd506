use crate::support::{Folder, Process, distinct};

#[test]
fn the_demo_shows_its_patterns_and_remedies_and_the_same_answer_on_a_busy_machine() {
    let folder = Folder::with(&[]);
    let [first, second] = std::thread::scope(|scope| {
        [(); 2].map(|()| scope.spawn(|| folder.run("demo --json"))).map(|run| run.join().unwrap())
    });
    let result = first.json(0);
    assert!(first.stdout == second.stdout);
    let found = distinct(&result["findings"], "pattern");
    assert!(
        ["BSI", "LCFM", "NATS", "PCB", "PDS", "STH", "UIB", "UTT"]
            .iter()
            .all(|&each| found.contains(&each.into())),
        "{found:?}"
    );
    assert_eq!(
        distinct(&result["recommendations"], "kind"),
        ["flow", "placement", "power_cap", "supply_temp"]
    );
    assert!(
        result["recommendations"]
            .as_array()
            .unwrap()
            .iter()
            .all(|each| each["gain_watts"].as_f64() > Some(0.0))
    );
    assert!(result["runs"]["unstrand"]["work"].as_f64() > result["runs"]["static"]["work"].as_f64());
    assert_eq!(std::fs::read_dir(folder.path("")).unwrap().count(), 0);
}

#[test]
fn a_served_plant_is_read_whole_through_the_site_file_that_it_writes() {
    let folder = Folder::with(&[]);
    let mut plant = Process::start(&mut folder.command("sim pds --serve --write-site site.yaml"));
    plant.wait_for_output("Try: ");
    let result = folder.run("read site.yaml --json --timeout 60s").json(0);
    assert_eq!(
        (
            result["signals"]["n16/gpu7.power_cap"]["value"].as_f64(),
            result["signals"]["cdu-2.flow_setpoint"]["value"].as_f64()
        ),
        (Some(420.0), Some(42.0))
    );
    assert_eq!(plant.terminate(), Some(0));
}
