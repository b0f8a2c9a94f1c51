//! Accepts connections to the admin port and the metrics port.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::response::IntoResponse;
use http::StatusCode;
use http::header::CONNECTION;
use hyper::server::conn::{http1, http2};
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::error::ApiError;
use crate::config::ListenerTls;
use crate::proxy::{Greeted, greet};
use crate::transport::next_connection;

const MAX_CONNECTIONS: usize = 1024;
/// As long as hyper gives the head of an HTTP/1 request.
const HANDSHAKE_TIME: Duration = Duration::from_secs(30);
/// hyper never closes an HTTP/2 connection for being idle, so each is wound down at this age.
const HTTP2_LIFETIME: Duration = Duration::from_secs(300);

pub trait CurrentTls: Fn() -> Option<Arc<ListenerTls>> + Clone + Send + Sync + 'static {}

impl<F: Fn() -> Option<Arc<ListenerTls>> + Clone + Send + Sync + 'static> CurrentTls for F {}

/// Unlike `axum::serve`, this bounds the connections and the time that a request's head may take.
pub async fn serve(listener: TcpListener, routes: Router, tls: impl CurrentTls) {
    let permits = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(permit) = Arc::clone(&permits).acquire_owned().await {
        let connection = converse(next_connection(&listener).await, routes.clone(), tls.clone());
        tokio::spawn(async move { (connection.await, permit) });
    }
}

async fn converse(stream: TcpStream, routes: Router, tls: impl CurrentTls) {
    let Ok(Some(Ok(Greeted { stream, is_http2, certificate }))) =
        timeout(HANDSHAKE_TIME, greet(stream, tls())).await
    else {
        return;
    };
    let (socket, routes) = (TokioIo::new(stream), TowerToHyperService::new(routes));
    let service =
        service_fn(move |request| {
            let routed = certificate.check(tls().as_ref()).map(|()| routes.call(request));
            async move {
                match routed {
                    Ok(reply) => reply.await,
                    Err(why) => Ok(([(CONNECTION, "close")], ApiError::new(StatusCode::UNAUTHORIZED, why))
                        .into_response()),
                }
            }
        });
    if !is_http2 {
        return drop(http1::Builder::new().timer(TokioTimer::new()).serve_connection(socket, service).await);
    }
    let mut connection =
        Box::pin(http2::Builder::new(TokioExecutor::new()).serve_connection(socket, service));
    if timeout(HTTP2_LIFETIME, connection.as_mut()).await.is_err() {
        connection.as_mut().graceful_shutdown();
        let _ = timeout(HTTP2_LIFETIME, connection).await;
    }
}
