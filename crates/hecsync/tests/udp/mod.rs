//! The UDP transport: its session layer on virtual time, then whole ends on loopback.

mod address_cap;
mod connecting;
mod endings;
mod full_wire;
mod golden;
mod handshake;
mod keys;
mod last_messages;
mod loopback;
mod manual_client;
mod migration;
mod misbehaviour;
mod ordered;
mod own_transport;
mod padding;
mod proxy;
mod reliable;
mod restart;
mod scale;
mod sealing;
mod socket_errors;
mod source_address;
mod stack;
mod staying;
mod virtual_net;
