//! Puts peers of another transport on a [`UdpServer`](crate::UdpServer), beside its own.
//!
//! They get the same approval, limits and guarantees. The transport carries datagrams, which it may
//! lose, repeat or reorder, and runs on any thread. For each new peer it calls
//! [`Acceptor::accept`] with a [`Sink`] for what the server sends, and gives what arrives to the
//! [`Peer`] that it gets back. The other end drives a [`Client`](crate::Client).
//!
//! ```
//! use std::sync::mpsc::{SyncSender, sync_channel};
//! use hecsync::transport::Sink;
//! use hecsync::{Client, Datagram, Protocol, Replicated, TransportTraits, UdpServer, hecs::World};
//!
//! struct Channel(SyncSender<Vec<u8>>);
//!
//! impl Sink for Channel {
//!     fn send(&mut self, datagram: Datagram<'_>) {
//!         // A full queue loses the datagram, as a network would.
//!         let _ = self.0.try_send(datagram.bytes.to_vec());
//!     }
//! }
//!
//! let protocol = Protocol::builder().build()?;
//! let mut server = UdpServer::bind("127.0.0.1:0", protocol.clone())?;
//! let (sender, receiver) = sync_channel(1024);
//! let peer = server.acceptor().accept(None, TransportTraits::default(), Channel(sender))?;
//!
//! let mut client = Client::new(protocol, Default::default());
//! let (mut world, mut copy) = (World::new(), World::new());
//! world.spawn((Replicated::new(),));
//! while copy.is_empty() {
//!     client.transmit(server.now(), |datagram| peer.deliver(datagram.bytes));
//!     server.receive(&mut world)?;
//!     server.tick(&mut world);
//!     receiver.try_iter().for_each(|bytes| client.handle_datagram(server.now(), &bytes));
//!     client.receive(server.now(), &mut copy);
//! #   assert!(server.now().as_secs() < 30);
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

pub use crate::udp::external::{Acceptor, Peer, Sink};
