//! The site file's `standby`, and its Lease as the API server keeps it.

use std::path::Path;
use std::time::Duration;

use reqwest::header::CONTENT_TYPE;
use reqwest::{Method, StatusCode};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use unstrand_model::problem::{KeyPath, Problem, printable};
use unstrand_model::text_file::MIB;
use unstrand_model::time::Span;
use unstrand_model::version::{self, Version};
use unstrand_model::yaml::{Raw, Scalar};

use super::api_server;
use crate::access::{Access, Secret, Tls};
use crate::web::{self, Url, Web};

const DEFAULT_DURATION: Span = Span::seconds(10);
const DURATIONS: [Span; 2] = [Span::seconds(5), Span::minutes(5)];
const SHARED: &str = "unstrand/shared";

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct File {
    lease: Scalar,
    namespace: Scalar,
    duration: Option<Span>,
    url: Option<String>,
    token: Option<Secret>,
    tls: Option<Tls>,
}

#[derive(Clone)]
pub struct Standby {
    /// Changes whenever the keys under `standby` do.
    pub version: Version,
    pub(super) duration: Duration,
    web: Web,
    leases: Url,
    name: String,
}

/// The whole Lease object, so that fields added by others are preserved.
#[derive(Clone)]
pub(super) struct Lease(Value);

impl Standby {
    pub fn schema(schemas: &mut schemars::SchemaGenerator) -> schemars::Schema {
        File::json_schema(schemas)
    }

    pub fn from_yaml(raw: &Raw, site_path: &Path) -> Result<Self, Problem> {
        let at = &KeyPath::default().key("standby");
        let File { lease, namespace, duration, url, token, tls } = raw.parse(at)?;
        let checked = |key: &str, Scalar(name)| {
            let is_name = unstrand_model::pattern("^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$").is_match(&name);
            is_name.then_some(name).ok_or_else(|| {
                at.key(key).problem(format!("{key}: a name has up to 63 small letters, digits and hyphens"))
            })
        };
        let ([shortest, longest], duration) = (DURATIONS, duration.unwrap_or(DEFAULT_DURATION));
        if !(shortest..=longest).contains(&duration) || duration.0 % 1000 != 0 {
            return Err(at
                .key("duration")
                .problem(format!("duration: give whole seconds, from {shortest} to {longest}")));
        }
        let (url, access) = api_server(url, Access { token, tls, ..Access::default() }, site_path, at)?;
        Ok(Self {
            version: version::of(raw.to_text_without(&[])),
            duration: duration.into(),
            web: Web::new(access, Span(duration.0 * 3 / 10), 4 * MIB),
            leases: web::below(
                &url,
                &format!(
                    "/apis/coordination.k8s.io/v1/namespaces/{}/leases",
                    checked("namespace", namespace)?
                ),
            ),
            name: checked("lease", lease)?,
        })
    }

    pub fn warnings(&self) -> impl Iterator<Item = String> {
        self.web.warnings(&self.leases).into_iter().map(|warning| format!("standby: {warning}"))
    }

    fn url(&self) -> Url {
        web::below(&self.leases, &format!("/{}", self.name))
    }

    /// Reads the Lease, or returns a blank one if it does not exist.
    pub(super) async fn read(&self) -> Result<Lease, String> {
        let answer = self.web.send(Method::GET, self.url(), |request| request).await?;
        if answer.status == StatusCode::NOT_FOUND {
            return Ok(Lease(
                json!({ "apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": { "name": self.name } }),
            ));
        }
        Lease::checked(answer.accepted()?.json()?)
    }

    /// Returns the stored Lease, or `None` if someone else has written it since it was read.
    pub(super) async fn write(&self, lease: &Lease) -> Result<Option<Lease>, String> {
        let (method, url) =
            if lease.exists() { (Method::PUT, self.url()) } else { (Method::POST, self.leases.clone()) };
        let answer = self
            .web
            .send(method, url, |request| {
                request.header(CONTENT_TYPE, "application/json").body(lease.0.to_string())
            })
            .await?;
        if answer.status == StatusCode::CONFLICT {
            Ok(None)
        } else if answer.status == StatusCode::NOT_FOUND && !lease.exists() {
            Err("it cannot be created; check that its `namespace` exists, and the `url`".into())
        } else {
            Lease::checked(answer.accepted()?.json()?).map(Some)
        }
    }
}

impl Lease {
    fn checked(object: Value) -> Result<Self, String> {
        let is_map = |path| object.pointer(path).is_none_or(Value::is_object);
        let is_lease = object["kind"] == "Lease"
            && ["/spec", "/metadata", "/metadata/annotations"].into_iter().all(is_map);
        is_lease
            .then_some(Self(object))
            .ok_or_else(|| "the answer is no Lease; check the `url` of `standby`".into())
    }

    pub fn exists(&self) -> bool {
        self.0["metadata"]["resourceVersion"].is_string()
    }

    pub fn holder(&self) -> Option<String> {
        self.0["spec"]["holderIdentity"].as_str().filter(|name| !name.is_empty()).map(printable)
    }

    /// The duration that the holder has set.
    pub fn duration(&self) -> Option<Duration> {
        self.0["spec"]["leaseDurationSeconds"].as_u64().map(Duration::from_secs)
    }

    /// The spec changes with each renewal. Its times come from another machine, so they only serve to detect
    /// change.
    pub fn spec(&self) -> &Value {
        &self.0["spec"]
    }

    pub fn shared(&self) -> Option<&str> {
        self.0["metadata"]["annotations"][SHARED].as_str()
    }

    pub fn share(&mut self, text: String) {
        self.0["metadata"]["annotations"][SHARED] = text.into();
    }

    /// Acquires or renews the Lease for `holder`. An empty `holder` releases it.
    pub fn hold(&mut self, holder: &str, duration: Duration) {
        let (now, spec) = (format!("{:.6}", jiff::Timestamp::now()), &mut self.0["spec"]);
        if !holder.is_empty() && spec["holderIdentity"] != holder {
            spec["leaseTransitions"] =
                spec["leaseTransitions"].as_i64().map_or(0, |count| count.saturating_add(1)).into();
            spec["acquireTime"] = now.clone().into();
        }
        (spec["holderIdentity"], spec["renewTime"]) = (holder.into(), now.into());
        spec["leaseDurationSeconds"] = duration.as_secs().into();
    }
}
