//! Plain HTTP over a socket that stays open between requests.
//!
//! A pooled connection keeps about 30 kB of buffers and tasks while it is idle, which is 370 MB for the exporters
//! of 100,000 GPUs. Here those exist only during a request.

use std::error::Error;

use http::header::{ACCEPT, HOST};
use http::{HeaderValue, Request, Response, Uri};
use http_body_util::{BodyExt, Empty};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tower_service::Service;

pub(crate) type Failure = Box<dyn Error + Send + Sync>;
type Socket = TokioIo<TcpStream>;

#[derive(Default)]
pub(crate) struct KeptSocket(tokio::sync::Mutex<Option<Socket>>);

impl KeptSocket {
    /// Sends a request that has no body and may be repeated. An answer's body is cut off once it is longer than
    /// `limit`.
    pub async fn send(&self, request: &reqwest::Request, limit: u64) -> Result<Response<Vec<u8>>, Failure> {
        let mut kept = self.0.lock().await;
        // The server may have closed the socket while it was idle, so a failure on it says nothing yet.
        if let Some(socket) = kept.take()
            && let Ok((response, socket)) = exchange(socket, request, limit).await
        {
            *kept = socket;
            return Ok(response);
        }
        let mut connector = HttpConnector::new();
        connector.set_nodelay(true);
        let socket = connector.call(request.url().as_str().parse()?).await?;
        let (response, socket) = exchange(socket, request, limit).await?;
        *kept = socket;
        Ok(response)
    }
}

/// Also returns the socket, if it is ready for another request.
async fn exchange(
    socket: Socket,
    request: &reqwest::Request,
    limit: u64,
) -> Result<(Response<Vec<u8>>, Option<Socket>), Failure> {
    let (url, mut head) =
        (request.url().as_str().parse::<Uri>()?, Request::new(Empty::<bytes::Bytes>::new()));
    (*head.method_mut(), *head.headers_mut()) = (request.method().clone(), request.headers().clone());
    *head.uri_mut() = url.path_and_query().cloned().map(Uri::from).unwrap_or_default();
    head.headers_mut().insert(HOST, request.url().authority().parse()?);
    head.headers_mut().insert(ACCEPT, HeaderValue::from_static("*/*"));

    let (mut sender, connection) = hyper::client::conn::http1::handshake(socket).await?;
    // The connection ends when this has dropped the sender.
    let answer = async move {
        let ((parts, mut frames), mut body) = (sender.send_request(head).await?.into_parts(), Vec::new());
        while body.len() as u64 <= limit
            && let Some(frame) = frames.frame().await
        {
            frame?.data_ref().into_iter().for_each(|data| body.extend_from_slice(data));
        }
        Ok::<_, hyper::Error>(Response::from_parts(parts, body))
    };
    let (response, rest) = tokio::join!(answer, connection.without_shutdown());
    let response = response?;
    let rest = rest.ok().filter(|rest| rest.read_buf.is_empty() && response.body().len() as u64 <= limit);
    Ok((response, rest.map(|rest| rest.io)))
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
    use tokio::net::TcpListener;

    use super::*;

    #[tokio::test]
    async fn a_socket_serves_until_the_server_closes_it_or_sends_too_much() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/metrics?key=1", listener.local_addr().unwrap());
        // Each connection gives these answers, and is then closed.
        tokio::spawn(async move {
            for answers in [&["a1", "a2"][..], &["b1", "too long", "never asked"], &["c1"]] {
                let mut lines = BufReader::new(listener.accept().await.unwrap().0).lines();
                for body in answers {
                    let Ok(Some(first)) = lines.next_line().await else { break };
                    assert_eq!(first, "GET /metrics?key=1 HTTP/1.1");
                    while lines.next_line().await.unwrap().is_some_and(|line| !line.is_empty()) {}
                    let answer = format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{body}", body.len());
                    lines.get_mut().write_all(answer.as_bytes()).await.unwrap();
                }
            }
        });
        let (socket, request) =
            (KeptSocket::default(), reqwest::Request::new(http::Method::GET, url.parse().unwrap()));
        for expected in ["a1", "a2", "b1", "too long", "c1"] {
            assert_eq!(socket.send(&request, 4).await.unwrap().body(), expected.as_bytes());
        }
        assert!(socket.send(&request, 4).await.is_err());
    }
}
