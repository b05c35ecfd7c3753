"""Inputs that benchmarks/fuzz.py found. Each once ended in a traceback or took far too long."""

import struct
import zlib
from pathlib import Path

import pytest

import labrc
from labrc.files import read_table
from labrc.learning.checkpoint import OLD_TORCH_MAGIC, read_checkpoint
from labrc.runfile.journal import SLOT_BYTES
from labrc.runfile.paths import JOURNAL_MAGIC

JSON, BLOCK = b"\0\0\0\0", b"\xff\xff\xff\xff"
LAYOUT = JSON + b'{"layout":1,"table":"t","columns":[["x","%s",[]]]}'


def framed(payload):
    return struct.pack("<II", len(payload), zlib.crc32(payload)) + payload


@pytest.mark.parametrize(
    ("closing", "records"),
    [
        (JSON + b"7", []),
        (JSON + b'{"status":\x85}', []),
        (b"", [JSON + b'{"facts":']),
        (b"", [JSON + b'{"facts":"text"}']),
        (b"", [JSON + b'{"units":{}}']),
        (b"", [b"\1\0\0\0" + bytes(8)]),
        (b"", [LAYOUT % b"<f1"]),
        (b"", [LAYOUT % b"O"]),
        (b"", [LAYOUT % b"<f8", b"\1\0\0\0abc"]),
        (b"", [LAYOUT % b"<U1", b"\1\0\0\0\xff\xff\xff\xff"]),
        (b"", [BLOCK + b'["0/a",0,0,"<f8",[],1,0,0,null,null]\n']),
        (b"", [BLOCK + b'["0/a",0]\n']),
        (b"", [BLOCK + b'["0/a",null,0,"<f8",[],1,0,0,false,null]\n']),
    ],
)
def test_a_journal_with_right_checksums_and_wrong_records_is_refused(closing, records):
    body = b"".join(map(framed, [JSON + b'{"facts":{"id":"a","procedure":"p","status":"running"}}', *records]))
    Path("run.h5.journal").write_bytes(JOURNAL_MAGIC + framed(closing).ljust(SLOT_BYTES, b"\0") + body)
    with pytest.raises(labrc.Refused, match="not a journal that this labrc reads"):
        labrc.open_run("run.h5")


def test_a_level_of_kilovolts_is_refused_with_its_line():
    Path("in.csv").write_text("a,I\n0,1\n35021,2\n")
    with pytest.raises(labrc.Refused, match=r"line 3.*--unit 'a=mV'"):
        labrc.import_files("in.csv", drive="a", read="I")


def test_labview_names_with_another_separator_are_refused():
    with pytest.raises(labrc.Refused, match="line 2: the names of the columns"):
        read_table(b"LabVIEW Measurement\t\nX_Value;U\n0;1\n", "a.lvm")


@pytest.mark.parametrize("body", [b"}r\xff\xff\xff\x3f.", b"})" + b"2\x86" * 60 + b"K\1s."], ids=["memo", "tuples"])
def test_a_small_checkpoint_cannot_exhaust_the_computer(body):
    with pytest.raises(labrc.Refused, match=r"does not have|nested too deeply"):
        read_checkpoint(OLD_TORCH_MAGIC + b"K\1.}." + body)
