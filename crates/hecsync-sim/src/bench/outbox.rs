//! The datagrams of one tick, in one buffer.

use std::ops::Range;

use hecsync::ConnectionId;

#[derive(Default)]
pub(super) struct Outbox {
    bytes: Vec<u8>,
    datagrams: Vec<(ConnectionId, Range<usize>)>,
}

impl Outbox {
    pub fn clear(&mut self) {
        self.bytes.clear();
        self.datagrams.clear();
    }

    pub fn byte_count(&self) -> usize {
        self.bytes.len()
    }

    pub fn datagram_count(&self) -> usize {
        self.datagrams.len()
    }

    pub fn has_room(&self, datagram: &[u8]) -> bool {
        self.bytes.len() + datagram.len() <= self.bytes.capacity()
            && self.datagrams.len() < self.datagrams.capacity()
    }

    pub fn make_room(&mut self, datagram: &[u8]) {
        let len = self.bytes.len();
        // Writing to the new room keeps its page faults out of the server's time.
        self.bytes.resize(2 * (len + datagram.len()), 0);
        self.bytes.truncate(len);
        self.datagrams.reserve(1);
    }

    pub fn push(&mut self, connection: ConnectionId, datagram: &[u8]) {
        let start = self.bytes.len();
        self.bytes.extend_from_slice(datagram);
        self.datagrams.push((connection, start..self.bytes.len()));
    }

    /// Must come between the last [`push`](Self::push) and [`to`](Self::to).
    pub fn sort(&mut self) {
        self.datagrams.sort_by_key(|&(connection, _)| connection);
    }

    pub fn to(&self, connection: ConnectionId) -> impl Iterator<Item = &[u8]> {
        let first = self.datagrams.partition_point(|(to, _)| *to < connection);
        let own = self.datagrams[first..]
            .iter()
            .take_while(move |(to, _)| *to == connection);
        own.map(|(_, range)| &self.bytes[range.clone()])
    }
}
