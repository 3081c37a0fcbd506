//! The console's pages, as text and in a browser.

use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::json;

use crate::cdu::{Cdu, WANTED};
use crate::one_feed::{Hall, finding, peak_over};
use crate::security::{guarded_by_tokens, token};
use crate::support::{Folder, Outcome, Process, ROOT, eventually};

const HOSTILE: &str = "<b>\"x'&</b>";
const ESCAPED: &str = "&lt;b&gt;&quot;x'&amp;&lt;/b&gt;";
const IN_A_LINK: &str = "%3Cb%3E%22x%27%26%3C%2Fb%3E";

#[test]
fn ids_notes_and_links_stay_text_on_every_page() {
    let mut hall = Hall::new(HOSTILE, &format!("{} // <b>", peak_over("1h")));
    let daemon = hall.start();
    hall.publish(50.0, 59);
    let id = finding(&daemon, |_| true)["id"].as_str().unwrap().to_owned();
    let order = json!({ "ids": [id], "by": HOSTILE, "why": HOSTILE });
    assert_eq!(daemon.post("acknowledge", "application/json", &order.to_string()).0, 200);
    for route in [
        "/power".into(),
        "/findings".into(),
        "/audit".into(),
        "/health".into(),
        format!("/finding?id={id}"),
        format!("/policy?name=peak&entity={IN_A_LINK}"),
        format!("/history?signal={IN_A_LINK}.power"),
        format!("/floor?rack={IN_A_LINK}"),
        format!("/audit?entity={IN_A_LINK}&show={IN_A_LINK}&theme={IN_A_LINK}"),
    ] {
        let page = daemon.get(&route);
        assert!(
            page.contains(ESCAPED) && !page.contains("<b>") && page.contains("Dry run"),
            "{route}: {page}"
        );
    }
}

#[test]
fn a_stale_reading_is_struck_through_and_its_finding_marked() {
    let mut hall = Hall::new("pdu", r#"fn on_feed(feed) { finding("ANY", "", feed.power.now); }"#);
    hall.folder.write("site.yaml", &hall.folder.read("site.yaml").replace("\"1d\"", "\"2s\""));
    let daemon = hall.start();
    let look = || {
        hall.publish(50.0, 0);
        daemon.api("findings")
    };
    eventually(look, |found| !found["findings"][0].is_null());
    daemon.wait_for("findings", |found| !found["abstained"][0].is_null());
    assert!(daemon.get("/power").contains("<s>50.0 kW</s>"));
    assert!(daemon.get("/findings").contains("class=\"stale\""));
}

fn browse(walk: &str, address: &str, tokens: &[String]) {
    let mut node = Command::new("node");
    node.arg(format!("{ROOT}/tests/peers/console.js")).args([walk, address]).args(tokens);
    Outcome::of(&mut node).assert_prints(0, &["passed"]);
}

#[test]
#[ignore = "needs chromium, and node with playwright-core and axe-core"]
fn a_browser_walks_the_demo_from_the_overview_to_the_audit_log() {
    let folder = Folder::with(&[]);
    let demo = Process::start(&mut folder.command("demo --serve --listen 127.0.0.1:0"));
    browse("demo", demo.wait_for_output("The console is at ").split(',').next().unwrap(), &[]);
}

#[test]
#[ignore = "needs chromium, and node with playwright-core and axe-core"]
fn in_a_browser_an_order_needs_the_token_of_an_operator() {
    let folder = guarded_by_tokens(crate::operate::hall(), "");
    let daemon = folder.daemon("");
    browse("tokens", &format!("http://{}", daemon.address), &["view", "operate"].map(token));
}

#[test]
#[ignore = "needs chromium, and node with playwright-core and axe-core"]
fn in_a_browser_an_order_undoes_no_newer_one_and_the_audit_log_knows_racks() {
    let folder = crate::operate::hall();
    folder.write("rules/seen.rhai", r#"fn on_site(site) { finding("ANY", "is there"); }"#);
    let daemon = folder.daemon("--policies rules");
    browse("orders", &format!("http://{}", daemon.address), &[]);
}

#[test]
#[ignore = "needs chromium, and node with playwright-core and axe-core"]
fn in_a_browser_a_stop_tells_of_a_device_that_hangs_until_it_answers() {
    let (cdu, folder) = Cdu::start("auto", 20.0, 29.0);
    let daemon = folder.daemon("--policies rules");
    let address = format!("http://{}", daemon.address);
    // The device must hang only after the daemon has read its write back.
    daemon.wait_for("audit", |log| {
        log["entries"].as_array().unwrap().iter().any(|its| its["event"] == "confirmed" && its["to"] == 29.0)
    });
    cdu.hangs.store(true, Ordering::Relaxed);
    browse("hung", &address, &[]);
    cdu.hangs.store(false, Ordering::Relaxed);
    cdu.wait_for_setpoint(20.0);
    browse("recovered", &address, &[]);
}

#[test]
#[ignore = "needs chromium, and node with playwright-core and axe-core"]
fn in_a_browser_an_approval_survives_a_wobble_and_a_stop_spends_no_margin() {
    let (cdu, folder) = Cdu::start("approve", 18.0, 18.5);
    let mut daemon = folder.daemon("--policies rules");
    let is_done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            for wanted in
                [18.5, 18.9].into_iter().cycle().take(200).take_while(|_| !is_done.load(Ordering::Relaxed))
            {
                cdu.set(WANTED, wanted);
                daemon.wait_for_ticks(5);
            }
        });
        browse("wobble", &format!("http://{}", daemon.address), &[]);
        is_done.store(true, Ordering::Relaxed);
    });
    daemon.wait_for_ticks(4);
    assert!([18.5, 18.9].contains(&cdu.setpoint()), "{}", cdu.setpoint());

    daemon.process.terminate();
    folder.write("rules/warm.rhai", "fn on_cooling_loop(c) {");
    let daemon = folder.daemon("--policies rules");
    browse("brokenPolicy", &format!("http://{}", daemon.address), &[]);
}

#[test]
fn a_margin_that_is_not_known_has_no_caption_that_says_it_is_good() {
    let site = "name: hall\ncooling_loops: [{ id: cdu }]\nracks: [{ id: r, cooling_loop: cdu }]
nodes: [{ id: n, rack: r, gpus: 1, gpu_temp: { max: 85 C } }]
sources: [{ id: gpus, kind: nvml, node: n, library: ./none.so }]";
    let page = Folder::with(&[("site.yaml", site)]).daemon("").get("/cooling");
    assert!(page.contains("GPU margin") && !page.contains("at their caps"), "{page}");
}

#[test]
fn a_floor_without_a_good_reading_has_no_scale() {
    let folder = Folder::with(&[(
        "site.yaml",
        "name: hall\nracks: [{ id: r }]\nnodes: [{ id: n, rack: r, gpus: 1 }]",
    )]);
    let page = folder.daemon("").get("/floor");
    assert!(page.contains("no fresh reading") && !page.contains("key shade-"));
}
