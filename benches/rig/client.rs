//! A kept-alive connection that, unlike the load's, sends varied requests and keeps the replies.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, ensure};
use bytes::Bytes;
use http::request::Builder;
use http::{Request, StatusCode};
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper_util::rt::TokioIo;
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::task::JoinSet;

const PATIENCE: Duration = Duration::from_secs(60);
pub const CALLERS: u32 = 64;

pub struct Client(SendRequest<Full<Bytes>>);

impl Client {
    pub async fn open(address: SocketAddr) -> anyhow::Result<Self> {
        let stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        Self::over(stream).await
    }

    pub async fn over(stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static) -> anyhow::Result<Self> {
        let (sender, connection) = handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        Ok(Self(sender))
    }

    pub async fn send(&mut self, head: Builder, body: String, expected: StatusCode) -> anyhow::Result<Bytes> {
        let request = head.header("host", "127.0.0.1").body(body.into())?;
        let exchange = async {
            self.0.ready().await?;
            let (head, body) = self.0.send_request(request).await?.into_parts();
            let body = body.collect().await?.to_bytes();
            ensure!(head.status == expected, "{}: {}", head.status, String::from_utf8_lossy(&body));
            Ok(body)
        };
        tokio::time::timeout(PATIENCE, exchange).await.context("retryd stopped answering")?
    }

    /// An upstream's deliveries with this status.
    pub async fn count(&mut self, upstream: &str, status: &str) -> anyhow::Result<u64> {
        let upstreams = self.api("GET", "/upstreams").await?;
        let own = upstreams["items"].as_array().into_iter().flatten().find(|state| state["name"] == upstream);
        own.and_then(|state| state["deliveries"][status].as_u64()).context("the store cannot be read")
    }

    /// Follows a search for `text` to its last page.
    pub async fn search_all(&mut self, text: &str) -> anyhow::Result<()> {
        let mut page = self.api("GET", &format!("/deliveries?q={text}")).await?;
        while let Some(next) = page["next"].as_str() {
            page = self.api("GET", &format!("/deliveries?q={text}&cursor={next}")).await?;
        }
        Ok(())
    }

    /// `target` is below `/api`.
    pub async fn api(&mut self, method: &str, target: &str) -> anyhow::Result<Value> {
        let head = Request::builder().method(method).uri(format!("/api{target}"));
        Ok(serde_json::from_slice(&self.send(head, String::new(), StatusCode::OK).await?)?)
    }
}

/// Over so many connections as [`CALLERS`]. Each request comes with its body.
pub async fn send_all(
    address: SocketAddr,
    requests: impl Iterator<Item = (Builder, String)>,
    expected: StatusCode,
) -> anyhow::Result<()> {
    let (mut shares, mut callers) = (Vec::from_iter((0..CALLERS).map(|_| Vec::new())), JoinSet::new());
    requests.enumerate().for_each(|(index, request)| shares[index % CALLERS as usize].push(request));
    for share in shares {
        let mut client = Client::open(address).await?;
        callers.spawn(async move {
            for (head, body) in share {
                client.send(head, body, expected).await?;
            }
            anyhow::Ok(())
        });
    }
    callers.join_all().await.into_iter().collect()
}
