//! What two nodes tell each other, reliably and in order. Each message comes with its sender's tick.

use super::parcel::Parcel;
use crate::bits::{BitReader, BitWriter};
use crate::cluster::location::{Epoch, Move};
use crate::cluster::messages::Many;
use crate::ids::ConnectionId;
use crate::schema::NetId;
use crate::wire::{Bytes, WireFormat, wire_enum};

#[derive(Debug)]
pub(super) enum ToPeer {
    /// The sender takes nothing more. It has reported each parcel that it did take.
    Stopped,
    /// The first message, with whether the sender knew an earlier process of the receiver's number.
    Hello(bool),
    /// An arrival is also the answer to its parcel.
    Moves(Many<Move>),
    Parcel(Parcel),
    /// An RPC's id and arguments.
    Call(NetId, Epoch, Bytes),
    /// How many calls the sender has been through.
    Handled(u64),
    /// Ends the sender's tick, with the changes of the receiver's ghosts, and whether the sender
    /// has had a tick of the receiver's, and so waits for those.
    Tick(Bytes, bool),
    /// The entities that the sender has from a checkpoint.
    Claim(Many<(NetId, Epoch)>),
    /// Those of them that the sender knows at a later epoch.
    Known(Many<NetId>),
    /// A connection that an unanswered parcel names has ended.
    Ended(ConnectionId),
    /// The answer to `Stopped`: the sender has taken every parcel before that.
    Taken,
}
wire_enum!(ToPeer {
    Stopped, 1 => Hello(replaces), 2 => Moves(moves), 3 => Parcel(parcel), 4 => Call(id, epoch, call),
    5 => Handled(count), 6 => Tick(ghosts, follows), 7 => Claim(entities), 8 => Known(ids),
    9 => Ended(connection), 10 => Taken,
});
