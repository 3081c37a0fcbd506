//! An extractor for request bodies whose content type is JSON.

use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::{FromRequest, Request};
use axum::http::{StatusCode, header};
use axum::response::Response;
use futures_util::StreamExt;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::failure;

const MIB: usize = 1024 * 1024;
const BODY_TIMEOUT: Duration = Duration::from_secs(30);

/// Each value takes some tens of bytes once it is parsed, however short its text.
const MAX_VALUES: usize = 4_000_000;
/// All requests in progress share this much memory for their bodies, in KiB. Each has its first piece for free, so that no
/// flood of large bodies keeps an order out.
static SHARED_KIB: Semaphore = Semaphore::const_new(80 * 1024);
const FREE_BYTES: usize = 64 * 1024;

/// A body, with its share of [`SHARED_KIB`].
#[derive(Default)]
struct CountedBody(Vec<u8>, Vec<SemaphorePermit<'static>>);

impl AsRef<[u8]> for CountedBody {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

async fn receive(body: Body, max_bytes: usize) -> Result<Bytes, Response> {
    let (mut pieces, mut body) = (body.into_data_stream(), CountedBody::default());
    while let Some(piece) = pieces.next().await {
        let piece = piece.map_err(super::bad_request)?;
        if body.0.len() + piece.len() > max_bytes {
            return Err(failure(
                StatusCode::PAYLOAD_TOO_LARGE,
                format!("a message is at most {} MiB", max_bytes / MIB),
            ));
        } else if body.0.len() + piece.len() > FREE_BYTES {
            let busy = |_| {
                failure(StatusCode::SERVICE_UNAVAILABLE, "too many large requests are in progress; try again")
            };
            body.1.push(SHARED_KIB.try_acquire_many(piece.len().div_ceil(1024) as u32).map_err(busy)?);
        }
        body.0.extend_from_slice(&piece);
    }
    if body.0.iter().filter(|&&byte| byte == b',').count() > MAX_VALUES {
        return Err(failure(
            StatusCode::PAYLOAD_TOO_LARGE,
            format!("a message holds at most {MAX_VALUES} values"),
        ));
    }
    Ok(Bytes::from_owner(body))
}

/// A body of at most `MAX_BYTES`, which must be a whole number of MiB. The route needs no limit of its own.
pub(super) struct JsonBody<const MAX_BYTES: usize>(pub Bytes);

impl<S: Send + Sync, const MAX_BYTES: usize> FromRequest<S> for JsonBody<MAX_BYTES> {
    type Rejection = Response;

    async fn from_request(request: Request<Body>, _: &S) -> Result<Self, Response> {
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
        let body = tokio::time::timeout(BODY_TIMEOUT, receive(request.into_body(), MAX_BYTES)).await;
        body.map_err(|_| failure(StatusCode::REQUEST_TIMEOUT, "the body did not arrive within 30 s"))?
            .map(Self)
    }
}
