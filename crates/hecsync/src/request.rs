//! Calls from a client that always end: in their answer, a refusal, a time-out or the end of the
//! connection. They need no entity, so leaving one's view loses nothing.
//!
//! ```
//! use hecsync::request::Request;
//! use hecsync::{Client, ClientEvent, Error, Protocol, Replicate, Server, ServerEvent};
//!
//! #[derive(Replicate)]
//! struct Buy(u32);
//!
//! #[derive(Replicate)]
//! struct Receipt(u32);
//!
//! impl Request for Buy {
//!     type Answer = Receipt;
//! }
//!
//! fn on_server(server: &mut Server, event: ServerEvent) -> Result<(), Error> {
//!     if let ServerEvent::Request(request) = event
//!         && let Ok((Buy(count), responder)) = request.take()
//!     {
//!         let answer = if count < 10 { Ok(Receipt(5 * count)) } else { Err("too many".into()) };
//!         server.answer(responder, answer)?;
//!     }
//!     Ok(())
//! }
//!
//! fn on_client(client: &mut Client, event: ClientEvent) -> Result<(), Error> {
//!     match event {
//!         ClientEvent::Joined => _ = client.request(&Buy(3))?,
//!         ClientEvent::Answer(answer) => match answer.get::<Buy>() {
//!             Some(Ok(Receipt(price))) => println!("paid {price}"),
//!             Some(Err(error)) => println!("{error}"),
//!             None => {}
//!         },
//!         _ => {}
//!     }
//!     Ok(())
//! }
//!
//! Protocol::builder().request::<Buy>().build()?;
//! # Ok::<(), hecsync::ProtocolError>(())
//! ```

use std::any::TypeId;
use std::collections::BTreeMap;
use std::fmt;
use std::marker::PhantomData;
use std::time::Duration;

use crate::error::Error;
use crate::ids::ConnectionId;
use crate::protocol::{Message, MessageKind, Registry};
use crate::schema::{DecodeError, Replicate};

/// The requests of one client that may await their answers.
const MAX_PENDING: usize = 4096;

/// A type that a client sends with [`Client::request`](crate::Client::request).
pub trait Request: Replicate {
    /// What the server answers with.
    type Answer: Replicate;
}

/// Tells one request of a client from its others.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RequestId(pub(crate) u64);

/// Why a request has no answer.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum RequestError {
    /// The server's game said no, with this text.
    #[error("refused: {0}")]
    Refused(String),
    /// No answer came [in time](crate::ClientSettings::request_timeout). The server may still have
    /// acted on it.
    #[error("the request timed out")]
    TimedOut,
    /// The connection ended first. The server may still have acted on it.
    #[error("the connection ended before the answer came")]
    Disconnected,
}

/// A request of one of the protocol's types, as the server gets it.
#[derive(Debug)]
pub struct IncomingRequest {
    pub(crate) from: ConnectionId,
    pub(crate) number: u64,
    pub(crate) request: Message,
}

impl IncomingRequest {
    /// Who asks.
    pub fn connection(&self) -> ConnectionId {
        self.from
    }

    /// Takes the request out if it is an `R`, with the means to answer it, or gives it back.
    pub fn take<R: Request>(self) -> Result<(R, Responder<R>), Self> {
        let Self {
            from,
            number,
            request,
        } = self;
        match request.take() {
            Ok(request) => Ok((
                request,
                Responder {
                    to: from,
                    number,
                    request: PhantomData,
                },
            )),
            Err(request) => Err(Self {
                from,
                number,
                request,
            }),
        }
    }
}

/// What [`Server::answer`](crate::Server::answer) takes, now or many ticks later. If it is dropped,
/// the request times out.
#[must_use]
pub struct Responder<R> {
    to: ConnectionId,
    pub(crate) number: u64,
    request: PhantomData<fn() -> R>,
}

impl<R> Responder<R> {
    /// Who asked.
    pub fn connection(&self) -> ConnectionId {
        self.to
    }
}

impl<R> fmt::Debug for Responder<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Responder")
            .field(&self.to)
            .field(&self.number)
            .finish()
    }
}

/// How a request ended.
#[derive(Debug)]
pub struct Answer {
    id: RequestId,
    request: TypeId,
    pub(crate) result: Result<Message, RequestError>,
}

impl Answer {
    /// What [`Client::request`](crate::Client::request) returned.
    pub fn id(&self) -> RequestId {
        self.id
    }

    /// The outcome, if the request was an `R`.
    pub fn get<R: Request>(&self) -> Option<Result<&R::Answer, &RequestError>> {
        let result = (self.request == TypeId::of::<R>()).then_some(self.result.as_ref())?;
        result.map(Message::get).transpose()
    }
}

#[derive(Debug)]
struct Pending {
    request: TypeId,
    /// The message that its answer is.
    index: u32,
    /// Nothing until the next `receive` gives the time.
    sent: Option<Duration>,
}

/// A client's requests that have not ended.
#[derive(Debug, Default)]
pub(crate) struct Requests {
    pending: BTreeMap<u64, Pending>,
    last: u64,
}

impl Requests {
    /// Takes the type of a request and the message that its answer is. Returns its id and its number.
    pub fn add(&mut self, (request, index): (TypeId, u32)) -> Result<(RequestId, u64), Error> {
        if self.pending.len() >= MAX_PENDING {
            return Err(Error::QueueFull);
        }
        self.last += 1;
        self.pending.insert(
            self.last,
            Pending {
                request,
                index,
                sent: None,
            },
        );
        Ok((RequestId(self.last), self.last))
    }

    /// Takes the server's answer. It gives nothing for a request that has timed out.
    pub fn answer(
        &mut self,
        registry: &Registry,
        number: u64,
        answer: Result<&[u8], String>,
    ) -> Result<Option<Answer>, DecodeError> {
        let Some(&Pending { request, index, .. }) = self.pending.get(&number) else {
            return Ok(None);
        };
        let result = match answer {
            Ok(bytes) => Ok(registry.unpack_message(MessageKind::Answer, index, bytes)?),
            Err(why) => Err(RequestError::Refused(why)),
        };
        self.pending.remove(&number);
        Ok(Some(Answer {
            id: RequestId(number),
            request,
            result,
        }))
    }

    /// Ends those that have waited for `timeout`, or with `None` all, as the connection has ended.
    pub fn expire(
        &mut self,
        now: Duration,
        timeout: Option<Duration>,
    ) -> impl Iterator<Item = Answer> {
        let is_over = move |_: &u64, pending: &mut Pending| {
            let waited = now.saturating_sub(*pending.sent.get_or_insert(now));
            timeout.is_none_or(|timeout| waited >= timeout)
        };
        self.pending
            .extract_if(.., is_over)
            .map(move |(number, Pending { request, .. })| Answer {
                id: RequestId(number),
                request,
                result: Err(timeout.map_or(RequestError::Disconnected, |_| RequestError::TimedOut)),
            })
    }
}
