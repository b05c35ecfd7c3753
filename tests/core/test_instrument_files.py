"""Files in the layouts that instruments and labs save. Their names and numbers are invented."""

import io
import zipfile
from datetime import datetime
from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.io
import xlsxwriter

from labrc import Refused
from labrc.files import import_files, read_table
from labrc.files.tables import TableFormat, contained
from labrc.files.tables.labelled import read_labelled_rows

KEYSIGHT = "x-axis,1,2\nsecond,Volt,Volt\n-1.0E-03,+1.0E+00,+20.0E-03\n+0.0E+00,+2.0E+00,+40.0E-03\n"
TRACE = {"time (s)": [-1, -0.5, 0], "CH1 (V)": [0.5, 1.5, 2.5]}
TWO_TRACES = TRACE | {"CH2 (A)": [4, 5, 6]}


def contents(data, name="file", **form):
    sheet = read_table(data.encode() if isinstance(data, str) else data, name, form=TableFormat(**form))
    headings = (f"{name} ({unit})" if unit else name for name, unit in sheet.units.items())
    return {
        h: [None if v != v else v for v in c.tolist()] for h, c in zip(headings, sheet.columns.values(), strict=True)
    }


def imported(text, **flags):
    Path("in.csv").write_text(text)
    return import_files("in.csv", **flags)[0]


def workbook(path="book.xlsx", **sheets):
    with xlsxwriter.Workbook(path, {"default_date_format": "yyyy-mm-dd hh:mm"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for row, cells in enumerate(rows):
                sheet.write_row(row, 0, cells)
    return Path(path).read_bytes()


def saved(save, *arrays, **named):
    save(file := io.BytesIO(), *arrays, **named)
    return file.getvalue()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("X,CH1,Start,Increment,\nSequence,VOLT,-2,0.5\n2,0.5,\n3,1.5,\n4,2.5,\n", TRACE),
        ("CH1,Start,Increment,\r\nVolt,-1,0.5\r\n0.5,\r\n1.5,\r\n2.5,\r\n", TRACE),
        ("CH1;CH2;Start;Increment\nVolt;Amp;-1;0,5\n0,5;4;;\n1,5;5;;\n2,5;6;;\n", TWO_TRACES),
        ("CH1(V),t0 =-1.0e+00s, tInc = 5e-01,\n0.5,\n1.5,\n2.5,\n", TRACE),
        ("Horizontal Units,S\nVertical Units,V,A\nLabel,,\ntime,CH1,CH2\n-1,0.5,4\n-0.5,1.5,5\n0,2.5,6\n", TWO_TRACES),
        (
            "Horizontal Units,s,,Horizontal Units,s\nVertical Units,V,,Vertical Units,A\n\n"
            "time,CH1,,Time 2,CH2\n-1,0.5,,1,4\n-0.5,1.5,,2,5\n0,2.5,,3,6\n",
            TWO_TRACES | {"Time 2 (s)": [1, 2, 3]},
        ),
        (
            "Record Length,3,,-1,0.5,,Record Length,3,,-1,4,\nSource,CH1,,-0.5,1.5,,Source,CH2,,-0.5,5,\n"
            "Vertical Units,Volts,,0,2.5,,Vertical Units,A,,0,6,\nNote,none,,,,,Note,none,,,,\n",
            TWO_TRACES,
        ),
        ('"Record Length",2,"Points",-1,0.5\n"Sample Interval",1,s,0,2\n', {"time (s)": [-1, 0], "trace 1": [0.5, 2]}),
        ("x-axis,1\nsecond,Volt\n-1,\n0,2.5\n1,3.5\n", {"x-axis (s)": [-1, 0, 1], "1 (V)": [None, 2.5, 3.5]}),
        ("n,Start,Increment\n1,2,3\n4,5,6\n", {"n": [1, 4], "Start": [2, 5], "Increment": [3, 6]}),
        ("Time,AI,AV,GM\n1,2,3,#REF\n", {"Time (s)": [1], "AI (A)": [2], "AV (V)": [3], "GM": [None]}),
        ("Time,AI,AO\n1,2,3\n", {"Time": [1], "AI": [2], "AO": [3]}),
        ("GateI(1),GateV(1),GateI(12)\n1,2,3\n", {"GateI(1) (A)": [1], "GateV(1) (V)": [2], "GateI(12) (A)": [3]}),
        ("Smu2.Time[1][2],Smu2.I[1][2],\n1,2,\n", {"Smu2.Time[1][2] (s)": [1], "Smu2.I[1][2] (A)": [2]}),
        ("x[0],gain (1),I (mA)(2)\n1,2,3\n", {"x[0]": [1], "gain (1)": [2], "I (mA)(2) (mA)": [3]}),
        ('# g_set\tlockin\n# "Gate (mV)"\t"X"\n# 2\t1\n0\t1\n\n1\t2\n', {"g_set (mV)": [0, 1], "lockin": [1, 2]}),
    ],
)
def test_what_a_file_states_is_used(text, expected):
    assert contents(text) == expected


@pytest.mark.parametrize(("drive", "read"), [("2", "3"), ("1", "2"), ("column2", "2")])
def test_the_numbers_of_a_command_are_all_names_or_all_positions(drive, read):
    shot = imported(KEYSIGHT, drive=f"a={drive}", read=f"b={read}").shot(0)
    assert (shot.stimulus["a"].tolist(), shot.response["b"].tolist()) == ([1, 2], [0.02, 0.04])
    assert shot.response.time.tolist() == [0, 0.001]


def test_numbers_that_can_be_neither_are_refused():
    with pytest.raises(Refused, match="write positions as column2"):
        imported("t,V,2,9\n1,2,3,4\n", time=1, drive=2, read=9)


def test_positions_count_in_the_file_also_where_settings_fill_columns():
    run = imported("Record Length,2,,0,0.5,\nVertical Units,V,,1,1.5,\n", time=4, read="b=5")
    assert (run.table("readings").units["b"], run.table("readings")["b"].tolist()) == ("V", [0.5, 1.5])
    assert "Vertical Units,V" in run.table("header")["text"]


@pytest.mark.parametrize(
    ("read", "unit"), [("y", ""), ("CH1", ""), ("AI", ""), ("current=y", "A"), ("IMeasCh1", "A"), ("out_V", "V")]
)
def test_a_reading_is_in_amperes_only_if_something_suggests_it(read, unit):
    readings = imported("y,CH1,AI,IMeasCh1,out_V\n1,2,3,4,5\n", read=read).table("readings")
    assert readings.units[read.partition("=")[0]] == unit


def test_a_buffer_says_which_readings_were_in_compliance():
    text = "Reading,Unit,Value,Unit,Source Limit,Time,Fractional Seconds\n"
    text += "1e-5,Amp DC,1,Volt DC,F,22:13:20,.25\n1e-4,Amp DC,2,Volt DC,T,22:13:20,.75\n"
    response = imported(text, drive="top=Value", read="top=Reading").shot(0).response
    assert response.in_compliance["top"].tolist() == [False, True]
    assert not response.clipped["top"].any()
    assert response.time.tolist() == [0, 0.5]


def test_a_limit_of_one_ampere_is_no_flag():
    assert not imported("I,Compliance\n0.1,1\n0.2,1\n", read="I").shot(0).response.flags["I"].any()


def test_the_time_is_that_of_the_channel_that_was_read():
    text = "Rise time (s),SMU-1 Time (s),SMU-1 Current (A),SMU-2 Time (s),SMU-2 Current (A)\n1,2,0,3,0\n4,5,0,6,0\n"
    assert imported(text, read=5).table("readings")["time"].tolist() == [3, 6]


def test_a_shorter_sweep_of_a_family_ends_where_its_rows_do():
    assert imported("AV(1),AI(1),AV(2),AI(2)\n1,2,3,4\n5,6,7,8\n9,1,,\n", drive="AV(2)", read="AI(2)").readings == 2


def test_each_sheet_with_data_becomes_a_run(cli):
    names = ["Time", "AI", "AV"]
    workbook(Run2=[names, [1, 2, 3]], Calc=[], Settings=[["Step", 0.1, 0.2]], Run1=[names, [4, 0.125, 6]])
    assert "Run2, Run1" in cli("import", "book.xlsx", "--out", "one.h5", status=2).output
    second, first = import_files("book.xlsx", "runs", drive="AV", read="AI")
    assert (first.parameters["sheet"], first.shot(0).response["AI"].tolist(), second.readings) == ("Run1", [0.125], 1)
    assert "Settings: Step\t0.1\t0.2" in first.table("header")["text"]


def test_a_sheet_is_understood_as_its_csv_file_is():
    rows = [["Sample 3"], [], ["", "when", "I", 'a "b"\nc'], ["", "", "mA"], ["", datetime(2024, 3, 1), 1.234, "007"]]
    expected = {"when": ["2024-03-01"], "I (mA)": [1.234], 'a "b" c': ["007"]}
    assert contents(workbook(A=[[1, 2]], B=rows), sheet=("b",)) == expected


def test_a_list_of_devices_may_be_a_workbook():
    table = read_labelled_rows(workbook(A=[["device", "x"], ["007", 1.5]]), "b.xlsx", "devices", lambda _: True)
    assert table.rows == [{"device": "007", "x": "1.5"}]


def test_a_workbook_that_asks_for_all_memory_is_refused(monkeypatch):
    monkeypatch.setattr(contained, "_BASE_BYTES", 100e6)
    with xlsxwriter.Workbook("far.xlsx", {"constant_memory": True}) as book:
        sheet = book.add_worksheet()
        sheet.write(0, 0, 1)
        sheet.write(1_000_000, 90, 1)
    with pytest.raises(Refused, match="unpacks to far more"):
        contents(Path("far.xlsx").read_bytes())


def test_arrays_become_columns():
    data = saved(np.savez, t=[1, 2, 3], x=[[1, 2, 3], [4, 5, 6]], short=[7.5, 8], t_unit="ms", gain=5)
    assert contents(data) == {"t (ms)": [1, 2, 3], "x_0": [1, 2, 3], "x_1": [4, 5, 6], "short": [7.5, 8, None]}
    assert contents(saved(np.save, np.array([(1, 2.5)] * 2, "i4,f4"))) == {"f0": [1, 1], "f1": [2.5, 2.5]}


def test_a_pickle_among_the_arrays_is_never_unpacked():
    class Trap:
        def __reduce__(self):
            return Path.touch, (Path("ran").absolute(),)

    assert contents(saved(np.savez, x=[1, 2], trap=np.array([Trap()]))) == {"x": [1, 2]}
    with pytest.raises(Refused, match="pickle"):
        contents(saved(np.save, np.array([Trap()])))
    assert not Path("ran").exists()


def test_the_size_of_an_array_is_judged_before_it_is_read():
    header = saved(np.lib.format.write_array_header_1_0, {"descr": "<f8", "fortran_order": False, "shape": (10**9,)})
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("x.npy", header)
    with pytest.raises(Refused, match="1,000,000,000 rows"):
        contents(file.getvalue())


def test_a_mat_file_gives_the_fields_of_its_struct():
    struct = {"V": [0, 1], "I": np.array([[2.5], [3.5]]), "state": np.array(["on", "007"], object), "T": 4.2}
    data = saved(scipy.io.savemat, {"data": struct}, do_compression=True)
    assert contents(data) == {"V": [0, 1], "I": [2.5, 3.5], "state": ["on", "007"]}


def test_a_mat_file_of_version_7_3_reads_no_other_file():
    with h5py.File("other.h5", "w") as file:
        file["x"] = [[8.0, 9.0, 7.0]]
    with h5py.File("new.mat", "w", userblock_size=512) as file:
        file["x"], file["link"] = [[1.0, 2, 3], [4, 5, 6]], h5py.ExternalLink("other.h5", "x")
        file.create_dataset("raw", (1, 3), "u1", external=[(str(Path("other.h5").absolute()), 0, 3)])
    data = b"MATLAB 7.3".ljust(124) + b"\0\2IM" + Path("new.mat").read_bytes()[128:]
    assert contents(data) == {"x_0": [1, 2, 3], "x_1": [4, 5, 6]}


def test_one_bad_file_does_not_stop_the_others(cli):
    for name, text in {"a.csv": "V,I\n1,2\n", "b.csv": "V,J\n1,2\n", "c.csv": "V,I\n3,4\n", "~$c.csv": ""}.items():
        Path(name).write_text(text)
    output = cli("import", "*.csv", "--out", "runs", "--drive", "V", "--read", "I", status=2).output
    assert "b.csv: There is no column 'I'" in output
    assert "Imported 2 runs, and refused 1." in output
    assert [path.stem[-2:] for path in sorted(Path("runs").iterdir())] == ["_a", "_c"]
    assert "Give --out a folder" in cli("import", "a.csv", "c.csv", "--out", "one.h5", status=2).output


@pytest.mark.parametrize(("unit", "ohms"), [("kOhm", 1e3), ("KOHM", 1e3), ("MOhm", 1e6), ("mOhm", 1e-3), ("GΩ", 1e9)])
def test_resistances(unit, ohms):
    assert read_table(f"R ({unit})\n1.0\n".encode(), "r.csv").numbers("R", "ohm").tolist() == [ohms]


def test_megohms_in_capitals_are_not_taken_for_milliohms():
    with pytest.raises(Refused, match="MOHM"):
        read_table(b"R (MOHM)\n1.0\n", "r.csv").numbers("R", "ohm")
