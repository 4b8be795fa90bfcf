//! The bytes of a session with fixed keys are the ones in `docs/protocol-transport.md`.

use hecsync::udp::{UdpSettings, testing};

use super::virtual_net::{Node, address, converse, ms};

const SPECIFICATION: &str = include_str!("../../../../docs/protocol-transport.md");

#[test]
fn a_session_matches_the_specification_byte_for_byte() {
    let (mut server, mut client) = (Node::server(8, true), Node::client(1, address(2, 2)));
    let mut datagrams = converse(&mut server, &mut client, ms(0), 6);
    server.send(b"hello", false);
    datagrams.push(server.poll(ms(0)).remove(0).1);
    client.send(b"hello", true);
    datagrams.push(client.poll(ms(0)).remove(0).1);
    server.endpoint.close(server.peer());
    datagrams.push(server.poll(ms(0)).remove(0).1);

    // The close is lost, and the server restarts.
    let probe = client.poll(ms(350)).pop().unwrap().1;
    let mut server = Node::server_with(7, &UdpSettings::default().key(testing::server_key(0)));
    let reset = server.answer(ms(0), client.addr, &probe).remove(0).1;
    datagrams.extend([probe, reset]);

    let actual: Vec<String> = datagrams
        .iter()
        .map(|bytes| bytes.iter().map(|byte| format!("{byte:02x}")).collect())
        .collect();
    let listing = SPECIFICATION
        .split("```golden")
        .nth(1)
        .and_then(|rest| rest.split("```").next())
        .unwrap();
    let expected: Vec<String> = listing
        .split('#')
        .skip(1)
        .map(|entry| {
            entry
                .lines()
                .skip(1)
                .flat_map(str::split_whitespace)
                .collect()
        })
        .collect();
    assert_eq!(actual, expected);
}
