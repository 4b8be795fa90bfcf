use std::collections::BTreeMap;
use std::ops::Range;

use hecsync::__private::Field;
use hecsync::{Codec, Replicate};
use serde::{Deserialize, Serialize};

use super::{Row, copy};

#[derive(Replicate)]
struct Ends(#[replicate(step = 0.5)] [f32; 2]);

impl Codec for Ends {
    type Value = Range<f32>;
    type Wire = Self;

    fn to_wire(range: &Range<f32>) -> Self {
        Self([range.start, range.end])
    }

    fn from_wire(Self([start, end]): Self) -> Range<f32> {
        start..end
    }
}

#[derive(Replicate, Debug, PartialEq)]
struct Boxed<T>(#[replicate(serde)] T);

#[test]
fn a_codec_keeps_lanes_and_quantisation() {
    #[derive(Replicate, Debug, PartialEq)]
    struct Spans(
        #[replicate(with = Ends)] Range<f32>,
        #[replicate(with = Option<Ends>)] Option<Range<f32>>,
    );
    let row = Row::of(&Spans(0.9..2.0, Some(3.0..4.1)));
    assert_eq!(row.lanes, [2, 4, 1, 6, 8]);
    assert_eq!(row.read::<Spans>(), Spans(1.0..2.0, Some(3.0..4.0)));
}

#[test]
fn glam_types_take_modes() {
    #[derive(Replicate, Debug, PartialEq)]
    struct Pose(
        #[replicate(step = 0.5)] glam::Vec3,
        #[replicate(quat, bits = 10)] glam::Quat,
        #[replicate(bits = 4)] glam::IVec2,
        glam::Mat3,
    );
    let pose = |x| {
        let matrix = glam::Mat3::from_rotation_x(1.0);
        Pose(
            glam::vec3(x, 2.0, 3.0),
            glam::Quat::IDENTITY,
            glam::ivec2(-3, 900),
            matrix,
        )
    };
    assert_eq!(copy(&pose(1.1)), pose(1.0));
}

#[test]
fn serde_is_the_fallback() {
    let value = (
        Boxed(BTreeMap::from([(1u8, String::from("one"))])),
        Boxed(()),
    );
    let mut row = Row::of(&value);
    assert!(!row.store(&value));
    assert_eq!(copy(&value), value);
}

#[test]
fn a_failure_to_serialise_is_an_error_on_read() {
    #[derive(Serialize, Deserialize, Debug)]
    enum Choice {
        Sent,
        #[serde(skip_serializing)]
        Refused,
    }
    let mut row = Row::of(&Boxed(Choice::Sent));
    assert!(row.store(&Boxed(Choice::Refused)));
    let error = <Boxed<Choice> as Field>::read(&[], &row.blobs).unwrap_err();
    assert!(error.to_string().contains("could not serialise"));
}

#[test]
fn a_deep_serde_value_is_refused_before_the_stack_ends() {
    #[derive(Serialize, Deserialize, Debug)]
    struct Chain(Option<Box<Chain>>);
    let read = |links: usize| {
        let bytes = [vec![1u8; 1 + links], vec![0]].concat();
        <Boxed<Chain> as Field>::read(&[], &Row::of(&bytes).blobs)
    };
    assert!(read(50).is_ok());
    assert!(
        read(5_000_000)
            .unwrap_err()
            .to_string()
            .contains("too deeply")
    );
}
