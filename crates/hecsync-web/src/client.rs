//! A [`Client`] joined to a browser's transport and clock. `js/transport.js` has the transports.

use std::any::Any;
use std::fmt;
use std::ops::{Deref, DerefMut};
use std::time::Duration;

use hecsync::hecs::World;
use hecsync::{Client, ClientEvent, ClientSettings, DisconnectReason, Protocol, TransportTraits};
use js_sys::Promise;
use wasm_bindgen::prelude::*;
use wasm_bindgen_futures::JsFuture;

/// How often a shutdown looks for resends that are due, when nothing arrives.
const SHUTDOWN_POLL: Duration = Duration::from_millis(15);

#[wasm_bindgen(module = "/js/transport.js")]
extern "C" {
    type Transport;

    fn openTransport(url: &str, only: Option<&str>, timeout_ms: f64) -> Promise;

    #[wasm_bindgen(method, getter)]
    fn kind(this: &Transport) -> String;
    #[wasm_bindgen(method, getter, js_name = maxDatagramBytes)]
    fn max_datagram_bytes(this: &Transport) -> usize;
    #[wasm_bindgen(method, getter, js_name = overheadBytes)]
    fn overhead_bytes(this: &Transport) -> u16;
    #[wasm_bindgen(method, getter, js_name = arrivedMs)]
    fn arrived_ms(this: &Transport) -> f64;
    #[wasm_bindgen(method, getter, js_name = heardMs)]
    fn heard_ms(this: &Transport) -> f64;
    #[wasm_bindgen(method, getter)]
    fn failure(this: &Transport) -> Option<String>;
    #[wasm_bindgen(method, js_name = nowMs)]
    fn now_ms(this: &Transport) -> f64;
    #[wasm_bindgen(method)]
    fn take(this: &Transport) -> Option<Vec<u8>>;
    #[wasm_bindgen(method)]
    fn send(this: &Transport, bytes: &[u8]);
    #[wasm_bindgen(method)]
    fn wait(this: &Transport, timeout_ms: f64) -> Promise;
    #[wasm_bindgen(method)]
    fn close(this: &Transport);
}

/// What carries a browser's datagrams.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum TransportKind {
    /// QUIC's datagrams, where a loss holds nothing else up.
    WebTransport,
    /// The fallback, on TCP.
    WebSocket,
}

impl TransportKind {
    fn name(self) -> &'static str {
        match self {
            Self::WebTransport => "webtransport",
            Self::WebSocket => "websocket",
        }
    }
}

/// How a [`WebClient`] reaches its server.
#[derive(Debug, Clone)]
#[must_use]
pub struct ConnectSettings {
    only: Option<TransportKind>,
    timeout: Duration,
}

impl Default for ConnectSettings {
    fn default() -> Self {
        Self {
            only: None,
            timeout: Duration::from_secs(10),
        }
    }
}

impl ConnectSettings {
    /// Tries no other transport. By default WebTransport gets 2 s, and then WebSocket is tried.
    pub fn only(mut self, kind: TransportKind) -> Self {
        self.only = Some(kind);
        self
    }

    /// How long it may take to open a transport: 10 s by default.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }
}

/// Why no transport could be opened: the server cannot be reached, or does not allow this page.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{0}")]
pub struct ConnectError(String);

/// A [`Client`] in a browser. It has the calls of `UdpClient`, and those that wait are `async`.
///
/// A hidden tab gets no animation frames, so receive in a task that [waits](Self::wait) for data.
/// Dropping it tells the server once; [`shutdown`](Self::shutdown) gets reliable data through first.
///
/// ```no_run
/// use std::time::Duration;
/// use hecsync::{Protocol, hecs::World};
/// use hecsync_web::WebClient;
///
/// async fn watch(protocol: Protocol) -> Result<(), hecsync_web::ConnectError> {
///     let mut client = WebClient::connect("http://127.0.0.1:8080", protocol).await?;
///     let mut world = World::new();
///     while !client.is_disconnected() {
///         client.wait(Duration::from_millis(50)).await;
///         client.receive(&mut world);
///     }
///     Ok(())
/// }
/// ```
pub struct WebClient {
    client: Client,
    transport: Transport,
}

fn from_ms(ms: f64) -> Duration {
    Duration::try_from_secs_f64(ms / 1e3).unwrap_or_default()
}

impl WebClient {
    /// Opens a transport to the listener at `url`, which may be relative to the page. Approval
    /// follows, as [`ClientEvent::Connected`] or [`ClientEvent::Disconnected`].
    pub async fn connect(url: &str, protocol: Protocol) -> Result<Self, ConnectError> {
        Self::connect_with(
            url,
            protocol,
            ClientSettings::default(),
            ConnectSettings::default(),
        )
        .await
    }

    /// Like [`connect`](Self::connect), with settings.
    pub async fn connect_with(
        url: &str,
        protocol: Protocol,
        settings: ClientSettings,
        connect: ConnectSettings,
    ) -> Result<Self, ConnectError> {
        let (only, timeout_ms) = (
            connect.only.map(TransportKind::name),
            connect.timeout.as_secs_f64() * 1e3,
        );
        let opened = JsFuture::from(openTransport(url, only, timeout_ms)).await;
        let message = |error: JsValue| error.unchecked_into::<js_sys::Error>().message().into();
        let transport: Transport = opened
            .map_err(|error| ConnectError(message(error)))?
            .unchecked_into();
        let traits = TransportTraits::default()
            .authenticated(true)
            .overhead_bytes(transport.overhead_bytes())
            .max_datagram_bytes(transport.max_datagram_bytes())
            .inspect_err(|_| transport.close())
            .map_err(|error| ConnectError(error.to_string()))?;
        let client = Client::new(protocol, settings.transport(traits));
        let mut connected = Self { client, transport };
        connected.send_due();
        Ok(connected)
    }

    /// Applies all that has come to `world`, acknowledges it, and returns what happened.
    /// See [`Client::receive`].
    pub fn receive(&mut self, world: &mut World) -> Vec<ClientEvent> {
        self.receive_with(world, &mut ())
    }

    /// Like [`receive`](Self::receive), with the game state that handlers and hooks are given.
    pub fn receive_with<G: Any>(&mut self, world: &mut World, game: &mut G) -> Vec<ClientEvent> {
        self.exchange(|client, now| client.receive_with(now, world, game))
    }

    /// Like [`receive`](Self::receive), but stops at the next whole tick. If the last event is
    /// [`ClientEvent::Tick`], call it again before waiting. See [`Client::receive_tick`].
    pub fn receive_tick(&mut self, world: &mut World) -> Vec<ClientEvent> {
        self.receive_tick_with(world, &mut ())
    }

    /// Like [`receive_tick`](Self::receive_tick), with game state.
    pub fn receive_tick_with<G: Any>(
        &mut self,
        world: &mut World,
        game: &mut G,
    ) -> Vec<ClientEvent> {
        self.exchange(|client, now| client.receive_tick_with(now, world, game))
    }

    /// Runs the ticks that are due, and sends their input. See [`Client::predict`].
    pub fn predict(&mut self, world: &mut World) -> Vec<ClientEvent> {
        self.predict_with(world, &mut ())
    }

    /// Like [`predict`](Self::predict), with the game state that the step function is given.
    pub fn predict_with<G: Any>(&mut self, world: &mut World, game: &mut G) -> Vec<ClientEvent> {
        self.act(|client, now| client.predict_with(now, world, game))
    }

    /// Sends its writes, calls and messages now. See [`Client::flush`].
    pub fn flush(&mut self, world: &World) {
        self.act(|client, now| client.flush(now, world));
    }

    /// Ends when something has arrived for [`receive`](Self::receive), or after `timeout`, and
    /// says whether something has. It does not borrow the client, so drawing can go on meanwhile.
    pub fn wait(&self, timeout: Duration) -> impl Future<Output = bool> + use<> {
        let arrival = JsFuture::from(self.transport.wait(timeout.as_secs_f64() * 1e3));
        async {
            arrival
                .await
                .is_ok_and(|has_arrived| has_arrived.is_truthy())
        }
    }

    /// [Disconnects](Client::disconnect), and waits until the server has had the reliable data and
    /// been told, or for `deadline` at most. Returns whether the connection had ended by then.
    pub async fn shutdown(&mut self, world: &World, deadline: Duration) -> bool {
        let end = self.now().saturating_add(deadline);
        self.client.disconnect();
        self.flush(world);
        while !self.client.is_drained() && self.now() < end {
            self.wait(SHUTDOWN_POLL).await;
            self.exchange(|_, _| ());
        }
        self.client.is_drained()
    }

    /// The time since its transport was opened: the `now` that the client is given.
    pub fn now(&self) -> Duration {
        from_ms(self.transport.now_ms())
    }

    /// The transport that it got.
    pub fn transport(&self) -> TransportKind {
        match self.transport.kind() == TransportKind::WebSocket.name() {
            true => TransportKind::WebSocket,
            false => TransportKind::WebTransport,
        }
    }

    /// Like [`act`](Self::act), after giving the client what has arrived.
    fn exchange<R>(&mut self, action: impl FnOnce(&mut Client, Duration) -> R) -> R {
        while let Some(bytes) = self.transport.take() {
            (self.client).handle_datagram(from_ms(self.transport.arrived_ms()), &bytes);
        }
        self.client
            .handle_datagram(from_ms(self.transport.heard_ms()), &[]);
        if let Some(cause) = self.transport.failure() {
            self.client
                .transport_closed(DisconnectReason::Transport(cause));
        }
        self.act(action)
    }

    /// Runs `action` with the time, and sends what is due.
    fn act<R>(&mut self, action: impl FnOnce(&mut Client, Duration) -> R) -> R {
        let now = self.now();
        let result = action(&mut self.client, now);
        self.send_due();
        result
    }

    fn send_due(&mut self) {
        let now = self.now();
        self.client
            .transmit(now, |datagram| self.transport.send(datagram.bytes));
        if self.client.is_drained() {
            self.transport.close();
        }
    }
}

impl Deref for WebClient {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

impl DerefMut for WebClient {
    fn deref_mut(&mut self) -> &mut Client {
        &mut self.client
    }
}

impl Drop for WebClient {
    fn drop(&mut self) {
        self.client.disconnect();
        self.send_due();
        self.transport.close();
    }
}

impl fmt::Debug for WebClient {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WebClient")
            .field("transport", &self.transport())
            .field("client", &self.client)
            .finish()
    }
}
