//! Authentication and authorisation of the daemon's HTTP API.

use reqwest::Method;
use serde_json::Value;

use crate::certificates::{add_certificates, tls_client};
use crate::support::{Folder, Outcome, answer, client, eventually};

const SITE: &str = "name: hall\nfeeds: [{ id: f, limit: 1 kW }]\n";
const ROLES: [&str; 3] = ["view", "jobs", "operate"];

pub fn token(role: &str) -> String {
    format!("secret-of-{role}-0123456789")
}

/// Adds `http` to the folder's site file, with a token of each role and these further keys.
pub fn guarded_by_tokens(folder: Folder, keys: &str) -> Folder {
    let tokens = ROLES
        .map(|role| format!("{{ name: {role}-team, role: {role}, token: {{ file: {role}.token }} }}"))
        .join(", ");
    folder
        .write("site.yaml", &format!("{}\nhttp:\n  {keys}\n  tokens: [{tokens}]", folder.read("site.yaml")));
    ROLES.iter().for_each(|role| folder.write(&format!("{role}.token"), &format!("{}\n", token(role))));
    folder
}

fn guarded() -> Folder {
    let folder = Folder::with(&[("site.yaml", SITE)]);
    add_certificates(&folder);
    guarded_by_tokens(folder, "tls: { cert: server.pem, key: server.key, client_ca: ca.pem }")
}

/// The minimum role for each route. It is restated here, so that a mistake in the route table is caught.
fn least_role(method: &str, path: &str) -> usize {
    match (method, path.rsplit('/').next().unwrap()) {
        ("get", "backup") => 2,
        ("get", _) => 0,
        (_, "jobs" | "placement" | "filter" | "prioritize") => 1,
        _ => 2,
    }
}

#[test]
fn every_route_but_the_probes_refuses_a_missing_token_and_a_lesser_role() {
    let folder = guarded();
    let (daemon, description) = (folder.daemon(""), folder.run("openapi").json(0));
    let [plain, certified] = [None, Some("client")].map(|identity| tls_client(&folder, "ca.pem", identity));
    let mut routes = vec![("get", "/no/such/route")];
    for (path, methods) in description["paths"].as_object().unwrap() {
        routes.extend(methods.as_object().unwrap().keys().map(|method| (method.as_str(), path.as_str())));
    }
    assert!(routes.len() > 20);
    for (method, path) in routes {
        let request = |client: &reqwest::blocking::Client| {
            let method = Method::from_bytes(method.to_uppercase().as_bytes()).unwrap();
            client
                .request(method, format!("https://{}{path}", daemon.address))
                .header("Content-Type", "application/json")
        };
        let refusal = |request| Some(answer(request).0).filter(|status| [401, 403].contains(status));
        let unknown = Some(401).filter(|_| !["/healthz", "/readyz"].contains(&path));
        assert_eq!(refusal(request(&plain)), unknown, "{path}");
        assert_eq!(refusal(request(&plain).bearer_auth(token("guess"))), unknown, "{path}");
        assert_eq!(refusal(request(&certified)), unknown.filter(|_| !path.contains("extender")), "{path}");
        assert_eq!(
            refusal(request(&plain).basic_auth("any", Some(token("operate")))),
            unknown.filter(|_| method == "post"),
            "{path}"
        );
        for (rank, role) in ROLES.iter().enumerate() {
            assert_eq!(
                refusal(request(&plain).bearer_auth(token(role))),
                (rank < least_role(method, path)).then_some(403),
                "{role} {path}"
            );
        }
    }
    let stranger = tls_client(&folder, "ca.pem", Some("other/client"));
    assert!(stranger.post(format!("https://{}/api/v1/extender/filter", daemon.address)).send().is_err());
    assert!(!daemon.process.output().contains("secret-of"));
}

#[test]
fn the_commands_say_what_is_wrong_with_a_certificate_or_a_token() {
    let folder = guarded();
    let daemon = folder.daemon("");
    let stop =
        |flags: &str| folder.command(&format!("stop --by ada --daemon https://{} {flags}", daemon.address));
    for (flags, words) in [
        ("--ca other/ca.pem --token-file operate.token", "its certificate is not trusted"),
        ("--ca ca.pem", "give --token-file, or set UNSTRAND_TOKEN"),
        (
            "--ca ca.pem --token-file jobs.token",
            "this needs the role `operate`, and the token jobs-team has `jobs`",
        ),
    ] {
        Outcome::of(&mut stop(flags)).assert_fails(1, words);
    }
    folder.run(&format!("stop --daemon {}", daemon.address)).assert_fails(1, "with https:// for TLS");
    folder
        .run(&format!("stop --daemon {} --ca ca.pem", daemon.address))
        .assert_fails(2, "start --daemon with https://");
    let done = Outcome::of(stop("--ca ca.pem --json").env("UNSTRAND_TOKEN", token("operate"))).json(0);
    assert_eq!(done["control"]["stopped"]["by"], "ada (token operate-team)");
}

#[test]
fn the_daemon_does_not_start_open_to_the_network_or_with_a_weak_secret() {
    // The daemon refuses before it binds, and no machine has this address.
    Folder::with(&[("site.yaml", SITE)])
        .run("run site.yaml --listen 192.0.2.1:9750")
        .assert_fails(2, "it needs tokens");
    for (file, text, words) in [
        ("view.token", "short", "fewer than 16 characters"),
        ("view.token", &token("operate"), "the same name or secret"),
        ("server.key", "hunter2", "holds no unencrypted private key"),
        ("site.yaml", &format!("{SITE}http:\n  tokens:\n    - hunter2"), "site.yaml:4: write each token as"),
    ] {
        let folder = guarded();
        folder.write(file, text);
        let outcome = folder.run("run site.yaml --listen 127.0.0.1:0");
        outcome.assert_fails(2, words);
        assert!(
            !outcome.stderr.contains("hunter2") && !outcome.stderr.contains("secret-of"),
            "{}",
            outcome.stderr
        );
    }
}

#[test]
fn no_page_from_another_origin_changes_anything() {
    let folder = Folder::with(&[("site.yaml", SITE)]);
    let daemon = folder.daemon("");
    let own = format!("http://{}", daemon.address);
    let post = |route: &str, header, value: &str| {
        answer(
            client()
                .post(format!("{own}/api/v1/{route}"))
                .header("Content-Type", "application/json")
                .header(header, value),
        )
        .0
    };
    for route in ["stop", "approve", "jobs"] {
        for (header, value) in [
            ("Origin", "https://other.example"),
            ("Origin", "null"),
            ("Origin", "http://127.0.0.1:1"),
            ("Sec-Fetch-Site", "same-site"),
            ("Host", "rebound.example"),
        ] {
            assert_eq!(post(route, header, value), 403, "{route} {header} {value}");
        }
    }
    assert_eq!(daemon.api("control")["stopped"], Value::Null);
    assert_eq!(post("stop", "Origin", &own), 200);
}

#[test]
fn a_flood_of_reads_is_refused_and_a_stop_still_gets_through() {
    let folder = Folder::with(&[("site.yaml", &format!("{SITE}http: {{ requests_per_second: 1 }}"))]);
    let daemon = folder.daemon("");
    let get = |route: &str| client().get(format!("http://{}{route}", daemon.address));
    eventually(|| answer(get("/api/v1/signals")).0, |&status| status == 429);
    assert_eq!(daemon.post("stop", "application/json", "{}").0, 200);
    let padded = get("/healthz").header("Padding", "x".repeat(200_000)).send();
    assert!(padded.is_err() || padded.is_ok_and(|response| response.status() == 431));
}

#[test]
fn a_certificate_that_is_its_own_authority_is_trusted_as_ca() {
    let folder = guarded();
    let (mut params, key) = (rcgen::CertificateParams::default(), rcgen::KeyPair::generate().unwrap());
    params.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
    folder.write("server.pem", &params.self_signed(&key).unwrap().pem());
    folder.write("server.key", &key.serialize_pem());
    let daemon = folder.daemon("");
    let audit = |ca| {
        folder.run(&format!(
            "audit --daemon https://{} --ca {ca} --token-file view.token --json",
            daemon.address
        ))
    };
    audit("server.pem").json(0);
    audit("ca.pem").assert_fails(1, "its certificate is not trusted");
}
