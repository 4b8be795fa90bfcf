//! A connection to a live server. Nothing here waits, or takes the lock, while it holds the GIL.

use std::{
    sync::{Mutex, PoisonError},
    time::Duration,
};

use hecsync::{
    ClientEvent, ClientSettings, Delivery, DisconnectReason, Protocol, UdpClient,
    hecs::World,
    udp::{PublicKey, UdpSettings},
};
use pyo3::{exceptions::PyValueError, prelude::*};

use crate::{
    Error, ServerError,
    columns::{self, Buffers},
};

/// How often a quiet connection is looked at, for repeated acks and for Ctrl-C.
const WAKE_INTERVAL: Duration = Duration::from_millis(10);

/// x, y, the radius and z, as in Python.
type View = (f64, f64, f64, f64);

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct Options {
    view: Option<View>,
    components: Option<Vec<String>>,
    every: u32,
    period: Option<Duration>,
    token: Option<Vec<u8>>,
    server_key: Option<String>,
}

impl Options {
    fn settings(self) -> PyResult<(ClientSettings, UdpSettings)> {
        let delivery = match (self.period, self.every) {
            (Some(period), _) => Delivery::Dashboard(period),
            (None, 1) => Delivery::EveryTick,
            (None, every) => Delivery::EveryNth(every),
        };
        let mut settings = ClientSettings::default().any_protocol().delivery(delivery);
        settings = settings.payload(self.token.unwrap_or_default());
        if let Some((x, y, radius, z)) = self.view {
            settings = settings.view([x, y, z], radius);
        }
        if let Some(names) = self.components {
            settings = settings.components(names);
        }
        let key = self
            .server_key
            .map(|key| key.parse::<PublicKey>())
            .transpose();
        let key = key.map_err(|error| PyValueError::new_err(format!("server_key: {error}")))?;
        Ok((
            settings,
            key.into_iter()
                .fold(UdpSettings::default(), UdpSettings::pin),
        ))
    }
}

struct Session {
    client: UdpClient,
    world: World,
    /// The last tick that counts, and whether Python has yet to be told of it.
    tick: Option<u64>,
    is_new: bool,
    ending: Option<DisconnectReason>,
}

impl Session {
    /// Applies what has come, up to the next whole tick, or else waits a moment.
    fn advance(&mut self) {
        let events = self.client.receive_tick(&mut self.world);
        if events.is_empty() && self.ending.is_none() {
            self.client.wait(WAKE_INTERVAL);
        }
        for event in events {
            match event {
                // A server that has not ticked yet is at 0, which may then come again with content.
                ClientEvent::Tick(0) if self.tick.is_none() && self.world.is_empty() => {}
                ClientEvent::Tick(tick) if Some(tick) > self.tick => {
                    (self.tick, self.is_new) = (Some(tick), true)
                }
                ClientEvent::Disconnected(reason) => self.ending = Some(reason),
                _ => {}
            }
        }
    }

    fn failure(&self, reason: &DisconnectReason) -> PyErr {
        ServerError::new_err(format!("{}: {reason}", self.client.server_addr()))
    }
}

#[pyclass(frozen, module = "hecsync._native")]
pub struct Connection(Mutex<Option<Session>>);

impl Connection {
    fn with<T: Send>(
        &self,
        py: Python<'_>,
        act: impl FnOnce(&mut Session) -> PyResult<T> + Send,
    ) -> PyResult<T> {
        py.detach(|| {
            let mut session = self.0.lock().unwrap_or_else(PoisonError::into_inner);
            act(session
                .as_mut()
                .ok_or_else(|| Error::new_err("the observer is closed"))?)
        })
    }
}

#[pymethods]
impl Connection {
    #[new]
    fn new(py: Python<'_>, address: &str, options: Options) -> PyResult<Self> {
        let (settings, udp) = options.settings()?;
        let protocol = Protocol::builder()
            .build()
            .map_err(|error| Error::new_err(error.to_string()))?;
        let client = py.detach(|| UdpClient::connect_with(address, protocol, settings, udp));
        Ok(Self(Mutex::new(Some(Session {
            client: client.map_err(|error| ServerError::new_err(format!("{address}: {error}")))?,
            world: World::new(),
            tick: None,
            is_new: false,
            ending: None,
        }))))
    }

    /// Waits a moment for approval, and gives the server's components once that has come.
    fn poll_approval(&self, py: Python<'_>) -> PyResult<Option<Vec<String>>> {
        self.with(py, |session| {
            session.advance();
            match (&session.ending, session.client.connection()) {
                (Some(reason), _) => Err(session.failure(reason)),
                (None, connection) => {
                    Ok(connection.map(|_| columns::names(session.client.protocol())))
                }
            }
        })
    }

    /// Waits a moment for a new tick. Also says whether the server has stopped.
    fn poll_tick(&self, py: Python<'_>) -> PyResult<(Option<u64>, bool)> {
        self.with(py, |session| {
            if !session.is_new {
                session.advance();
            }
            match (std::mem::take(&mut session.is_new), &session.ending) {
                (true, _) => Ok((session.tick, false)),
                (false, None) => Ok((None, false)),
                (false, Some(DisconnectReason::ServerStopped)) => Ok((None, true)),
                (false, Some(reason)) => Err(session.failure(reason)),
            }
        })
    }

    fn columns(&self, py: Python<'_>, component: &str) -> PyResult<Vec<Buffers>> {
        let table = self.with(py, |session| {
            let mut table = columns::empty_table(session.client.protocol(), component)?;
            let appended = session.tick.map(|tick| table.append(&session.client, tick));
            appended
                .transpose()
                .map_err(|error| ServerError::new_err(format!("`{component}`: {error}")))?;
            Ok(table)
        })?;
        columns::of_table(py, &table)
    }

    fn set_view(&self, py: Python<'_>, view: View) -> PyResult<()> {
        let (x, y, radius, z) = view;
        self.with(py, |session| {
            let asked = session.client.set_view([x, y, z], radius);
            session.client.flush(&session.world);
            asked.map_err(|error| ServerError::new_err(error.to_string()))
        })
    }

    fn granted_radius(&self, py: Python<'_>) -> PyResult<Option<f64>> {
        self.with(py, |session| {
            Ok(session.client.granted().map(|grant| grant.range))
        })
    }

    fn close(&self, py: Python<'_>) {
        py.detach(|| drop(self.0.lock().unwrap_or_else(PoisonError::into_inner).take()));
    }
}
