//! The site file's JSON Schema, checked with a third-party validator.

use super::program;
use crate::manual::example_sites;
use crate::support::{Folder, Outcome, project_file};

#[test]
#[ignore = "needs check-jsonschema"]
fn the_schema_takes_every_example_site_and_refuses_a_misspelt_key() {
    let folder = Folder::with(&[]);
    folder.write("schema.json", &folder.run("schema").stdout);
    let validate = |arguments| Outcome::of(&mut program(&folder, &format!("check-jsonschema {arguments}")));
    validate("--check-metaschema schema.json").assert_prints(0, &["ok"]);
    let judge = |site: &str| {
        folder.write("site.yaml", site);
        validate("--schemafile schema.json site.yaml")
    };
    example_sites().iter().for_each(|site| judge(site).assert_prints(0, &["ok"]));
    for (right, wrong) in
        [("static_cap", "static_kap"), ("scenario", "senario"), ("mode: auto", "mode: atuo")]
    {
        let site = project_file("deploy/acting.yaml").replace(right, wrong);
        judge(&site).assert_prints(1, &[wrong.trim_start_matches("mode: ")]);
    }
}
