//! The fallback: each datagram is one binary message.

use std::net::SocketAddr;
use std::time::Duration;

use futures_util::{SinkExt, StreamExt};
use hecsync::transport::Peer;
use hecsync::{DisconnectReason, TransportTraits};
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use tokio::time::timeout;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::handshake::server::create_response_with_body;
use tokio_tungstenite::tungstenite::protocol::frame::coding::CloseCode;
use tokio_tungstenite::tungstenite::protocol::{CloseFrame, Role, WebSocketConfig};
use tokio_tungstenite::tungstenite::{Error, Message};

use super::Admission;
use super::http::{self, Request, Response, StatusCode};
use super::outbox::{self, Outbox};

/// More than any datagram.
const MAX_MESSAGE_BYTES: usize = 2048;
const BUFFER_BYTES: usize = 8 << 10;
/// A frame's header.
const OVERHEAD_BYTES: u16 = 4;
/// For the upgrade's response, and for a refusal.
const WRITE_TIMEOUT: Duration = Duration::from_secs(5);

type Socket = WebSocketStream<TokioIo<Upgraded>>;

pub(super) fn upgrade(request: Request, from: SocketAddr, admission: Admission) -> Response {
    let response = match create_response_with_body(&request, Default::default) {
        Ok(response) => response,
        Err(error) => return http::error(StatusCode::BAD_REQUEST, error),
    };
    let config = WebSocketConfig::default()
        .read_buffer_size(BUFFER_BYTES)
        .write_buffer_size(BUFFER_BYTES)
        .max_write_buffer_size(4 * BUFFER_BYTES)
        .max_frame_size(Some(MAX_MESSAGE_BYTES))
        .max_message_size(Some(MAX_MESSAGE_BYTES));
    tokio::spawn(async move {
        if let Ok(Ok(stream)) = timeout(WRITE_TIMEOUT, hyper::upgrade::on(request)).await {
            let socket = Socket::from_raw_socket(TokioIo::new(stream), Role::Server, Some(config));
            run(socket.await, from, &admission).await;
        }
    });
    response
}

async fn run(mut socket: Socket, from: SocketAddr, admission: &Admission) {
    // TCP resends too, but the server must be free to drop what has gone stale.
    let traits = TransportTraits::default()
        .authenticated(true)
        .overhead_bytes(OVERHEAD_BYTES);
    let (sink, outbox) = outbox::new();
    let peer = match admission.acceptor.accept(Some(from), traits, sink) {
        Ok(peer) => peer,
        Err(reason) => {
            let frame = CloseFrame {
                code: CloseCode::Again,
                reason: reason.to_string().into(),
            };
            let _ = timeout(WRITE_TIMEOUT, socket.close(Some(frame))).await;
            return;
        }
    };
    let (writer, reader) = socket.split();
    let reason = tokio::select! {
        reason = read(reader, &peer) => reason,
        Err(error) = write(writer, outbox.clone()) => failure(&error),
        () = outbox.overdue() => return,
    };
    peer.close(reason);
}

fn failure(error: &Error) -> DisconnectReason {
    DisconnectReason::Transport(format!("the WebSocket failed: {error}"))
}

async fn read(
    mut reader: impl StreamExt<Item = Result<Message, Error>> + Unpin,
    peer: &Peer,
) -> DisconnectReason {
    while let Some(message) = reader.next().await {
        match message {
            Ok(Message::Binary(bytes)) => outbox::deliver(peer, &bytes),
            Ok(_) => {}
            Err(error) => return failure(&error),
        }
        // Messages come from a buffer, so a flood would never wait for the socket.
        tokio::task::consume_budget().await;
    }
    outbox::closed_by_page()
}

async fn write(
    mut writer: impl SinkExt<Message, Error = Error> + Unpin,
    mut outbox: Outbox,
) -> Result<(), Error> {
    while let Some(first) = outbox.next().await {
        writer.feed(Message::binary(first)).await?;
        while let Some(bytes) = outbox.try_next() {
            writer.feed(Message::binary(bytes)).await?;
        }
        writer.flush().await?;
    }
    writer.close().await
}
