//! A real session between a server and a client, which a fuzzer's input steers and tampers with.
//!
//! Random bytes rarely get past a greeting. So both ends are real, the input chooses what the two
//! games do, and it edits the datagrams on their way to one end, behind any checksum or encryption.
//! Every edit therefore starts from a valid datagram, deep in a live session.

mod game;

use std::time::Duration;

use hecsync::ConnectionId;

use game::Game;

const MAX_STEPS: usize = 256;
const MAX_DATAGRAM: usize = 1168;

/// The end whose incoming datagrams are edited.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Victim {
    /// What the client sends is edited.
    Server,
    /// What the server sends is edited.
    Client,
}

/// The input. Past its end it reads as zeros.
struct Script<'a>(&'a [u8]);

impl<'a> Script<'a> {
    fn byte(&mut self) -> u8 {
        self.0.split_off_first().copied().unwrap_or(0)
    }

    fn bytes(&mut self) -> &'a [u8] {
        let len = usize::from(self.byte()).min(self.0.len());
        self.0.split_off(..len).unwrap_or_default()
    }

    /// A position in `0..=len`, which favours the headers at the start.
    fn position(&mut self, len: usize) -> usize {
        match usize::from(self.byte()) {
            near @ ..128 => near % (len + 1),
            far => (far << 8 | usize::from(self.byte())) % (len + 1),
        }
    }
}

struct Session {
    game: Game,
    victim: Victim,
    now: Duration,
    /// Towards the victim, and towards the other end.
    flying: [Vec<Vec<u8>>; 2],
    /// The last datagram that the victim was given.
    replay: Vec<u8>,
}

impl Session {
    /// Delivers what is flying, runs a frame of both games, and collects what they send.
    fn frame(&mut self, elapsed: Duration) {
        self.now += elapsed;
        let (now, game) = (self.now, &mut self.game);
        if let Some(last) = self.flying[0].last() {
            self.replay.clone_from(last);
        }
        let [first, second] = &mut self.flying;
        let (up, down) = if self.victim == Victim::Server {
            (first, second)
        } else {
            (second, first)
        };
        up.drain(..)
            .for_each(|bytes| game.server.handle_datagram(now, game.connection, &bytes));
        down.drain(..)
            .for_each(|bytes| game.client.handle_datagram(now, &bytes));
        game.frame(now);
        let (mut to_witness, connection) = (Vec::new(), game.connection);
        game.server.transmit(now, |to: ConnectionId, datagram| {
            assert!((1..=MAX_DATAGRAM).contains(&datagram.bytes.len()));
            (if to == connection {
                &mut *down
            } else {
                &mut to_witness
            })
            .push(datagram.bytes.to_vec());
        });
        game.client.transmit(now, |datagram| {
            assert!((1..=MAX_DATAGRAM).contains(&datagram.bytes.len()));
            up.push(datagram.bytes.to_vec());
        });
        game.run_witness(now, &to_witness);
    }

    fn tamper(&mut self, how: u8, script: &mut Script<'_>) {
        let flying = &mut self.flying[0];
        if flying.is_empty() || how == 0 {
            return flying.push(self.replay.clone());
        }
        let index = usize::from(script.byte()) % flying.len();
        let datagram = &mut flying[index];
        let at = script.position(datagram.len());
        match how {
            1 => drop(flying.remove(index)),
            2 => drop(datagram.splice(at.., script.bytes().iter().copied())),
            3 => drop(datagram.splice(at..at, script.bytes().iter().copied())),
            4 => datagram[at..]
                .iter_mut()
                .zip(script.bytes())
                .for_each(|(old, new)| *old = *new),
            _ => datagram[at..]
                .iter_mut()
                .take(1)
                .for_each(|old| *old ^= script.byte()),
        }
    }
}

/// Plays one input. It panics only if the engine does, or if a bystander is disconnected.
pub fn play(victim: Victim, script: &[u8]) {
    const FRAME: Duration = Duration::from_millis(33);
    let mut script = Script(script);
    let (mode, head_start) = (script.byte(), script.byte() % 8);
    let game = Game::new(mode, victim == Victim::Server);
    let mut session = Session {
        game,
        victim,
        now: Duration::ZERO,
        flying: Default::default(),
        replay: Vec::new(),
    };
    (0..=head_start).for_each(|_| session.frame(FRAME));
    for _ in 0..MAX_STEPS {
        if script.0.is_empty() {
            break;
        }
        match script.byte() % 32 {
            0..4 => session.frame(FRAME),
            4 => session.frame(FRAME * 20),
            5 => session.flying[1].clear(),
            step @ 6..14 => session.tamper(step - 6, &mut script),
            step => session.game.act(step - 14, script.byte()),
        }
    }
    (0..3).for_each(|_| session.frame(FRAME));
}
