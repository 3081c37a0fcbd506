//! One device's Redfish service.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use reqwest::header::{CONTENT_TYPE, IF_MATCH};
use reqwest::{Method, RequestBuilder, StatusCode};
use serde_json::Value;

use crate::web::{Answer, HttpError, Url, Web};

pub(super) const ROOT: &str = "/redfish/v1";
const MAX_LINKS: usize = 4096;
const MAX_PAGES: usize = 256;
/// Some BMCs now and then refuse a valid login. Many more attempts with a wrong one would lock the account.
const LOGIN_ATTEMPTS: usize = 3;

pub(super) struct Service<'a> {
    web: &'a Web,
    url: &'a Url,
    /// Whether the last request's login was accepted.
    is_logged_in: AtomicBool,
}

pub(super) struct Resource {
    pub path: String,
    /// It is null for a member of a collection that could not be read.
    pub json: Value,
    pub etag: Option<String>,
}

impl Resource {
    pub fn link(&self, name: &str) -> Option<&str> {
        self.json[name]["@odata.id"].as_str()
    }
}

/// The paths in a list of links.
pub(super) fn paths(links: &Value) -> impl Iterator<Item = &str> {
    links.as_array().into_iter().flatten().filter_map(|link| link["@odata.id"].as_str())
}

/// The last part of a path, in lower case.
pub(super) fn name_of(path: &str) -> String {
    path.trim_end_matches('/').rsplit('/').next().unwrap_or_default().to_lowercase()
}

impl<'a> Service<'a> {
    pub fn new(web: &'a Web, url: &'a Url) -> Self {
        Self { web, url, is_logged_in: AtomicBool::new(false) }
    }

    /// A link is only ever used as a path and a query, so that a device cannot direct our credentials to another host.
    fn locate(&self, link: &str) -> Url {
        let (mut url, link) = (self.url.clone(), link.split('#').next().unwrap_or(link));
        let (path, query) = link.split_once('?').map_or((link, None), |(path, query)| (path, Some(query)));
        url.set_path(path);
        url.set_query(query);
        url
    }

    async fn send(
        &self,
        method: Method,
        link: &str,
        complete: impl Fn(RequestBuilder) -> RequestBuilder,
    ) -> Result<Answer, HttpError> {
        let mut attempts_left = if self.is_logged_in.load(Relaxed) { LOGIN_ATTEMPTS } else { 1 };
        loop {
            let answer = self.web.send(method.clone(), self.locate(link), &complete).await?;
            let is_refused = answer.status == StatusCode::UNAUTHORIZED;
            attempts_left -= 1;
            if !is_refused || attempts_left == 0 {
                // Anyone may read the root, so that proves nothing.
                self.is_logged_in.store(!is_refused && link.trim_end_matches('/') != ROOT, Relaxed);
                return answer.accepted();
            }
        }
    }

    pub async fn get(&self, path: &str) -> Result<Resource, HttpError> {
        let answer = self.send(Method::GET, path, |request| request).await?;
        Ok(Resource { path: path.into(), json: answer.json()?, etag: answer.etag })
    }

    /// Some devices demand the resource's ETag. On others it covers the live readings, and is out of date at once.
    pub async fn patch(&self, read: &Resource, change: Value) -> Result<(), HttpError> {
        let change = &change;
        let send = |etag: Option<String>| {
            self.send(Method::PATCH, &read.path, move |request| {
                let request = request.header(CONTENT_TYPE, "application/json").body(change.to_string());
                etag.iter().fold(request, |request, etag| request.header(IF_MATCH, etag))
            })
        };
        match send(read.etag.clone()).await {
            Err(HttpError { status: Some(StatusCode::PRECONDITION_FAILED), .. }) => {
                send(Some("*".into())).await
            }
            answer => answer,
        }
        .map(drop)
    }

    /// The paths of a collection's members, from all its pages.
    pub async fn list(&self, collection: &str) -> Result<Vec<String>, HttpError> {
        let (mut members, mut next) = (Vec::new(), collection.to_owned());
        for _ in 0..MAX_PAGES {
            let page = self.get(&next).await?.json;
            members.extend(paths(&page["Members"]).map(String::from));
            match page["Members@odata.nextLink"].as_str() {
                _ if members.len() > MAX_LINKS => break,
                Some(link) if link != next => next = link.into(),
                _ => return Ok(members),
            }
        }
        Err(format!("{collection} has more than the limit of {MAX_LINKS} members or {MAX_PAGES} pages")
            .into())
    }
}
