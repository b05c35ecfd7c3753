import shutil
from contextlib import suppress
from pathlib import Path

import h5py
import numpy as np
import pytest
import xarray
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import labrc
from labrc.runfile import writer as writer_module
from labrc.runfile.contents import RunContents
from labrc.runfile.journal import FIRST_RECORD, JournalReader
from labrc.runfile.values import Unstorable
from labrc.runfile.writer import RunWriter


@pytest.fixture
def writer(monkeypatch):
    monkeypatch.setattr(writer_module, "MIRROR_SECONDS", 3600)  # the tests say when the file grows
    writer = RunWriter(Path("run.h5"), {"procedure": "test"})
    yield writer
    if not writer._done.is_set():
        writer.close("finished")


def grow(writer):
    writer._mirror_up_to(writer._journal.size)


def finished(writer, table="t"):
    writer.close("finished")
    return labrc.open_run("run.h5").table(table)


def test_any_number_reads_back_bit_for_bit(writer):
    given_values = {}
    numeric = st.one_of(arrays.boolean_dtypes(), arrays.integer_dtypes(), arrays.unsigned_integer_dtypes())
    numeric = st.one_of(numeric, arrays.floating_dtypes(), arrays.complex_number_dtypes())

    @given(arrays.arrays(numeric, arrays.array_shapes(max_dims=2, max_side=4)))
    def store(values):
        table = writer.table(f"tables/{len(given_values)}", {"x": ""})
        table.append({"x": values})
        for row in values:
            table.append({"x": row[None] if row.ndim else row})
        given_values[str(len(given_values))] = np.concatenate([values, values])

    store()
    live = labrc.open_run("run.h5")
    writer.close("finished")
    for run in (live, labrc.open_run("run.h5")):
        for name, values in given_values.items():
            stored = run.table(name)["x"]
            assert (stored.dtype, stored.shape, stored.tobytes()) == (values.dtype, values.shape, values.tobytes())


def test_many_single_rows_between_other_records_keep_their_order(writer):
    table, other = writer.table("tables/t", {"n": "", "x": ""}), writer.table("tables/other", {"n": "", "x": ""})
    for number in range(7000):
        table.append({"n": number, "x": number / 7})
        if number % 3001 == 40:
            other.append({"n": -1, "x": 0.0})
    stored = finished(writer)
    np.testing.assert_array_equal(stored["n"], np.arange(7000))
    np.testing.assert_array_equal(stored["x"], np.arange(7000) / 7)


def test_a_column_widens_and_a_late_one_is_blank_before(writer):
    table = writer.table("tables/t", {"x": "V", "rate (V/s)": "V/s", "_row": ""})
    for row in ({"x": 0}, {"x": np.float32(0.1)}, {"x": 0.1, "rate (V/s)": 1.0, "_row": "µ=1"}, {"x": 3}):
        table.append(row)
        grow(writer)
    stored = finished(writer)
    assert stored["x"].tolist() == [0, float(np.float32(0.1)), 0.1, 3]
    np.testing.assert_array_equal(stored["rate (V/s)"], [np.nan, np.nan, 1, np.nan])
    assert stored["_row"].tolist() == ["", "", "µ=1", ""]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (1.0, "text"),
        (1.0, None),
        (1.0, 10**30),
        (1.0, 2**53 + 1),
        (2**53 + 1, 0.5),
        (1.0, [0.5, 2**53 + 1]),
        (1.0, np.datetime64("2020-01-01")),
        (1.0, [[1.0], [1.0, 2.0]]),
        (np.ones((1, 3)), np.ones((1, 4))),
        ("text", "a\0b"),
        ("text", ["a", 1]),
    ],
)
def test_what_cannot_be_stored_raises_at_once(writer, first, second):
    table = writer.table("tables/t", {"x": ""})
    table.append({"x": first})
    with pytest.raises(Unstorable):
        table.append({"x": second})
    assert finished(writer).rows == 1


def test_a_journal_cut_anywhere_gives_the_whole_records(writer):
    table = writer.table("tables/t", {"x": ""})
    sizes = []
    for number in range(6):
        table.append({"x": float(number)})
        sizes.append(Path("run.h5.journal").stat().st_size)
    whole = Path("run.h5.journal").read_bytes()
    for cut in range(FIRST_RECORD, len(whole) + 1):
        for tail in (b"", bytes(64)):
            Path("cut").write_bytes(whole[:cut] + tail)
            reader, contents = JournalReader(Path("cut")), RunContents()
            while reader.read_into(contents):
                pass
            kept = sum(size <= cut or (bool(tail) and not any(whole[cut:size])) for size in sizes)
            assert contents.table("tables/t").read("x").tolist() == list(range(kept))
            assert not reader.damaged


def test_a_damaged_journal_is_named_and_kept(writer):
    table = writer.table("tables/t", {"x": ""})
    for number in range(10):
        table.append({"x": float(number)})
    journal = bytearray(Path("run.h5.journal").read_bytes())
    journal[-45] ^= 1
    Path("copy.h5.journal").write_bytes(journal)
    run = labrc.open_run("copy.h5")
    assert (run.status, run.table("t").rows) == ("interrupted", 7)
    assert "damaged" in run.cause
    assert Path("copy.h5.damaged").read_bytes() == journal


def test_a_stray_journal_never_replaces_another_run(writer):
    other = labrc.run("monitor", out="other.h5").path.read_bytes()
    shutil.copy("run.h5.journal", "other.h5.journal")
    assert labrc.open_run("other.h5").procedure == "monitor"
    assert Path("other.h5").read_bytes() == other


def test_a_file_deleted_during_the_run_comes_back(writer):
    writer.table("tables/t", {"x": ""}).append({"x": 1.5})
    grow(writer)
    with suppress(PermissionError):  # Windows protects it by itself
        Path("run.h5").unlink()
    assert finished(writer)["x"].tolist() == [1.5]


def test_a_reader_follows_a_run_to_its_end(writer):
    table = writer.table("tables/t", {"x": ""})
    run = labrc.open_run("run.h5")
    assert (run.status, run.refresh()) == ("running", False)
    table.append({"x": np.arange(5.0)})
    assert run.refresh()
    assert run.table("t").rows == 5
    writer.close("finished")
    assert run.refresh()
    assert (run.status, run.table("t").rows) == ("finished", 5)


def test_a_finished_file_needs_no_labrc():
    run = labrc.run("iv-sweep", out="run.h5", sample="Bor/2 µ", note="=1+1")
    with h5py.File("run.h5") as file:
        assert (file.attrs["status"], file.attrs["sample"]) == ("finished", "Bor/2 µ")
        assert file["tables/curve/current"].attrs["units"] == "A"
    with xarray.open_datatree("run.h5", engine="h5netcdf") as tree:
        assert (tree["readings"].e3.dims, tree["readings"].e3.units, tree["steps"].e0.units) == (("time",), "A", "V")
        np.testing.assert_array_equal(tree["readings"].e3, run.shot(0).response["e3"])


def test_other_files_get_a_clear_message(cli):
    labrc.run("monitor", out="new.h5")
    Path("cut.h5").write_bytes(Path("new.h5").read_bytes()[:30_000])
    Path("text.h5").write_text("a,b\n1,2\n")
    with h5py.File("new.h5", "r+") as file:
        file.attrs["labrc_format"] = 99
    h5py.File("foreign.h5", "w").close()
    expected = {
        "new": "Upgrade",
        "foreign": "not a labrc run",
        "cut": "damaged",
        "text": "not a run",
        "nwe": "'new.h5'",
    }
    for name, words in expected.items():
        assert words in cli("show", f"{name}.h5", status=2).stderr


def test_a_table_that_begins_as_the_run_ends_takes_no_room_to_grow(writer):
    early = writer.table("tables/early", {"x": "", "late": ""})
    early.append({"x": 1.0})
    grow(writer)
    early.append({"x": 2.0, "late": 5.0})
    writer.table("tables/t", {"x": "", "name": ""}).append({"x": np.arange(3.0), "name": "µ"})
    assert list(finished(writer)["name"]) == ["µ"] * 3
    np.testing.assert_equal(dict(labrc.open_run("run.h5").table("early")), {"x": [1, 2], "late": [np.nan, 5]})
    with h5py.File("run.h5") as file:
        assert file["tables/early/x"].chunks and not file["tables/t/x"].chunks
