//! A small game whose handlers and hooks write down that they ran.

use hecsync::{
    ComponentSettings, ConnectionId, NetId, Prefab, Protocol, ProtocolBuilder, Replicate,
    Replicated, RpcContext, SyncList, SyncMap, SyncSet, rpcs,
};

#[derive(Replicate, Debug, Clone, Copy, PartialEq)]
pub struct Gun;

/// Its changes are logged by a hook.
#[derive(Replicate, Debug, Clone, Copy, PartialEq)]
pub struct Health(pub i32);

#[derive(Replicate, Debug, Clone, Copy, PartialEq)]
pub struct Position(pub f32, pub f32);

#[derive(Replicate, Debug, Clone, Copy, PartialEq)]
pub struct Heading(pub f32);

/// Only the owner reads it.
#[derive(Replicate, Debug, Clone, PartialEq)]
pub struct Secret(pub String);

/// The owner writes it, up to 100. Has a hook.
#[derive(Replicate, Debug, Clone, Copy, PartialEq)]
pub struct Aim(#[replicate(step = 0.5)] pub f32);

/// The owner writes it, with no validator.
#[derive(Replicate, Debug, Clone, Copy, PartialEq)]
pub struct Badge {
    pub level: u32,
    pub letter: char,
}

/// Its edits are logged by a hook.
#[derive(Replicate, Debug, Clone, Default, PartialEq)]
pub struct Bag {
    pub list: SyncList<u32>,
    pub map: SyncMap<u32, u32>,
    pub set: SyncSet<u32>,
}

/// Not registered.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Sprite(pub &'static str);

#[derive(Replicate, Debug, Clone, Copy, PartialEq)]
pub struct Chat(pub i32);

#[derive(Replicate, Debug, Clone, Copy, PartialEq)]
pub struct Ping;

/// One run of a handler or hook, and what its entity held then.
#[derive(Debug, Clone, PartialEq)]
pub struct Run {
    pub text: String,
    pub sender: Option<ConnectionId>,
    pub on_server: bool,
    pub health: Option<i32>,
    pub aim: Option<f32>,
}

pub type Log = Vec<Run>;
type Context<'a> = RpcContext<'a, Log>;

fn note(ctx: &mut Context, text: impl Into<String>) {
    ctx.game.push(Run {
        text: text.into(),
        sender: ctx.sender,
        on_server: ctx.net.server().is_ok(),
        health: ctx
            .world
            .get::<&Health>(ctx.entity)
            .ok()
            .map(|health| health.0),
        aim: ctx.world.get::<&Aim>(ctx.entity).ok().map(|aim| aim.0),
    });
}

#[rpcs]
impl Gun {
    #[server_rpc]
    pub fn fire(ctx: &mut RpcContext<Log>, n: i32) {
        note(ctx, format!("fire {n}"));
    }

    #[server_rpc]
    pub fn reload(ctx: &mut RpcContext<Log>) {
        note(ctx, "reload");
    }

    #[server_rpc(any_caller)]
    pub fn knock(ctx: &mut RpcContext<Log>) {
        note(ctx, "knock");
    }

    #[server_rpc(unreliable)]
    pub fn mutter(ctx: &mut RpcContext<Log>, text: String) {
        note(ctx, format!("mutter {}", text.len()));
    }

    /// Does all that a handler may: reads other guns, calls, spawns, and despawns its own entity.
    #[server_rpc]
    pub fn explode(ctx: &mut RpcContext<Log>) {
        let guns = ctx.world.query_mut::<&Gun>().into_iter().count();
        Gun::fired(&mut ctx.net, ctx.entity, guns as i32).unwrap();
        ctx.world.spawn((Replicated::new(), Heading(1.0)));
        ctx.net
            .server()
            .unwrap()
            .despawn(ctx.world, ctx.entity)
            .unwrap();
    }

    #[client_rpc]
    pub fn fired(ctx: &mut RpcContext<Log>, n: i32) {
        note(ctx, format!("fired {n}"));
    }

    #[client_rpc]
    pub fn reloaded(ctx: &mut RpcContext<Log>) {
        note(ctx, "reloaded");
    }

    #[client_rpc]
    pub fn say(ctx: &mut RpcContext<Log>, text: String) {
        note(ctx, format!("say {text}"));
    }

    #[client_rpc(unreliable)]
    pub fn spark(ctx: &mut RpcContext<Log>, n: i32) {
        note(ctx, format!("spark {n}"));
    }

    #[client_rpc(unreliable)]
    pub fn hum(ctx: &mut RpcContext<Log>, text: String) {
        note(ctx, format!("hum {}", text.len()));
    }

    #[client_rpc]
    pub fn hit(ctx: &mut RpcContext<Log>, victim: NetId) {
        let victim = ctx.net.client().unwrap().entity(victim);
        let health = victim.and_then(|victim| Some(ctx.world.get::<&Health>(victim).ok()?.0));
        note(ctx, format!("hit {health:?}"));
    }

    /// Tries to despawn its entity through the engine, on a client.
    #[client_rpc]
    pub fn usurp(ctx: &mut RpcContext<Log>) {
        let result = ctx
            .net
            .server()
            .and_then(|server| server.despawn(ctx.world, ctx.entity));
        note(ctx, format!("usurp {result:?}"));
    }

    #[rpc]
    pub fn wave(ctx: &mut RpcContext<Log>) {
        note(ctx, "wave");
    }

    #[rpc(server_only)]
    pub fn decree(ctx: &mut RpcContext<Log>) {
        note(ctx, "decree");
    }

    #[rpc(owner_only)]
    pub fn command(ctx: &mut RpcContext<Log>) {
        note(ctx, "command");
    }
}

fn note_bag(ctx: &mut Context, old: &Bag, new: &Bag) {
    for change in new.list.changes_since(&old.list) {
        note(ctx, format!("list {change:?}"));
    }
    for change in new.map.changes_since(&old.map) {
        note(ctx, format!("map {change:?}"));
    }
    for change in new.set.changes_since(&old.set) {
        note(ctx, format!("set {change:?}"));
    }
}

pub fn builder() -> ProtocolBuilder {
    let health = ComponentSettings::<Health>::new()
        .on_change(|ctx: &mut Context, old, new| note(ctx, format!("health {} {}", old.0, new.0)));
    let aim = ComponentSettings::<Aim>::new()
        .owner_writes()
        .validate(|_: &mut Context, _, new| new.0 <= 100.0)
        .on_change(|ctx: &mut Context, old, new| note(ctx, format!("aim {} {}", old.0, new.0)));
    Protocol::builder()
        .component::<Gun>()
        .component::<Position>()
        .component::<Heading>()
        .component_with(health)
        .component_with(aim)
        .component_with(ComponentSettings::<Secret>::new().owner_only())
        .component_with(ComponentSettings::<Badge>::new().owner_writes())
        .component_with(ComponentSettings::<Bag>::new().on_change(note_bag))
        .message::<Chat>()
        .message::<Ping>()
        .rpcs::<Gun>()
        .prefab(
            Prefab::new("Crate")
                .server(|| (Health(5),))
                .local(|| (Sprite("crate"),)),
        )
}

pub fn protocol() -> Protocol {
    builder().build().unwrap()
}

pub fn with_players() -> Protocol {
    let player = Prefab::new("Hero").server(|| (Gun, Position(-1.0, -1.0), Heading(-1.0)));
    builder().player_prefab(player).build().unwrap()
}
