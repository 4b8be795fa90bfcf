//! What a relay reports.

use std::fmt;

use hecsync::{ConnectionId, DisconnectReason};

/// Something that happened on a [`Relay`](crate::Relay). It is for logs: none needs an answer.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum RelayEvent {
    /// The broker has become unreachable.
    BrokerLost,
    /// It is reachable again.
    BrokerBack,
    /// A node is part of the world.
    NodeJoined(u16),
    /// A node is no longer, and why.
    NodeLeft(u16, String),
    /// A node does not fit the world, and why.
    NodeRefused(u16, String),
    /// Frames of a node were lost. Its entities stand still until a key frame comes.
    FramesLost(u16),
    /// Every node has accepted a client.
    Connected(ConnectionId),
    /// A client's connection has ended, or was refused by a node.
    Disconnected(ConnectionId, DisconnectReason),
}

impl fmt::Display for RelayEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::BrokerLost => f.write_str("the broker is unreachable; reconnecting"),
            Self::BrokerBack => f.write_str("the broker is back"),
            Self::NodeJoined(node) => write!(f, "node {node} joined"),
            Self::NodeLeft(node, why) => write!(f, "node {node} {why}"),
            Self::NodeRefused(node, why) => write!(f, "node {node} was refused: {why}"),
            Self::FramesLost(node) => write!(f, "frames of node {node} were lost; resynchronising"),
            Self::Connected(client) => write!(f, "client {client} connected"),
            Self::Disconnected(client, why) => write!(f, "client {client} is gone: {why}"),
        }
    }
}
