//! Every ordinary way of saving a trace reads the same.

use hecsync_cli::trace::{self, Options, Writer};

const CLEAN: &str = "tick,id,x,y,z\n7,1,1.5,-2.25,0\n7,20,1234.5,0.125,0\n8,1,1.625,-2,0\n";

fn clean_with(bytes: &[u8], options: &Options) -> String {
    let trace = trace::parse(bytes, options)
        .unwrap_or_else(|error| panic!("{error}\nin\n{}", String::from_utf8_lossy(bytes)));
    let mut out = Vec::new();
    Writer::new(&mut out, None)
        .unwrap()
        .write(trace.rows())
        .unwrap();
    String::from_utf8(out).unwrap()
}

#[track_caller]
fn assert_reads(text: impl AsRef<[u8]>) {
    assert_eq!(clean_with(text.as_ref(), &Options::default()), CLEAN);
}

#[test]
fn any_separator_with_either_decimal_mark() {
    assert_reads(CLEAN);
    assert_reads(CLEAN.replace(',', ", "));
    for separator in [";", "\t", " ", "   ", "|", "\t\t", " ; "] {
        let text = CLEAN.replace(',', separator);
        assert_reads(&text);
        assert_reads(text.replace('.', ","));
    }
    assert_reads("tick,id,x,y\n7,1,\"1,5\",\"-2,25\"\n7,20,\"1234,5\",\"0,125\"\n8,1,\"1,625\",-2");
}

#[test]
fn utf8_marked_utf16_and_latin1_with_any_line_ending() {
    for ending in ["\n", "\r\n", "\r"] {
        let text = CLEAN.replace('\n', ending);
        let marked = format!("\u{feff}{text}");
        assert_reads(&text);
        assert_reads(&marked);
        for unit in [u16::to_le_bytes, u16::to_be_bytes] {
            assert_reads(marked.encode_utf16().flat_map(unit).collect::<Vec<_>>());
        }
    }
    assert_reads([b"Fu\xdfg\xe4nger\n", CLEAN.as_bytes()].concat());
}

#[test]
fn titles_comments_and_blank_rows_are_skipped() {
    assert_reads(format!(
        "Run 3, 2024, 25 fps\n\n,,,,\n{CLEAN},,,,\n\n# end\n"
    ));
    assert_reads(format!("# the x and y of each id by frame\n{CLEAN}"));
    assert_reads(CLEAN.replace("\n8", " # remark\n% note\n\ntick,id,x,y,z\n8"));
}

#[test]
fn the_header_may_be_a_comment() {
    let rows = "1\t7\t1.5\t-2.25\n1\t8\t1.625\t-2\n20\t7\t1234.5\t0.125\n";
    assert_reads(format!("#X,Y: metres\n\n#ID\tFR\tX\tY\n{rows}"));
    assert_reads(format!(
        "# id frame x y\n# each id has an x and y by frame\n{rows}"
    ));
    assert_reads(format!("// columns: id, step, x, y\n{rows}"));
    assert_reads(format!("\"#ID\"\t\"FR\"\t\"X\"\t\"Y\"\n{rows}"));
}

#[test]
fn columns_and_rows_come_in_any_order_among_others() {
    assert_reads(
        ",Y,note,Frame,X,ID,x_speed\n\
         0,-2,\"a, \"\"b\"\"\nc\",8.0,1.625,1,\n\
         #1,0.125,,7,1.2345e3,20,4\n\
         2,\u{2212}2.25,5\" tall,7,+1.5,01,4\n",
    );
}

#[test]
fn a_quoted_field_may_follow_padding() {
    for separator in [", ", " ;\t", "  ", "\t "] {
        let rows = CLEAN.lines().map(|row| format!("{row},\"a,b\"\n"));
        let text: String = rows.collect();
        assert_reads(text.replace(',', separator));
    }
}

#[test]
fn a_quote_in_a_comment_opens_no_field() {
    assert_reads(CLEAN.replace("\n8", "\n# gate 2,\"north\n8"));
}

#[test]
fn units_become_metres() {
    let rows = "7 1 150 -2250\n7 20 123450 125\n8 1 162.5 -2000\n";
    for names in ["x/cm y/mm", "x [cm] y (mm)", "X_CM Y_mm", "x y\n- - cm mm"] {
        assert_reads(format!("tick id {names}\n{rows}"));
    }
}

#[test]
fn thousands_separators_follow_the_rest_of_the_file() {
    let read = |text: &str| clean_with(text.as_bytes(), &Options::default());
    let expected = "tick,id,x,y,z\n1000,1,1234.5,2000,0\n";
    assert_eq!(read("tick;id;x;y\n1.000;1;1.234,5;2.000"), expected);
    assert_eq!(read("tick;id;x;y\n1,000;1;1,234.5;2,000"), expected);
    assert_eq!(read("tick;id;x;y\n1 000;1;1\u{a0}234,5;2'000"), expected);
}

#[test]
fn other_names_are_given_as_an_option_and_map_coordinates_keep_their_centimetres() {
    let mut options = Options::default();
    options.columns = "tick=Time_Step,id=car,x=East,y=North".parse().unwrap();
    let text = "Car,x,Time Step,East,North (km)\n4,9,0,5432109.87,0.5\n";
    let expected = "tick,id,x,y,z\n0,4,5432109.87,500,0\n";
    assert_eq!(clean_with(text.as_bytes(), &options), expected);
}

#[test]
fn the_writer_keeps_the_digits_of_the_step_and_no_more() {
    let write = |step: f64, position| {
        let mut out = Vec::new();
        let row = trace::Row {
            tick: 3,
            id: -4,
            position,
        };
        Writer::new(&mut out, Some(step))
            .unwrap()
            .write(&[row])
            .unwrap();
        String::from_utf8(out)
            .unwrap()
            .replace("tick,id,x,y,z\n", "")
    };
    assert_eq!(write(0.01, [57.0 * 0.01, -0.0, 100.0]), "3,-4,0.57,0,100\n");
    assert_eq!(
        write(1.0 / 256.0, [3.0 / 256.0, 0.5, 0.0]),
        "3,-4,0.01171875,0.5,0\n"
    );
    assert_eq!(write(10.0, [100.0, -20.0, 0.0]), "3,-4,100,-20,0\n");
}
