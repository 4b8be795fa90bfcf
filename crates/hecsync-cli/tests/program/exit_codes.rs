//! 0 for success, 1 for a failed run, 2 for bad usage or input; and always the cause.

use std::{fs, net::UdpSocket};

use crate::support::{Process, scratch};

#[test]
fn help_has_examples_and_version_a_number() {
    for command in ["", "run", "serve", "watch", "bench", "clean"] {
        assert!(
            Process::start(&format!("{command} --help"), &[])
                .succeed()
                .contains("Examples:")
        );
    }
    assert!(
        Process::start("--version", &[])
            .succeed()
            .contains(env!("CARGO_PKG_VERSION"))
    );
}

#[test]
fn bad_usage_is_2() {
    for (flags, cause) in [
        ("run --loss 20", "such as 0.2"),
        ("run --step 0", "--step"),
        ("run --observers 0", "--observers"),
        ("run --workload hot --trace a.csv", "cannot be used with"),
        ("serve --rate 1001", "to 1000"),
        ("watch nowhere", "HOST:PORT"),
        ("watch 127.0.0.1:0 --view 1,2", "X,Y,RADIUS"),
        (
            "watch 127.0.0.1:0 --delivery latest --every 2",
            "every-tick",
        ),
        ("bench warm", "possible values: broadcast"),
    ] {
        Process::start(flags, &[]).fail(2, cause);
    }
}

#[test]
fn a_bad_trace_is_2_and_names_file_line_and_column() {
    let trace = scratch("bad.csv");
    Process::start("run --trace", &[&trace]).fail(2, "bad.csv");
    fs::write(&trace, "tick,id,x,y\n0,1,2,oops\n").unwrap();
    for command in [
        "run --trace",
        "serve --listen 127.0.0.1:0 --trace",
        "bench --trace",
        "clean",
    ] {
        Process::start(command, &[&trace]).fail(2, "bad.csv: line 2, column 4 (y): `oops`");
    }
    fs::write(&trace, "tick,id,x,y\n0,1,2,1e30\n").unwrap();
    Process::start("run --trace", &[&trace]).fail(2, "larger --step");
}

#[test]
fn a_dump_never_overwrites_its_own_source() {
    let (trace, text) = (scratch("only-copy.csv"), "tick,id,x,y\n0,1,2.001,3\n");
    fs::write(&trace, text).unwrap();
    Process::start("run --trace", &[&trace, "--dump".as_ref(), &trace]).fail(2, "overwrite");
    assert_eq!(fs::read_to_string(&trace).unwrap(), text);
}

#[test]
fn a_port_in_use_is_1() {
    let taken = UdpSocket::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap();
    Process::start(&format!("serve --listen {address}"), &[])
        .fail(1, &format!("cannot bind UDP address {address}"));
}

#[test]
fn an_unreachable_server_is_1() {
    // A socket that talks only to itself keeps the port ours, and takes nothing from anyone else.
    let deaf = UdpSocket::bind("127.0.0.1:0").unwrap();
    let address = deaf.local_addr().unwrap();
    deaf.connect(address).unwrap();
    Process::start(&format!("watch {address}"), &[]).fail(1, &format!("{address} is unreachable"));
}

#[test]
fn losing_the_server_is_1() {
    let (server, address) = Process::serve("--wait-for 1", &[]);
    let mut watch = Process::start(&format!("watch {address} --view 300,300,50 --dump -"), &[]);
    assert_eq!(watch.line(), "tick,id,x,y,z\n");
    assert_ne!(watch.line(), "");
    drop(server);
    watch.fail(1, &format!("watching {address}: "));
}
