//! The UDP transport: its session layer on virtual time, then whole ends on loopback.

mod connecting;
mod endings;
mod golden;
mod handshake;
mod keys;
mod loopback;
mod manual_client;
mod migration;
mod misbehaviour;
mod ordered;
mod reliable;
mod scale;
mod sealing;
mod stack;
mod staying;
mod virtual_net;
