"""Files in the layouts of EasyEXPERT, LabVIEW, PyMeasure and brains-py."""

import io

import numpy as np
import pytest
from nptdms import ChannelObject, TdmsWriter

from labrc import Refused
from labrc.files.tables import read_table

RECORD = """SetupTitle, Output
TestParameter, Channel.IName, Id, Ig
TestParameter, Channel.VName, Vd, Vg
MetaData, TestRecord.Remarks, #12 "wide
AnalysisSetup, Analysis.Setup.Vector.List.Datum.Name, Ron, Vd
AnalysisSetup, Analysis.Setup.Vector.List.Datum.Unit, ohm mm, V
Dimension1, 2, 2, 2
Dimension2, 2, 2, 2
DataName, Vd, Id, Ron
DataValue, 0, 1E-12,\x20
DataValue, 0.5, 2.5E-06, 7
DataValue, 0, 3E-12,\x20
DataValue, 0.5, 4E-06, 8"""
LVM = "LabVIEW Measurement\t\nSeparator\tTab\nDecimal_Separator\t,\nX_Columns\tNo\n***End_of_Header***\t\n"
SEGMENT = """\t
Channels\t2\t\t
Y_Unit_Label\tVolts\tmA\t
X_Dimension\tTime\tTime\t
X0\t{0}\t{0}\t
Delta_X\t2,5E-1\t2,5E-1\t
***End_of_Header***\t\t\t
X_Value\tGate (set)\tDrain\tComment
\t1,250\t2,000{1}
\tNaN\t-4,500
"""


def read(text):
    return read_table(text.encode(), "file")


def test_easyexpert_units_are_matched_by_name():
    sheet = read("\ufeff\n" + RECORD)
    assert sheet.units == {"Vd": "V", "Id": "A", "Ron": "ohm mm"}
    np.testing.assert_array_equal(sheet.columns["Ron"], [np.nan, 7, np.nan, 8])
    assert (sheet.breaks, sheet.lines[0]) == ([2], 11)
    assert 'MetaData, TestRecord.Remarks, #12 "wide' in sheet.notes


def test_easyexpert_records_follow_each_other():
    sheet = read(RECORD + "\n" + RECORD.replace("DataName, Vd, Id", "DataName, Vd, Ig"))
    np.testing.assert_array_equal(sheet.columns["Ig"], [np.nan] * 4 + [1e-12, 2.5e-6, 3e-12, 4e-6])
    assert (sheet.breaks, sheet.lines[-1]) == ([2, 4, 6], 26)


def test_easyexpert_saved_again_by_a_german_spreadsheet():
    sheet = read(RECORD.replace(", ", ";").replace("0.5", "0,5").replace("2.5", "2,5").replace("\n", ";;\r\n"))
    assert sheet.columns["Id"].tolist() == [1e-12, 2.5e-6, 3e-12, 4e-6]
    assert sheet.names == ["Vd", "Id", "Ron"]


def test_lvm_segments_with_implied_times_and_comments():
    special = "***Start_Special***\nPacket_Notes\n12\n***End_Special***\n"
    sheet = read(LVM + SEGMENT.format("0,0", "") + special + SEGMENT.format("1,0E+1", '\t5" wafer\\2C cold'))
    assert sheet.units == {"time": "s", "Gate (set)": "Volts", "Drain": "mA", "Comment": ""}
    assert sheet.columns["time"].tolist() == [0, 0.25, 10, 10.25]
    np.testing.assert_array_equal(sheet.columns["Gate (set)"], [1.25, np.nan] * 2)
    assert sheet.columns["Comment"].tolist() == ["", "", '5" wafer, cold', ""]
    assert sheet.lines.tolist() == [14, 15, 28, 29]


def test_lvm_with_commas_and_a_time_for_each_channel():
    header = "LabVIEW Measurement,\nSeparator,Comma\n***End_of_Header***,\n,\nY_Unit_Label,Volts,,g,\n"
    sheet = read(header + "X_Value,U,X_Value,a,Comment\n0.0,1.5,0.0,2.5\n0.1,3.5,,\n")
    assert sheet.units == {"X_Value": "s", "U": "Volts", "X_Value 2": "s", "a": "g"}
    np.testing.assert_array_equal(sheet.columns["a"], [2.5, np.nan])


def test_a_bad_cell_of_an_lvm_file_is_refused():
    with pytest.raises(Refused, match="line 15, column 'Drain'"):
        read(LVM + SEGMENT.format("0", "").replace("-4,500", "-4,5x0"))


def tdms(*channels):
    with TdmsWriter(buffer := io.BytesIO()) as writer:
        writer.write_segment(channels)
    return buffer.getvalue()


def test_tdms_groups_lengths_and_times():
    timing = {"wf_increment": 0.5, "wf_start_offset": 1.0, "unit_string": "mV"}
    data = tdms(
        ChannelObject("a", "gate", np.array([1.0, 2.0, 3.0]), timing),
        ChannelObject("b", "count", np.array([7, 8], np.int16)),
        ChannelObject("b", "when", np.array(["2024-03-29T14:05:00"], "datetime64[us]")),
    )
    sheet = read_table(data, "file")
    assert sheet.units == {"time": "s", "a/gate": "mV", "b/count": "", "b/when": ""}
    assert sheet.columns["time"].tolist() == [1, 1.5, 2]
    np.testing.assert_array_equal(sheet.columns["b/count"], [7, 8, np.nan])
    assert sheet.columns["b/when"][0].startswith("2024-03-29T14:05:00")
    assert "differ in length" in sheet.remarks[0]


def test_a_cut_tdms_file_says_so():
    data = tdms(ChannelObject("a", "x", np.arange(100.0)))
    sheet = read_table(data[:-80], "file")
    assert sheet.rows == 90
    assert sheet.remarks
    with pytest.raises(Refused):
        read_table(data[:50], "file")


def test_pymeasure_results():
    sheet = read("#Procedure: <a.B>\n#Parameters:\n#\tDelay: 0.5 s\n#Data:\nVoltage (V),Current (A)\n1,2e-3\n")
    assert (sheet.kind, sheet.units) == ("PyMeasure results", {"Voltage": "V", "Current": "A"})
    assert "#\tDelay: 0.5 s" in sheet.notes


@pytest.mark.parametrize(
    ("name", "rows", "first", "last"),
    [
        ("measured/oect-hysteresis/Example.csv", 122, [-0.2, -6.08e-4, -1.5], [-0.2, -6.06e-4, -1.5]),
        (
            "measured/oect-uw/transient/03_400um_-0.8V_cycles.txt",
            1719,
            [0, 0, -4.1e-9],
            [604641.2138938904, 0, -6.1e-9],
        ),
        (
            "measured/oect-uw/full_device/01/uc1_4000um_kpf6_output_0.txt",
            15,
            [-0.7, -7.421585e-5],
            [-0.7, -5.167966e-6],
        ),
        ("measured/reram-loops/loops.csv", 31350, [0, 0.0410000136733], [99, 0.0420000136946]),
        ("measured/dnpu-samples/IO.dat", 100, [1.459155902616469935e-02], [5.186172726559358237e-01]),
    ],
)
def test_real_files(dataset, name, rows, first, last):
    sheet = read_table(dataset(name).read_bytes(), name)
    assert sheet.rows == rows
    assert sheet.matrix(range(len(first)))[[0, -1]].tolist() == [first, last]
