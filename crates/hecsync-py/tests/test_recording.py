import csv

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import hecsync


@pytest.fixture
def released(golden):
    return hecsync.Recording(golden / "release-0.1.0.hrec")


def test_a_recording_of_the_first_release_gives_its_trace(released, golden):
    assert released.ticks == range(24)
    assert released.components[:4] == ["Heading", "Health", "Kind", "Position"]
    table = released.table("Position").join(released.table("SourceId"), ["tick", "entity"])
    found = {(row["tick"], row["0"], row["x"], row["y"]) for row in table.to_pylist()}
    with open(golden / "release-0.1.0.csv") as file:
        expected = {
            (int(row["tick"]), int(row["id"]), *(round(float(row[axis]) * 100) for axis in "xy"))
            for row in csv.DictReader(file)
        }
    assert found == expected


@pytest.mark.parametrize("ticks", [range(5, 9), range(3, 999, 4), range(23, 24), range(7, 7)])
def test_a_range_gives_just_its_ticks(released, ticks):
    rows = released.table("Position").to_pylist()
    expected = [row for row in rows if row["tick"] in ticks]
    assert released.table("Position", ticks=ticks).to_pylist() == expected


def test_a_component_without_rows_has_its_columns(released):
    table = released.table("Heading")
    assert (table.num_rows, table.column_names) == (0, ["tick", "entity", "0"])
    assert table["0"].type == pa.float32()


def test_each_kind_of_column_equals_the_exported_parquet(golden, start, tmp_path):
    path = golden / "format-1.hrec"
    assert start("hecsync", "export", path, "--out", tmp_path, "--format", "parquet").wait() == 0
    recording = hecsync.Recording(path)
    for name in recording.components:
        table, exported = recording.table(name), pq.read_table(tmp_path / f"{name}.parquet")
        table.validate(full=True)
        assert table.num_rows > 0
        assert table.to_pylist() == exported.to_pylist()
    assert recording.table("Bag")["0"].type == pa.list_(pa.uint64())
    moods = recording.table("Mood").to_pylist()
    assert {row["value"] for row in moods} == {"Calm", "Hunting"}
    assert all((row["Hunting.1"] is None) == (row["value"] == "Calm") for row in moods)


def test_a_long_run_comes_in_parts(serve, tmp_path):
    server, _ = serve("--ticks", 40, "--rate", 1000, "--record", tmp_path / "flock.hrec")
    assert server.wait() == 0
    rows = [
        part.num_rows for part in hecsync.Recording(tmp_path / "flock.hrec").batches("Position")
    ]
    assert len(rows) > 1 and sum(rows) == 40 * 10_000


def test_errors_name_their_cause(released, golden, tmp_path):
    with pytest.raises(FileNotFoundError, match=r"missing\.hrec"):
        hecsync.Recording(tmp_path / "missing.hrec")
    with pytest.raises(hecsync.RecordingError, match="not a hecsync recording"):
        hecsync.Recording(golden / "release-0.1.0.csv")
    with pytest.raises(KeyError, match=r"no component `Place`; there are .*Position"):
        released.table("Place")
    with pytest.raises(TypeError, match="must be a range"):
        released.table("Position", ticks=(1, 5))
    with pytest.raises(ValueError, match="must rise"):
        released.table("Position", ticks=range(5, 0, -1))


def test_damage_raises_and_a_cut_warns(golden, tmp_path):
    data, path = bytearray((golden / "format-1.hrec").read_bytes()), tmp_path / "bad.hrec"
    path.write_bytes(data[: len(data) * 3 // 4])
    with pytest.warns(UserWarning, match="cut short"):
        assert hecsync.Recording(path).table("Position").num_rows > 0
    data[len(data) * 3 // 4] ^= 0xFF
    path.write_bytes(data)
    with pytest.raises(hecsync.RecordingError, match="damaged at byte"):
        hecsync.Recording(path).table("Position")
