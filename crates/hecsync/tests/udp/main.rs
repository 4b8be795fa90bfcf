//! The UDP transport: its session layer on virtual time, then whole ends on loopback.

mod golden;
mod handshake;
mod keys;
mod migration;
mod ordered;
mod sealing;
mod virtual_net;
