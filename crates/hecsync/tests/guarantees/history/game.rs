//! What a history adds to the model: a list that its owner writes, and more kinds of call.

use hecsync::{
    ComponentSettings, ListChange, NetId, Prefab, Protocol, Replicate, RpcContext, SyncList, rpcs,
};

use super::prediction::{self, Stride};
use crate::model::*;

/// On each player. Only its owner writes it, and only by adding to it.
#[derive(Replicate, Debug, Clone, PartialEq)]
pub struct Draft(pub SyncList<u32>);

/// A letter that names an entity.
#[derive(Replicate, Debug, Clone, PartialEq)]
pub struct Pointer(pub u32, pub NetId);

#[derive(Replicate)]
pub struct Sparkler;

#[rpcs]
impl Sparkler {
    #[client_rpc(unreliable)]
    pub fn spark(_: &mut RpcContext<Game>, _noise: [u64; 8]) {}
}

#[rpcs]
impl Draft {
    #[server_rpc]
    pub fn submit(ctx: &mut RpcContext<Game>, len: u32) {
        let held = ctx.world.get::<&Draft>(ctx.entity).unwrap().0.len();
        assert!(held >= len as usize, "R11: a call overtook its write");
    }
}

fn note_draft(ctx: &mut RpcContext<Game>, old: &Draft, new: &Draft) -> bool {
    let mut changes = new.0.changes_since(&old.0).into_iter();
    assert!(
        changes.all(|change| matches!(change, ListChange::Add { .. })),
        "F51: an owner's edits came as a whole list"
    );
    ctx.game.drafts.insert(ctx.sender.unwrap(), new.0.len());
    true
}

pub fn protocol() -> Protocol {
    let player = Prefab::new("Player").server(|| {
        let (position, draft) = (Position { x: 0.0, y: 0.0 }, Draft(SyncList::new()));
        (position, Steering(1), Secret(0), Bell(0), draft, Stride(0))
    });
    let draft = ComponentSettings::<Draft>::new().owner_writes();
    let builder = prediction::register(without_player()).component_with(draft.validate(note_draft));
    (builder.component::<Sparkler>().message::<Pointer>())
        .rpcs::<Draft>()
        .rpcs::<Sparkler>()
        .player_prefab(player)
        .build()
        .unwrap()
}
