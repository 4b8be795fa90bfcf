//! A component's values as columns.

use hecsync::table::{ColumnValues, Table};
use hecsync::*;
use hecsync_sim::{Conditions, Simulation};

#[derive(Replicate)]
enum Task {
    Rest,
    Fetch { from: NetId },
}

#[derive(Replicate)]
struct Worker {
    #[replicate(step = 0.5)]
    at: [f32; 2],
    tick: i8,
    name: Option<String>,
    task: Task,
    loads: Vec<u16>,
    words: Vec<String>,
}

#[test]
fn each_field_has_a_column_of_its_own_type() {
    let protocol = Protocol::builder().component::<Worker>().build().unwrap();
    let mut sim: Simulation = Simulation::new(protocol.clone(), ServerSettings::default(), 1);
    let worker = |name, task, loads, words| {
        (
            Replicated::new(),
            Worker {
                at: [1.4, -2.0],
                tick: -3,
                name,
                task,
                loads,
                words,
            },
        )
    };
    let first = sim
        .world
        .spawn(worker(None, Task::Rest, vec![7, 8], Vec::new()));
    let from = sim.server.id(&sim.world, first).unwrap();
    sim.world.spawn(worker(
        Some("é".into()),
        Task::Fetch { from },
        Vec::new(),
        vec!["a\"b".into()],
    ));
    sim.connect(
        ClientSettings::default().any_protocol(),
        Conditions::default(),
    );
    sim.run(20);

    let mut table = Table::new(&protocol, "Worker").unwrap();
    table.append(&sim.peers[0].client, 9).unwrap();
    let names = Vec::from_iter(table.columns().iter().map(|column| column.name()));
    let expected = "tick entity at.0 at.1 Worker.tick name task task.Fetch.from loads words";
    assert_eq!((table.len(), &*names.join(" ")), (2, expected));
    let [
        tick,
        entity,
        x,
        _,
        own_tick,
        name,
        task,
        target,
        loads,
        words,
    ] = table.columns()
    else {
        unreachable!()
    };
    let id = from.to_bits();
    assert_eq!(tick.values(), &ColumnValues::UInt(vec![9, 9]));
    assert_eq!(entity.values(), &ColumnValues::UInt(vec![id, id + 1]));
    assert_eq!(x.values(), &ColumnValues::F32(vec![1.5, 1.5]));
    assert_eq!(own_tick.values(), &ColumnValues::Int(vec![-3, -3]));
    assert_eq!((name.row(0), name.values().text(1)), (None, Some("é")));
    assert_eq!(
        [0, 1].map(|row| task.values().text(row).unwrap()),
        ["Rest", "Fetch"]
    );
    assert_eq!(target.present(), Some(&[false, true][..]));
    assert_eq!(target.values(), &ColumnValues::UInt(vec![0, id]));
    assert_eq!((loads.row(0), loads.row(1)), (Some(0..2), Some(2..2)));
    assert_eq!(loads.values(), &ColumnValues::UInt(vec![7, 8]));
    assert_eq!(words.values().text(1), Some(r#"["a\"b"]"#));

    table.clear();
    assert!(table.is_empty() && table.size_bytes() == 0);
    assert!(Table::new(&protocol, "Drone").is_none());
}
