use super::{damaged, row, written};
use crate::bits::BitReader;
use crate::schema::{pack, unpack};
use crate::{DecodeError, NetId, Replicate, Scalar, Schema, SyncList, SyncMap, SyncSet, Value};

#[derive(Replicate, Debug, PartialEq)]
enum Order {
    Wait,
    Follow { leader: NetId },
    Say(String),
}

#[derive(Replicate, Debug, PartialEq)]
struct Unit {
    #[replicate(step = 0.5)]
    pos: (f32, f64),
    #[replicate(bits = 3)]
    rank: i16,
    #[replicate(angle)]
    heading: f32,
    #[replicate(quat)]
    turn: [f32; 4],
    misc: (bool, char, u128, f32, f64, Vec<u8>),
    orders: [Option<Order>; 2],
    queue: Vec<Order>,
    log: SyncList<()>,
    tags: SyncSet<i8>,
    links: SyncMap<u8, NetId>,
}

fn unit() -> Unit {
    let follow = |id| Order::Follow { leader: NetId(id) };
    Unit {
        pos: (-1.5, 1e300),
        rank: -300,
        heading: 0.0,
        turn: [0.0, 1.0, 0.0, 0.0],
        misc: (true, 'x', 1 << 70, 0.1, 0.2, b"ab".to_vec()),
        orders: [None, Some(follow(1))],
        queue: vec![Order::Wait, Order::Say("hi".into()), follow(2 << 48 | 5)],
        log: SyncList::from_iter([(), ()]),
        tags: SyncSet::from_iter([3, -1]),
        links: SyncMap::from_iter([(4, NetId(3))]),
    }
}

fn resend(schema: &Schema) -> Result<Schema, DecodeError> {
    Schema::decode(&mut BitReader::new(&written(|w| schema.encode(w))))
}

#[test]
fn a_received_schema_decodes_values_without_the_type() {
    let schema = resend(&Schema::of::<Unit>()).unwrap();
    assert_eq!(schema, Schema::of::<Unit>());
    let (lanes, blobs) = row(&unit());
    let value = schema.value(&lanes, &blobs).unwrap();
    let expected = "Unit { pos: (-1.5, 1e300), rank: -300, heading: 0.0, \
        turn: [0.0, 1.0, 0.0, 0.0], misc: (true, 'x', 1180591620717411303424, 0.1, 0.2, b\"ab\"), \
        orders: [None, Some(Follow { leader: #1 })], \
        queue: [Wait, Say(\"hi\"), Follow { leader: #2:5 }], log: [(), ()], tags: [-1, 3], \
        links: {4: #3} }";
    assert_eq!(value.to_string(), expected);
    assert_eq!(value.field("pos.0").and_then(Value::as_f64), Some(-1.5));
    assert_eq!(
        value.field("orders.1.leader"),
        Some(&Value::NetId(NetId(1)))
    );
    assert!(schema.value(&lanes[1..], &blobs).is_err());
}

#[test]
fn lanes_are_described_and_stay_within_their_widths() {
    let schema = Schema::of::<Unit>();
    let (described, (lanes, blobs)) = (schema.lanes(), row(&unit()));
    assert_eq!(
        (described.len(), schema.blob_fields().len()),
        (lanes.len(), blobs.len())
    );
    assert!(
        described
            .iter()
            .zip(lanes)
            .all(|(lane, value)| u64::from(value) >> lane.bits == 0)
    );
    let first: Vec<_> = described[..5]
        .iter()
        .map(|l| (&*l.field, l.bits, l.rare))
        .collect();
    let expected = [
        ("pos.0", 32, false),
        ("pos.1", 32, false),
        ("pos.1", 32, true),
        ("rank", 3, false),
        ("rank", 13, true),
    ];
    assert_eq!(first, expected);
    assert_eq!(schema.blob_fields()[..2], ["misc.5", "orders.0.Say.0"]);
}

#[test]
fn a_difference_names_the_field() {
    macro_rules! schema {
        ($($fields:tt)*) => {{
            #[derive(Replicate)]
            struct Body { $($fields)* }
            Schema::of::<Body>()
        }};
    }
    let ours = schema!(#[replicate(step = 0.1)] x: f32);
    let difference = |theirs| ours.difference(&theirs).unwrap();
    assert_eq!(ours.difference(&ours), None);
    assert_eq!(
        difference(schema!(#[replicate(step = 0.2)] x: f32)),
        "`x` is f32 with step 0.1 on the client and f32 with step 0.2 on the server"
    );
    assert_eq!(
        difference(schema!(y: f32)),
        "field `x` on the client is `y` on the server"
    );
    assert_eq!(difference(schema!()), "field `x` exists only on the client");
}

#[test]
fn a_packed_value_round_trips_and_shows_its_ids() {
    let bytes = pack(&unit());
    assert_eq!(unpack(&bytes), Ok(unit()));
    assert_eq!(
        Schema::of::<Unit>().packed_ids(&bytes),
        [1, 2 << 48 | 5, 3].map(NetId)
    );
    assert!(Schema::of::<Unit>().has_ids() && !Schema::of::<(u64, String)>().has_ids());
    assert!((0..bytes.len()).all(|len| unpack::<Unit>(&bytes[..len]).is_err()));
    assert!(unpack::<Unit>(&[&bytes[..], &[0]].concat()).is_err());
}

#[test]
fn r4_small_integers_take_fewer_bytes() {
    assert_eq!(
        [7, -300, i32::MAX].map(|number| pack(&number).len()),
        [1, 2, 6]
    );
    let large = vec![200u8; 16 << 20];
    let bytes = pack(&large);
    assert!(bytes.len() <= large.len() + 5 && unpack(&bytes) == Ok(large));
}

#[test]
fn a_few_bytes_cannot_claim_much_memory() {
    assert!(unpack::<Vec<()>>(&written(|w| w.number(u32::MAX.into()))).is_err());
    let nothings = pack(&vec![None::<u8>; 10_000]);
    let error = unpack::<Vec<Option<[u64; 1000]>>>(&nothings).unwrap_err();
    assert!(error.cause().contains("memory"));
}

#[test]
fn unreasonable_schemas_are_refused() {
    let array = |item, len| Schema::Array(Box::new(item), len);
    let cause = |schema| resend(&schema).unwrap_err().cause();
    assert!(cause((0..64).fold(Schema::String, |item, _| array(item, 1))).contains("deeply"));
    assert!(cause(array(Schema::of::<u8>(), 70_000)).contains("too large"));
    assert!(cause(array(array(Schema::of::<()>(), 1 << 15), 1 << 15)).contains("too large"));
    assert!(
        cause(Schema::Scalar(Scalar::Quantised {
            width: 32,
            step: f64::NAN
        }))
        .contains("step")
    );
    assert!(
        cause(Schema::Scalar(Scalar::Int {
            width: 8,
            signed: true,
            bits: 0
        }))
        .contains("bits")
    );
}

#[test]
fn damaged_schemas_and_values_do_not_panic() {
    let mut rng = fastrand::Rng::with_seed(1);
    let (encoded, packed) = (written(|w| Schema::of::<Unit>().encode(w)), pack(&unit()));
    let blobs = row(&unit()).1;
    let mut accepted = [0; 3];
    for _ in 0..10_000 {
        let bytes = damaged(&packed, &mut rng);
        accepted[0] += usize::from(unpack::<Unit>(&bytes).is_ok());
        if let Ok(schema) = Schema::decode(&mut BitReader::new(&damaged(&encoded, &mut rng))) {
            let lane = |lane: &crate::schema::description::Lane| {
                rng.u32(..) >> rng.u32(32 - lane.bits..32)
            };
            let lanes: Vec<_> = schema.lanes().iter().map(lane).collect();
            accepted[1] += usize::from(schema.value(&lanes, &blobs).is_ok());
            accepted[2] += usize::from(!schema.packed_ids(&bytes).is_empty());
        }
    }
    assert!(
        accepted.iter().all(|count| (1..10_000).contains(count)),
        "{accepted:?}"
    );
}
