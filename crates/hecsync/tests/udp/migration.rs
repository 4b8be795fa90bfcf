//! A client keeps its session when its address changes, and nobody else can move it.

use super::virtual_net::{Link, Net, address, ms};

#[test]
fn a_session_follows_its_client_over_a_lossy_link() {
    for seed in 0..20 {
        let mut net = Net::connected(seed, false, Link::lossy(0.2));
        let new = address(9, 9);
        net.client.addr = new;
        assert!(
            net.run_until(ms(8_000), |net| !net.server.log.moved.is_empty()),
            "seed {seed}"
        );
        assert_eq!(net.server.log.moved, [(net.server.peer(), new)]);

        net.link.loss = 0.0;
        net.server.send(b"still here", false);
        net.run(ms(15_000));
        assert_eq!(net.client.payloads(), [b"still here"]);
        assert!(net.server.log.ended.is_empty() && net.client.log.ended.is_empty());
    }
}

#[test]
fn a_copy_sent_from_elsewhere_draws_one_small_challenge_and_moves_nothing() {
    let mut net = Net::connected(0, false, Link::default());
    net.run(ms(20));
    let elsewhere = address(9, 9);
    let keep_alive = net.client.poll(net.now + ms(200)).remove(0).1;
    let mut sent = net.server.answer(net.now, elsewhere, &keep_alive);
    let (to, challenge) = sent.remove(0);
    assert!(to == elsewhere && sent.is_empty() && challenge.len() <= keep_alive.len());

    // The client's own answer comes from its own address, so it proves nothing of the other.
    let response = net
        .client
        .answer(net.now + ms(200), net.server.addr, &challenge)
        .remove(0)
        .1;
    net.server.answer(net.now, net.client.addr, &response);
    net.server.answer(net.now, elsewhere, &response);

    net.server.send(b"for the client", false);
    assert_eq!(net.server.poll(net.now)[0].0, net.client.addr);
    assert!(net.server.log.moved.is_empty());
}
