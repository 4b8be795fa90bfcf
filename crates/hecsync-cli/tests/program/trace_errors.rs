//! A bad trace is refused with its place and cause.

use hecsync_cli::trace::{self, Options};

#[track_caller]
fn assert_refused(text: impl AsRef<[u8]>, expected: &str) {
    let error = trace::parse(text.as_ref(), &Options::default()).unwrap_err();
    assert!(error.to_string().contains(expected), "{error}");
}

#[test]
fn a_bad_value_names_its_line_and_column() {
    for (row, expected) in [
        ("1,1,abc,2", "line 4, column 3 (x): `abc` is not a number"),
        ("1,1,2,NaN", "line 4, column 4 (y): `NaN` is not a finite"),
        (
            "1,1,1e999,2",
            "line 4, column 3 (x): `1e999` is not a finite",
        ),
        ("1,1,,2", "line 4, column 3 (x): the value is missing"),
        ("1,1,2", "line 4, column 4 (y): the value is missing"),
        ("1.5,1,2,2", "line 4, column 1 (tick): `1.5` is not a whole"),
        ("-1,1,2,2", "line 4, column 1 (tick): tick -1 is outside"),
        (
            "#N/A,1,2,2",
            "line 4, column 1 (tick): `#N/A` is not a number",
        ),
        (
            "0,1,2,2",
            "line 4, column 2 (id): id 1 is repeated at tick 0; it first appears on line 3",
        ),
        (
            "1,1,\"1,234\",2",
            "line 4, column 3 (x): `1,234` could have",
        ),
        (
            "1,1,2,5,3,5",
            "line 4: the row has 6 fields and the header 4",
        ),
        ("1,1,\"2,2", "line 4: a quote is never closed"),
    ] {
        assert_refused(
            format!("tick,id,x,y\r\n\r\n0,1,0.5,0\r\n{row}\r\n"),
            expected,
        );
    }
}

#[test]
fn a_bad_first_row_is_not_taken_for_a_title() {
    assert_refused("tick,id,x,y\na,b,c,d\n0,1,2,3", "line 2, column 1");
    assert_refused("# tick id x y\n0 1 ? ?\n1 1 2 3", "line 2, column 3");
}

#[test]
fn a_gap_between_spaces_does_not_shift_the_columns() {
    assert_refused(
        "tick id x y speed\n0 1 2 3 4\n1 1  3 4",
        "line 3: the row has 4 fields",
    );
}

#[test]
fn a_missing_column_lists_those_found_and_the_option() {
    let text = "My cars\nFrame,Car,x,y\n0,1,2,3";
    assert_refused(text, "line 2: missing column `id`; found Frame, Car, x, y");
    assert_refused(text, "--columns");
}

#[test]
fn a_doubtful_header_is_not_guessed_at() {
    assert_refused(
        "tick,id,x,y,X\n0,1,2,3,4",
        "columns 3 and 5 could both be `x`",
    );
    assert_refused("tick,id,x/px,y/px\n0,1,2,3", "`x/px` has an unknown unit");
    assert_refused("0,1,2,3\n1,1,2,3", "no header");
    assert_refused(
        "0,1,2,3\ntick,id,x,y\n1,1,2,3",
        "line 1: a row of data comes before",
    );
}

#[test]
fn empty_binary_and_oversized_input_is_named_as_such() {
    assert_refused("", "no rows");
    assert_refused("tick,id,x,y\n", "no rows");
    assert_refused(b"\x1f\x8b\x08", "gzip");
    let mut options = Options::default();
    options.max_bytes = 10;
    let error = trace::parse(b"tick,id,x,y\n0,1,2,3", &options).unwrap_err();
    assert!(error.to_string().contains("limit of 10 bytes"));
}

#[test]
fn utf32_and_unmarked_utf16_are_refused_with_the_remedy() {
    for ending in ["\n", "\r\n", "\r"] {
        let text = ["tick,id,x,y", "0,1,2,3", ""].join(ending);
        for unit in [u16::to_le_bytes, u16::to_be_bytes] {
            let bytes: Vec<_> = text.encode_utf16().flat_map(unit).collect();
            assert_refused(bytes, "save it as UTF-8");
        }
        for text in [format!("\u{feff}{text}"), text] {
            for unit in [u32::to_le_bytes, u32::to_be_bytes] {
                let bytes: Vec<_> = text.chars().map(u32::from).flat_map(unit).collect();
                assert_refused(bytes, "save it as UTF-8");
            }
        }
    }
}

#[test]
fn damaged_input_gives_an_error_or_a_valid_trace() {
    let sample = "# é\ntick;id;x/cm;y;note\r\n0;1;1.234,5;−2;\"a\nb\"\n1;1;3;4;c\n".as_bytes();
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..5_000 {
        let mut bytes = sample.to_vec();
        for _ in 0..rng.usize(1..5) {
            let at = rng.usize(..bytes.len());
            match rng.u8(..3) {
                0 => bytes[at] = rng.u8(..),
                1 => bytes.insert(at, sample[rng.usize(..sample.len())]),
                _ => drop(bytes.remove(at)),
            }
        }
        if let Ok(trace) = trace::parse(&bytes, &Options::default()) {
            let rows = trace.rows();
            assert!(rows.is_sorted_by(|a, b| (a.tick, a.id) < (b.tick, b.id)));
            assert!(rows.iter().flat_map(|row| row.position).all(f64::is_finite));
        }
    }
}
