//! Follows the links of a device's resources. One that cannot be read does not hide the others.

use reqwest::StatusCode;
use serde_json::Value;

use super::layout::Layout;
use super::service::{Resource, Service};
use crate::web::HttpError;

const MAX_MEMBERS: usize = 256;

pub(super) struct Walk<'a> {
    pub service: &'a Service<'a>,
    pub layout: Layout,
    /// Whether the last request got no usable answer.
    was_unanswered: bool,
    /// Why the latest resource that exists could not be read, until that is reported or found not to matter.
    pub failure: Option<String>,
}

impl<'a> Walk<'a> {
    pub fn new(service: &'a Service<'a>) -> Self {
        Self { service, layout: Layout::default(), was_unanswered: false, failure: None }
    }

    /// Only a refused login, or a device that has stopped answering, ends the walk.
    pub fn tolerate<T>(&mut self, result: Result<T, HttpError>) -> Result<Option<T>, HttpError> {
        let is_unanswered = result.as_ref().is_err_and(|error| error.status.is_none());
        let is_down = std::mem::replace(&mut self.was_unanswered, is_unanswered) && is_unanswered;
        match result {
            Err(error) if is_down || error.status == Some(StatusCode::UNAUTHORIZED) => Err(error),
            Err(error) => {
                self.layout.is_partial = true;
                if error.status != Some(StatusCode::NOT_FOUND) {
                    self.failure = Some(error.why);
                }
                Ok(None)
            }
            Ok(found) => Ok(Some(found)),
        }
    }

    /// Ends the search for some values. If they may be lacking, a failure on the way becomes the device's problem.
    pub fn report_failure_if(&mut self, may_lack_values: bool) {
        let failure = self.failure.take().filter(|_| may_lack_values);
        self.layout.problem = self.layout.problem.take().or(failure);
    }

    /// The resource that the site file names as the device's `path`.
    pub async fn named(&self, path: &str) -> Result<Resource, HttpError> {
        self.service.get(path).await.map_err(|error| match error.status {
            Some(StatusCode::NOT_FOUND) => format!("it has no {path}; check the `path`").into(),
            _ => error,
        })
    }

    pub async fn get(&mut self, path: &str) -> Result<Option<Resource>, HttpError> {
        let result = self.service.get(path).await;
        self.tolerate(result)
    }

    pub async fn follow(&mut self, from: &Resource, link: &str) -> Result<Option<Resource>, HttpError> {
        let Some(path) = from.link(link) else { return Ok(None) };
        self.get(path).await
    }

    /// The paths of a collection's members.
    pub async fn list(&mut self, collection: Option<&str>) -> Result<Vec<String>, HttpError> {
        let Some(collection) = collection else { return Ok(Vec::new()) };
        let result = self.service.list(collection).await;
        Ok(self.tolerate(result)?.unwrap_or_default())
    }

    /// The members of a linked collection, except those marked as absent. One that cannot be read keeps its place.
    pub async fn members(&mut self, from: &Resource, link: &str) -> Result<Vec<Resource>, HttpError> {
        let Some(collection) = from.link(link) else { return Ok(Vec::new()) };
        let (paths, mut members) = (self.service.list(collection).await?, Vec::new());
        if paths.len() > MAX_MEMBERS {
            return Err(format!("{collection} has more than the limit of {MAX_MEMBERS} members").into());
        }
        for path in paths {
            let member = self.get(&path).await?.unwrap_or(Resource { path, json: Value::Null, etag: None });
            members.extend(Some(member).filter(|member| member.json["Status"]["State"] != "Absent"));
        }
        Ok(members)
    }
}

pub(super) fn at_most_one<T>(
    mut found: Vec<T>,
    path: fn(&T) -> &str,
    what: &str,
) -> Result<Option<T>, HttpError> {
    if found.len() > 1 {
        let paths: Vec<_> = found.iter().take(5).map(path).collect();
        return Err(format!("it has more than one {what}; set `path` to one of {}", paths.join(", ")).into());
    }
    Ok(found.pop())
}
