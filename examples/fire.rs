//! RPCs between a server and two clients over UDP.
//!
//! The gun's owner fires it, the server tells both clients, and the other client's attempt is
//! refused. The signatures are those that Netcode for GameObjects hashes, so the ids are its ids.

use std::error::Error;
use std::time::Duration;

use hecsync::hecs::{Entity, World};
use hecsync::{Protocol, Replicate, Replicated, RpcContext, UdpClient, UdpServer, rpcs};

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

const TICK: Duration = Duration::from_millis(33);
const PATIENCE: Duration = Duration::from_secs(30);
const ROUNDS: i32 = 30;

#[derive(Replicate)]
struct Gun {
    rounds: i32,
}

/// Each peer's own state, which its handlers are given.
struct Game {
    name: &'static str,
    /// The rounds that were left each time that a handler ran.
    shots: Vec<i32>,
}

#[rpcs]
impl Gun {
    #[server_rpc(
        signature = "Assembly-CSharp.dll / System.Void NetObject::OnFireServerRpc(System.Int32)"
    )]
    fn on_fire(ctx: &mut RpcContext<Game>, num: i32) {
        let (Ok(gun), Some(sender)) = (ctx.world.query_one_mut::<&mut Gun>(ctx.entity), ctx.sender)
        else {
            return;
        };
        println!("server: OnFireServerRpc({num}) from connection {sender}");
        // The argument comes from a client, so it is not trusted.
        gun.rounds -= num.clamp(0, gun.rounds);
        ctx.game.shots.push(gun.rounds);
        if let Err(error) = Gun::on_fired(&mut ctx.net, ctx.entity) {
            eprintln!("server: {error}");
        }
    }

    #[client_rpc(signature = "Assembly-CSharp.dll / System.Void NetObject::OnFireClientRpc()")]
    fn on_fired(ctx: &mut RpcContext<Game>) {
        // A reliable RPC runs after the writes of its tick, so the count is already the new one.
        if let Ok(&Gun { rounds }) = ctx.world.query_one_mut::<&Gun>(ctx.entity) {
            println!("{}: OnFireClientRpc(), {rounds} rounds left", ctx.game.name);
            ctx.game.shots.push(rounds);
        }
    }
}

/// A server or a client, with what would be the rest of its process.
struct Peer<Net> {
    net: Net,
    world: World,
    game: Game,
}

impl<Net> Peer<Net> {
    fn new(name: &'static str, net: Net) -> Self {
        let (world, shots) = (World::new(), Vec::new());
        let game = Game { name, shots };
        Self { net, world, game }
    }
}

impl Peer<UdpClient> {
    fn gun(&self) -> Option<Entity> {
        self.net.entities().next().map(|(_, entity)| entity)
    }
}

struct Match {
    server: Peer<UdpServer>,
    owner: Peer<UdpClient>,
    other: Peer<UdpClient>,
}

impl Match {
    /// Runs all three game loops until `find` finds something.
    fn run_until<T>(&mut self, what: &str, find: impl Fn(&Self) -> Option<T>) -> Result<T> {
        while self.server.net.now() < PATIENCE {
            let Peer { net, world, game } = &mut self.server;
            net.receive_with(world, game)?;
            net.tick(world);
            std::thread::sleep(TICK);
            for Peer { net, world, game } in [&mut self.owner, &mut self.other] {
                net.receive_with(world, game);
            }
            if let Some(found) = find(self) {
                return Ok(found);
            }
        }
        Err(format!("timed out waiting for {what}").into())
    }
}

fn main() -> Result {
    let protocol = Protocol::builder()
        .component::<Gun>()
        .rpcs::<Gun>()
        .build()?;
    println!("{:>10}  name", "id");
    for rpc in protocol.rpcs() {
        println!("{:>10}  {}", rpc.id(), rpc.name());
    }

    let server = UdpServer::bind("127.0.0.1:0", protocol.clone())?;
    let mut all = Match {
        owner: Peer::new(
            "owner",
            UdpClient::connect(server.local_addr(), protocol.clone())?,
        ),
        other: Peer::new("other", UdpClient::connect(server.local_addr(), protocol)?),
        server: Peer::new("server", server),
    };
    let owner = all.run_until("a connection", |all| all.owner.net.connection())?;
    let Peer { net, world, .. } = &mut all.server;
    let gun = world.spawn((Replicated::new(), Gun { rounds: ROUNDS }));
    net.set_owner(world, gun, Some(owner))?;

    let (own_gun, foreign_gun) =
        all.run_until("the gun", |all| all.owner.gun().zip(all.other.gun()))?;
    match Gun::on_fire(&mut all.other.net, foreign_gun, 7) {
        Err(error @ hecsync::Error::NotOwner(_)) => println!("other: refused: {error}"),
        result => return Err(format!("a stranger's call gave {result:?}").into()),
    }
    Gun::on_fire(&mut all.owner.net, own_gun, 7)?;
    all.run_until("the server's answer", |all| {
        all.owner
            .game
            .shots
            .first()
            .and(all.other.game.shots.first())
            .copied()
    })?;

    for Game { name, shots } in [all.server.game, all.owner.game, all.other.game] {
        if shots != [ROUNDS - 7] {
            return Err(format!("{name} saw the shots {shots:?}").into());
        }
    }
    Ok(())
}
