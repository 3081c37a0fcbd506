//! `/api/v1/backup`: streams a backup of the store.

use std::io::{self, BufWriter, ErrorKind, Write};

use axum::body::Body;
use axum::extract::State;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use tokio::sync::mpsc;

use super::Shared;

const CHUNK_BYTES: usize = 256 * 1024;

struct Pipe(mpsc::Sender<io::Result<Vec<u8>>>);

impl Write for Pipe {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.blocking_send(Ok(bytes.into())).map_err(|_| ErrorKind::BrokenPipe)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The status code is sent before the store is read, so a failure aborts the response body instead.
pub(super) async fn download(State(Shared { store, .. }): State<Shared>) -> Response {
    let (chunks, mut body) = mpsc::channel(4);
    tokio::task::spawn_blocking(move || {
        if let Err(error) = store.back_up(BufWriter::with_capacity(CHUNK_BYTES, Pipe(chunks.clone())))
            && chunks.blocking_send(Err(ErrorKind::Other.into())).is_ok()
        {
            tracing::error!("a backup failed: {error}");
        }
    });
    let body = Body::from_stream(futures_util::stream::poll_fn(move |context| body.poll_recv(context)));
    ([(header::CONTENT_TYPE, "application/x-tar")], body).into_response()
}
