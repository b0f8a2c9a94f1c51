//! `retryd mock`: serves a scripted upstream.

use std::io::{self, Write};
use std::net::SocketAddr;

use anyhow::Context;
use tokio::net::TcpListener;
use tracing_appender::non_blocking::NonBlockingBuilder;

use crate::mock::{Script, scripted};

const UNREAD_LINES_KEPT: usize = 4096;

#[derive(clap::Args)]
pub struct Args {
    /// One step per request, such as "503x3,429+2s,reset,slow:5s,hang,write-then-hang,200"
    #[arg(long, value_name = "STEPS")]
    script: Script,

    /// Where to listen; port 0 takes a free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7399")]
    listen: SocketAddr,

    /// Start over after the last step, instead of repeating it
    #[arg(long = "loop")]
    start_over: bool,
}

#[tokio::main(flavor = "current_thread")]
pub async fn run(args: Args) -> anyhow::Result<()> {
    let listener = TcpListener::bind(args.listen)
        .await
        .with_context(|| format!("cannot listen on {}; choose another address with --listen", args.listen))?;

    // A test often reads the address and no more. Lines are then dropped, so that a full or closed
    // pipe never stops the mock.
    let (mut output, _writer_thread) =
        NonBlockingBuilder::default().buffered_lines_limit(UNREAD_LINES_KEPT).finish(io::stdout());
    output.write_all(format!("listening on http://{}\n", listener.local_addr()?).as_bytes())?;

    match crate::model::serve(listener, scripted(args.script.play(args.start_over), output)).await {}
}
