use std::os::unix::fs::MetadataExt;
use std::process::Command;

use crate::support::{Folder, Outcome, project_file};

const CHARTS: [&str; 6] = ["capacity", "funnel", "feeds", "heat", "clocks", "steps"];

/// The report on a short run of `all`, in which the site, a rack and a feed have ids that could be taken for code.
fn hostile_report() -> Folder {
    let scenario = project_file("sim/scenarios/all.yaml")
        .replace("duration: 4h", "duration: 70m")
        .replace("hall-a", "'</title><script>document.body.remove()</script>'")
        .replace("r03", "'<b>x</b>'")
        .replace("liquid-a", "'=1+1'");
    let folder = Folder::with(&[("mine.yaml", &scenario)]);
    let outcome = folder.run("sim mine.yaml --report report.html");
    assert!(
        outcome.status == 0
            && outcome.stdout.contains("UTT on <b>x</b>")
            && outcome.stdout.contains("PDS on =1+1"),
        "{}",
        outcome.stderr
    );
    folder
}

/// The page without the charting library.
fn own_part(html: &str) -> &str {
    html.split("</footer>").next().unwrap()
}

#[test]
fn the_report_opens_with_the_loss_and_keeps_ids_as_text() {
    let html = std::fs::read_to_string(hostile_report().path("report.html")).unwrap();
    let page = own_part(&html);
    let order = [
        "Stranded, and recoverable",
        "USD",
        "The best actions",
        "id=\"capacity\"",
        "Evidence: ",
        "What could not be measured",
    ];
    assert!(order.map(|words| page.find(words).unwrap()).is_sorted());
    assert!(
        CHARTS.iter().all(|chart| page.contains(&format!("id=\"{chart}\""))) && page.contains("Simulated")
    );
    assert!(page.contains("&lt;b&gt;x&lt;/b&gt;") && !page.contains("<b>") && !page.contains("<script"));
    assert!(!page.contains("://") && !page.contains("src="));
}

#[test]
fn peaks_from_averages_are_an_upper_bound_and_what_is_missing_is_named() {
    let site = "name: s
feeds: [{ id: a, limit: 100 kW }]
sources: [{ id: f, kind: csv, path: a.csv, time: { column: t, unit: s }, points: { a.power: { column: kw, unit: kW } } }]";
    for (seconds, is_bound) in [(300, true), (5, false)] {
        let rows: String = (0..7200 / seconds).map(|row| format!("{},50\n", row * seconds)).collect();
        let folder = Folder::with(&[("site.yaml", site), ("a.csv", &format!("t,kw\n{rows}"))]);
        let result = folder.run("assess site.yaml --json --report report.html").json(0);
        assert_eq!(result["recoverable"]["stranded"]["watts"], 45e3);
        assert!(
            result["findings"][0]["upper_bound"] == is_bound && result["recoverable"]["wasted"].is_null()
        );
        let html = std::fs::read_to_string(folder.path("report.html")).unwrap();
        assert_eq!(own_part(&html).contains("upper bound"), is_bound);
        assert!(html.contains("site.power and site.it_power") && html.contains("Not priced"));
        folder
            .run("assess site.yaml --report nowhere/report.html")
            .assert_fails(1, "cannot write the report to nowhere");
    }
}

#[test]
#[ignore = "needs chromium on the PATH"]
fn a_browser_draws_every_chart_and_prints_them() {
    let folder = hostile_report();
    let browse = |flag: &str| {
        let mut chromium = Command::new("chromium");
        chromium.args([
            "--headless",
            "--disable-gpu",
            "--disable-quic",
            "--no-first-run",
            "--enable-logging=stderr",
        ]);
        chromium.args([
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-sync",
            flag,
        ]);
        // Chromium will not start as root with its sandbox.
        chromium.args((std::fs::metadata(folder.path("")).unwrap().uid() == 0).then_some("--no-sandbox"));
        chromium.arg(format!("--user-data-dir={}", folder.path("profile").display()));
        Outcome::of(chromium.arg(format!("file://{}", folder.path("report.html").display())))
    };
    let Outcome { stdout, stderr, .. } = browse("--dump-dom");
    assert!(!stderr.contains("CONSOLE"), "{stderr}");
    let page = own_part(&stdout);
    for (chart, label) in CHARTS.into_iter().zip([
        "useful",
        "effective (ETR)",
        "=1+1 (108.0 kW)",
        "&lt;b&gt;x&lt;/b&gt;",
        "throttled by heat",
        "checkpoints",
    ]) {
        let figure =
            page.split("<figure>").find(|figure| figure.contains(&format!("id=\"{chart}\""))).unwrap();
        let drawing = figure.split_once("<svg").unwrap().1.split("</svg>").next().unwrap();
        assert!(
            drawing.contains(&format!(">{label}</text>"))
                && drawing.matches("<path").count() > 10
                && !drawing.contains("NaN"),
            "{chart}"
        );
    }
    assert!(page.contains("<strong>&lt;b&gt;x&lt;/b&gt;</strong>"));

    browse(&format!("--print-to-pdf={}", folder.path("report.pdf").display()));
    let pdf = std::fs::read(folder.path("report.pdf")).unwrap();
    let pages = String::from_utf8_lossy(&pdf).matches("/Type /Page\n").count();
    assert!((5..=12).contains(&pages), "{pages} pages");
}
