//! `unstrand statement` and its page, on a ledger that a simulated run has left in the data folder.

use unstrand_model::site::Retention;
use unstrand_model::time::Span;
use unstrand_sim::harness::Harness;
use unstrand_sim::scenario::Scenario;
use unstrand_sim::trial::{START, Trial};
use unstrand_store::Store;

use crate::support::{Folder, assert_within};

const SITE: &str = "name: sth
prices: { currency: EUR, per_kwh: 0.2, per_gpu_hour: 2 }
cooling_loops: [{ id: facility, supply_temp: { min: 7 C, max: 24 C } }]";

#[test]
fn it_gives_the_true_saving_by_action_and_tenant_as_text_csv_and_a_page() {
    let scenario = Scenario { duration: Span::minutes(181), ..Scenario::open("sth", "".as_ref()).unwrap() };
    let policies = unstrand::policies::load(None).unwrap();
    let mut harness = Harness::new(&scenario, &policies, 1, START);
    while harness.plant_io.plant.elapsed() < scenario.duration {
        harness.step();
    }
    let unchanged = Trial { scenario: &scenario, policies: &policies, seed: 1, start: START }.unchanged();
    let saved = unchanged.cooling_kwh - harness.plant_io.plant.totals().cooling_kwh;

    let folder = Folder::with(&[("site.yaml", SITE)]);
    let mut writer = Store::open(&folder.path("data")).unwrap().ledger_writer(Retention::default()).unwrap();
    for mut entry in harness.ledger {
        let used = entry.tenants.remove("team-1");
        entry.tenants.extend(used.map(|used| ("=cmd()<b>".into(), used)));
        writer.append(&entry).unwrap();
    }
    let daemon = folder.daemon("--data data");
    let ask =
        |flags: &str| folder.ask(&daemon, &format!("statement --from 2026-01-01 --to 2026-01-02{flags}"));

    let statement = ask(" --json").json(0);
    let figure = |line: &serde_json::Value, end: &str| line["saved_kwh"][end].as_f64().unwrap();
    assert!(
        (figure(&statement["cooling"], "low")..figure(&statement["cooling"], "high")).contains(&saved),
        "{saved} {statement}"
    );
    assert_within(&statement["cooling"]["saved_kwh"]["value"], saved, 0.3);
    let by_tenant = statement["tenants"].as_array().unwrap().iter().map(|line| figure(line, "value")).sum();
    assert_within(&statement["total"]["saved_kwh"]["value"], by_tenant, 1e-9);
    assert_within(&statement["total"]["money"]["value"], 0.2 * by_tenant, 1e-9);

    ask("").assert_prints(0, &["Supply temperatures", "leakage", "team-2", "EUR", "recorded 3"]);
    let csv = ask(" --csv").stdout;
    assert!(csv.contains(",action,supply_temp,") && csv.contains(",tenant,'=cmd()<b>,"), "{csv}");
    assert_eq!(daemon.get("/api/v1/statement.csv?from=2026-01-01&to=2026-01-02"), csv);
    let page = daemon.get("/statement?from=2026-01-01&to=2026-01-02");
    assert!(page.contains("Energy saved") && page.contains("=cmd()&lt;b&gt;"), "{page}");

    folder
        .ask(&daemon, "statement --from 2025-01-01 --to 2025-02-01")
        .assert_prints(0, &["Nothing is recorded"]);
    folder
        .ask(&daemon, "statement --from 2026-01-02 --to 2026-01-01")
        .assert_fails(2, "`from` must lie before");
}
