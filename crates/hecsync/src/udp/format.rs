//! The layout of the transport's datagrams, as `docs/protocol-transport.md` gives it.

/// No datagram is longer, in either direction.
pub const MAX_DATAGRAM: usize = 1200;
/// The most that one datagram carries for the layer above.
pub const MAX_PAYLOAD: usize = 1168;

pub(super) const VERSION: u8 = 2;
pub(super) const TAG: usize = 16;
/// Two bits of [`Kind`], then the low bits of the nonce.
pub(super) const SERVER_HEADER: usize = 3;
/// The server's header, then the [`SessionId`].
pub(super) const CLIENT_HEADER: usize = 6;
pub(super) const NONCE_BITS: u32 = 22;
/// laminar's header for a plain unreliable packet.
pub(super) const LAMINAR_PLAIN: [u8; 5] = [0x54, 0x09, 0, 0, 0];
/// Set in that header's last byte, it says that the other bits count bytes of padding.
const PADDED: u8 = 0x80;
pub(super) const MAX_PADDING: usize = PADDED as usize - 1;

const MAGIC: [u8; 4] = *b"\0hsy";
const PREFIX: usize = 6;
/// Padded to outweigh every answer, so that the server amplifies nothing.
const HELLO_LEN: usize = 144;
/// Padded to outweigh a reset.
const PROBE_LEN: usize = 32;
pub(super) const PARAMS_LEN: usize = 4 + size_of::<Ticket>() + size_of::<ResetToken>();
/// The second Noise message: an ephemeral key, the sealed static key, and the sealed params.
pub(super) const WELCOME_BODY: usize = 32 + (32 + TAG) + (PARAMS_LEN + TAG);
const _: () = assert!(PREFIX + WELCOME_BODY <= HELLO_LEN);
const _: () = assert!(PREFIX + size_of::<ResetToken>() < PROBE_LEN);

const HELLO: u8 = 0;
const RETRY: u8 = 1;
const WELCOME: u8 = 2;
const FULL: u8 = 3;
const ADDRESS_FULL: u8 = 4;
const PROBE: u8 = 5;
const RESET: u8 = 6;
const OTHER_VERSION: u8 = 0xff;

/// Finds a client's keys whatever its address. It is no secret and proves nothing.
pub(super) type SessionId = [u8; 3];
pub(super) type Ephemeral = [u8; 32];
pub(super) type Cookie = [u8; 16];
/// The start of a hello's body. An answer repeats it, which a blind forger cannot.
pub(super) type Echo = [u8; 16];
/// Seven bytes keep a challenge no longer than the keep-alive that may prompt it.
pub(super) type PathToken = [u8; 7];
/// Names a session, and the run of the server that opened it.
pub(super) type Ticket = [u8; 16];
/// Proves that the server of a [`Ticket`] has restarted.
pub(super) type ResetToken = [u8; 16];

/// What a sealed datagram holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A laminar unreliable packet.
    Plain = 1,
    /// A laminar reliable packet without its constant bytes.
    Ordered = 2,
    /// A message for the session layer itself.
    Control = 3,
}

impl Kind {
    /// `None` for a handshake datagram.
    pub(super) fn of(datagram: &[u8]) -> Option<Self> {
        match datagram.first()? >> 6 {
            1 => Some(Self::Plain),
            2 => Some(Self::Ordered),
            3 => Some(Self::Control),
            _ => None,
        }
    }
}

/// The header of a plain packet that ends in `padding` bytes, up to [`MAX_PADDING`].
pub(super) fn plain_header(padding: usize) -> [u8; 5] {
    let [a, b, c, d, _] = LAMINAR_PLAIN;
    match padding {
        0 => LAMINAR_PLAIN,
        _ => [a, b, c, d, PADDED | padding as u8],
    }
}

/// Gives a plain packet laminar's own header, and returns its length without the padding.
/// `None` if it is malformed.
pub(super) fn unpad(packet: &mut [u8]) -> Option<usize> {
    let (header, body) = packet.split_first_chunk_mut::<{ LAMINAR_PLAIN.len() }>()?;
    let [.., last] = *header;
    let padding = usize::from(last & !PADDED);
    let is_valid = *header == plain_header(padding) && body.len() <= MAX_PAYLOAD;
    *header = LAMINAR_PLAIN;
    is_valid.then_some(header.len() + body.len().checked_sub(padding)?)
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Handshake {
    Hello {
        ephemeral: Ephemeral,
        cookie: Cookie,
    },
    /// A hello in a version that we do not speak.
    AlienHello {
        echo: Echo,
    },
    Retry {
        echo: Echo,
        cookie: Cookie,
    },
    Welcome([u8; WELCOME_BODY]),
    Full {
        echo: Echo,
    },
    AddressFull {
        echo: Echo,
    },
    /// A client that hears nothing asks whether the server has restarted.
    Probe(Ticket),
    Reset(ResetToken),
    OtherVersion {
        version: u8,
        echo: Echo,
    },
}

impl Handshake {
    pub fn parse(datagram: &[u8]) -> Option<Self> {
        let (&[version, message], body) = datagram.strip_prefix(&MAGIC)?.split_first_chunk()?;
        let (&echo, after_echo) = body.split_first_chunk()?;
        Some(match (version, message) {
            (_, OTHER_VERSION) => Self::OtherVersion { version, echo },
            (VERSION, HELLO) if datagram.len() == HELLO_LEN => {
                let (&ephemeral, rest) = body.split_first_chunk()?;
                Self::Hello {
                    ephemeral,
                    cookie: *rest.first_chunk()?,
                }
            }
            (VERSION, RETRY) => Self::Retry {
                echo,
                cookie: after_echo.try_into().ok()?,
            },
            (VERSION, WELCOME) => Self::Welcome(body.try_into().ok()?),
            (VERSION, FULL) => Self::Full { echo },
            (VERSION, ADDRESS_FULL) => Self::AddressFull { echo },
            (VERSION, PROBE) if datagram.len() == PROBE_LEN => Self::Probe(*body.first_chunk()?),
            (VERSION, RESET) => Self::Reset(body.try_into().ok()?),
            (_, HELLO) if version != VERSION => Self::AlienHello { echo },
            _ => return None,
        })
    }
}

fn handshake(message: u8, first: &[u8], second: &[u8]) -> Vec<u8> {
    [&MAGIC[..], &[VERSION, message], first, second].concat()
}

pub(super) fn hello(ephemeral: &Ephemeral, cookie: &Cookie) -> Vec<u8> {
    let mut datagram = handshake(HELLO, ephemeral, cookie);
    datagram.resize(HELLO_LEN, 0);
    datagram
}

pub(super) fn retry(echo: &Echo, cookie: &Cookie) -> Vec<u8> {
    handshake(RETRY, echo, cookie)
}

pub(super) fn welcome(body: &[u8; WELCOME_BODY]) -> Vec<u8> {
    handshake(WELCOME, body, &[])
}

pub(super) fn full(echo: &Echo) -> Vec<u8> {
    handshake(FULL, echo, &[])
}

pub(super) fn address_full(echo: &Echo) -> Vec<u8> {
    handshake(ADDRESS_FULL, echo, &[])
}

pub(super) fn probe(ticket: &Ticket) -> Vec<u8> {
    let mut datagram = handshake(PROBE, ticket, &[]);
    datagram.resize(PROBE_LEN, 0);
    datagram
}

pub(super) fn reset(token: &ResetToken) -> Vec<u8> {
    handshake(RESET, token, &[])
}

pub(super) fn other_version(echo: &Echo) -> Vec<u8> {
    handshake(OTHER_VERSION, echo, &[])
}

pub(super) fn echo_of(ephemeral: &Ephemeral) -> Echo {
    std::array::from_fn(|i| ephemeral[i])
}

/// Binds the keys to the wire version.
pub(super) const PROLOGUE: [u8; 5] = [MAGIC[0], MAGIC[1], MAGIC[2], MAGIC[3], VERSION];

/// What the welcome tells the client under encryption.
pub(super) struct SessionParams {
    pub session: SessionId,
    pub ordered: bool,
    pub ticket: Ticket,
    pub reset_token: ResetToken,
}

impl SessionParams {
    pub fn to_bytes(&self) -> Vec<u8> {
        let flags = [u8::from(self.ordered)];
        [&self.session[..], &flags, &self.ticket, &self.reset_token].concat()
    }

    pub fn from_bytes([a, b, c, flags, rest @ ..]: [u8; PARAMS_LEN]) -> Self {
        Self {
            session: [a, b, c],
            ordered: flags & 1 != 0,
            ticket: std::array::from_fn(|i| rest[i]),
            reset_token: std::array::from_fn(|i| rest[size_of::<Ticket>() + i]),
        }
    }
}

/// Why the sender of a close has dropped its keys.
#[derive(Clone, Copy)]
pub(super) enum CloseReason {
    Done,
    TimedOut,
    Backlog,
    Full,
    AddressFull,
}

pub(super) enum Control {
    Close(CloseReason),
    Challenge(PathToken),
    Response(PathToken),
}

impl Control {
    pub fn parse(plain: &[u8]) -> Option<Self> {
        match plain {
            [0] => Some(Self::Close(CloseReason::Done)),
            [0, 1] => Some(Self::Close(CloseReason::TimedOut)),
            [0, 2] => Some(Self::Close(CloseReason::Backlog)),
            [0, 3] => Some(Self::Close(CloseReason::Full)),
            [0, 4] => Some(Self::Close(CloseReason::AddressFull)),
            [1, token @ ..] => token.try_into().ok().map(Self::Challenge),
            [2, token @ ..] => token.try_into().ok().map(Self::Response),
            _ => None,
        }
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        match self {
            Self::Close(CloseReason::Done) => vec![0],
            Self::Close(reason) => vec![0, *reason as u8],
            Self::Challenge(token) => [&[1], &token[..]].concat(),
            Self::Response(token) => [&[2], &token[..]].concat(),
        }
    }
}
