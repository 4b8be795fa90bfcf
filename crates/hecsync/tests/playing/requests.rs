//! A request always ends, once.

use std::mem::take;

use hecsync::request::{Request, RequestError, RequestId};
use hecsync::*;
use hecsync_sim::{Conditions, Simulation};

use super::game::{Secret, X, get, links, ms, player, set, until};

#[derive(Replicate)]
struct Buy(u32);

#[derive(Replicate, Debug, Clone, PartialEq)]
struct Receipt(u32);

impl Request for Buy {
    type Answer = Receipt;
}

#[derive(Replicate)]
struct Unknown;

impl Request for Unknown {
    type Answer = Receipt;
}

fn start(settings: ClientSettings, (link, seed): (Conditions, u64)) -> Simulation {
    let protocol = Protocol::builder()
        .component::<X>()
        .component::<Secret>()
        .request::<Buy>()
        .message::<Buy>();
    let protocol = protocol.player_prefab(Prefab::new("Player").server(|| (X(0.0), Secret(0))));
    let interest = Interest::new().distance_2d(25.0, |x: &X| [x.0, 0.0]);
    let mut sim = Simulation::new(
        protocol.build().unwrap(),
        ServerSettings::default().interest(interest),
        seed,
    );
    sim.connect(settings, link);
    until(&mut sim, |sim| sim.peers[0].client.player().is_some());
    sim
}

/// Answers an even number with itself, and notes it on the player. Odd ones are refused.
fn serve(sim: &mut Simulation) {
    for event in take(&mut sim.events) {
        if let ServerEvent::Request(request) = event {
            let (Buy(number), responder) = request.take::<Unknown>().err().unwrap().take().unwrap();
            let buyer = player(sim, 0);
            set(&mut sim.world, buyer, Secret(number));
            let answer = if number % 2 == 0 {
                Ok(Receipt(number))
            } else {
                Err(format!("no {number}"))
            };
            sim.server.answer(responder, answer).unwrap();
        }
    }
}

fn answers(events: &mut Vec<ClientEvent>) -> Vec<(RequestId, Result<Receipt, RequestError>)> {
    let outcome = |event| match event {
        ClientEvent::Answer(answer) if answer.get::<Unknown>().is_none() => Some((
            answer.id(),
            answer.get::<Buy>()?.cloned().map_err(Clone::clone),
        )),
        _ => None,
    };
    events.drain(..).filter_map(outcome).collect()
}

#[test]
fn f81_a_buyer_that_leaves_the_shops_range_gets_each_answer_after_its_own_state() {
    for (link, delivery) in links()
        .into_iter()
        .flat_map(|link| [(link, Delivery::Latest), (link, Delivery::EveryTick)])
    {
        let mut sim = start(ClientSettings::default().delivery(delivery), link);
        sim.world.spawn((Replicated::new(), X(24.0)));
        let (buyer, mut expected, mut got) = (player(&sim, 0), Vec::new(), Vec::new());
        for tick in 0..200 {
            if tick < 60 {
                let id = sim.peers[0].client.request(&Buy(tick)).unwrap();
                expected.push((
                    id,
                    if tick % 2 == 0 {
                        Ok(Receipt(tick))
                    } else {
                        Err(RequestError::Refused(format!("no {tick}")))
                    },
                ));
            }
            set(&mut sim.world, buyer, X(-f64::from(tick % 3)));
            serve(&mut sim);
            sim.step();
            let peer = &mut sim.peers[0];
            got.extend(answers(&mut peer.events));
            assert!(
                get::<Secret>(&peer.world, peer.client.player().unwrap()).0 + 1 >= got.len() as u32
            );
        }
        assert_eq!(got, expected);
    }
}

#[test]
fn f81_a_request_ends_once_in_a_time_out_or_with_its_connection() {
    for link in links() {
        let mut sim = start(ClientSettings::default().request_timeout(ms(2000)), link);
        let id = sim.peers[0].client.request(&Buy(2)).unwrap();
        sim.run(58);
        assert_eq!(answers(&mut sim.peers[0].events), []);
        sim.run(4);
        serve(&mut sim);
        sim.run(60);
        assert_eq!(
            answers(&mut sim.peers[0].events),
            [(id, Err(RequestError::TimedOut))]
        );

        let id = sim.peers[0].client.request(&Buy(4)).unwrap();
        sim.server.kick(sim.peers[0].connection, "closed").unwrap();
        until(&mut sim, |sim| sim.peers[0].client.is_disconnected());
        assert!(matches!(
            sim.peers[0].events.last(),
            Some(ClientEvent::Disconnected(_))
        ));
        assert_eq!(
            answers(&mut sim.peers[0].events),
            [(id, Err(RequestError::Disconnected))]
        );
        assert_eq!(
            sim.peers[0].client.request(&Buy(6)),
            Err(Error::NotListening)
        );
    }
}

#[test]
fn a_request_that_cannot_be_sent_is_an_error() {
    let client = &mut start(ClientSettings::default(), links()[0])
        .peers
        .remove(0)
        .client;
    assert_eq!(
        client.request(&Unknown),
        Err(Error::NotRegistered("Unknown"))
    );
    assert_eq!(
        (0..5000)
            .take_while(|_| client.request(&Buy(0)).is_ok())
            .count(),
        4096
    );
}
