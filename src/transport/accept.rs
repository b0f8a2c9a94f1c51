//! Takes the next connection from a listener, however long the process is short of descriptors.

use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};

/// Out of descriptors, `accept` fails at once, so trying again without a pause would spin.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

pub async fn next_connection(socket: &TcpListener) -> TcpStream {
    let mut warned = false;
    loop {
        match socket.accept().await {
            Ok((stream, _)) => return stream,
            Err(error) if error.kind() == std::io::ErrorKind::ConnectionAborted => {}
            Err(error) => {
                if !std::mem::replace(&mut warned, true) {
                    tracing::warn!(%error, "cannot accept connections for now");
                }
                tokio::time::sleep(ACCEPT_PAUSE).await;
            }
        }
    }
}
