//! One device's Redfish service.

use reqwest::Method;
use reqwest::header::{CONTENT_TYPE, IF_MATCH};
use serde_json::Value;

use crate::web::{HttpError, Url, Web};

pub(super) const ROOT: &str = "/redfish/v1";
const MAX_MEMBERS: usize = 256;

#[derive(Clone, Copy)]
pub(super) struct Service<'a> {
    pub web: &'a Web,
    pub url: &'a Url,
}

pub(super) struct Resource {
    pub path: String,
    pub json: Value,
    etag: Option<String>,
}

impl Service<'_> {
    /// A link is only ever used as a path, so that a device cannot direct our credentials to another host.
    fn locate(self, path: &str) -> Url {
        let mut url = self.url.clone();
        url.set_path(path);
        url
    }

    pub async fn get(self, path: &str) -> Result<Resource, HttpError> {
        let answer = self.web.get(self.locate(path)).await?;
        Ok(Resource { path: path.into(), json: answer.json()?, etag: answer.etag })
    }

    /// Fails if the resource has changed since it was read, provided that the device supports ETags.
    pub async fn patch(self, read: &Resource, change: Value) -> Result<(), HttpError> {
        let sent = self.web.send(Method::PATCH, self.locate(&read.path), |request| {
            let request = request.header(CONTENT_TYPE, "application/json").body(change.to_string());
            read.etag.iter().fold(request, |request, etag| request.header(IF_MATCH, etag))
        });
        sent.await?.accepted().map(drop)
    }

    pub async fn follow(self, from: &Resource, link: &str) -> Result<Option<Resource>, HttpError> {
        match from.json[link]["@odata.id"].as_str() {
            Some(path) => self.get(path).await.map(Some),
            None => Ok(None),
        }
    }

    /// The members of a linked collection, except those marked as absent.
    pub async fn members(self, from: &Resource, link: &str) -> Result<Vec<Resource>, HttpError> {
        let Some(collection) = self.follow(from, link).await? else { return Ok(Vec::new()) };
        let links = collection.json["Members"].as_array().map_or(&[][..], Vec::as_slice);
        if links.len() > MAX_MEMBERS || !collection.json["Members@odata.nextLink"].is_null() {
            return Err(format!(
                "{} has more than one page of at most {MAX_MEMBERS} members; give a `path`",
                collection.path
            )
            .into());
        }
        let mut members = Vec::new();
        for path in links.iter().filter_map(|link| link["@odata.id"].as_str()) {
            members.extend(
                Some(self.get(path).await?).filter(|member| member.json["Status"]["State"] != "Absent"),
            );
        }
        Ok(members)
    }
}
