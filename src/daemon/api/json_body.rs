//! An extractor for request bodies whose content type is JSON.

use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::{DefaultBodyLimit, FromRequest, Request};
use axum::http::{StatusCode, header};
use axum::response::Response;

use super::failure;

const MIB: usize = 1024 * 1024;
const BODY_TIMEOUT: Duration = Duration::from_secs(30);

/// A body of at most `MAX_BYTES`, which must be a whole number of MiB. The route needs no limit of its own.
pub(super) struct JsonBody<const MAX_BYTES: usize>(pub Bytes);

impl<S: Send + Sync, const MAX_BYTES: usize> FromRequest<S> for JsonBody<MAX_BYTES> {
    type Rejection = Response;

    async fn from_request(mut request: Request<Body>, state: &S) -> Result<Self, Response> {
        // A browser sends this content type across origins only after a CORS preflight, so another site's
        // page cannot post here.
        let media_type = request
            .headers()
            .get(header::CONTENT_TYPE)
            .and_then(|value| value.to_str().ok()?.split(';').next());
        if !media_type.is_some_and(|media_type| media_type.trim().eq_ignore_ascii_case("application/json")) {
            return Err(failure(
                StatusCode::UNSUPPORTED_MEDIA_TYPE,
                "send JSON, with the header `Content-Type: application/json`",
            ));
        }
        DefaultBodyLimit::max(MAX_BYTES).apply(&mut request);
        let body = tokio::time::timeout(BODY_TIMEOUT, Bytes::from_request(request, state)).await;
        let body =
            body.map_err(|_| failure(StatusCode::REQUEST_TIMEOUT, "the body did not arrive within 30 s"))?;
        body.map(Self).map_err(|refusal| {
            failure(refusal.status(), format!("{refusal}; a message is at most {} MiB", MAX_BYTES / MIB))
        })
    }
}
