//! Acts out an upstream's reactions over HTTP/1.1.

use std::convert::Infallible;
use std::sync::Arc;

use bytes::Bytes;
use http::request::Parts;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpStream};

use super::active::Reaction;
use super::{Answer, Canned};
use crate::transport::next_connection;

type Upstream = Mutex<dyn FnMut(&Parts) -> Reaction + Send>;

/// Ends a connection without a reply.
#[derive(Debug, thiserror::Error)]
#[error("the connection is to be reset")]
pub struct Reset;

pub async fn serve(
    listener: TcpListener,
    react: impl FnMut(&Parts) -> Reaction + Send + 'static,
) -> Infallible {
    let upstream: Arc<Upstream> = Arc::new(Mutex::new(react));
    loop {
        let (stream, upstream) = (next_connection(&listener).await, Arc::clone(&upstream));
        tokio::spawn(serve_connection(stream, move |request| answer(request, Arc::clone(&upstream))));
    }
}

pub async fn serve_connection<F>(mut stream: TcpStream, answer: impl Fn(Request<Incoming>) -> F)
where
    F: Future<Output = Result<Response<Full<Bytes>>, Reset>>,
{
    let served = http1::Builder::new().serve_connection(TokioIo::new(&mut stream), service_fn(answer)).await;
    if served.is_err_and(|error| error.is_user()) {
        // With no time to linger, closing sends RST instead of FIN.
        let _ = stream.set_zero_linger();
    }
}

async fn answer(request: Request<Incoming>, upstream: Arc<Upstream>) -> Result<Response<Full<Bytes>>, Reset> {
    let (request, mut body) = request.into_parts();
    // A request counts once it has arrived whole. Reading it also lets hyper notice a hang-up.
    while let Some(frame) = body.frame().await {
        frame.map_err(|_| Reset)?;
    }
    let Reaction { answer, latency, .. } = upstream.lock()(&request);
    // Even a sleep of zero would last until the timer's next tick.
    if !latency.is_zero() {
        tokio::time::sleep(latency).await;
    }
    match answer.unwrap_or_else(|| Answer::Reply(Canned::default())) {
        Answer::Reply(reply) => Ok(reply.into_response()),
        Answer::Reset => Err(Reset),
        Answer::Silence => std::future::pending().await,
    }
}
