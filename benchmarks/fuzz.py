"""Fuzz one of labrc's own parsers with atheris (`pip install atheris`; Linux or macOS).

    python benchmarks/fuzz.py table --seconds 60 [SAMPLE...]

Each input must be read or refused. One that raises anything else is saved in --out, once for each place in the code,
and the search goes on. One that takes over 10 s or 2 GB ends it. The exit status is 1 if any was found.
"""

from __future__ import annotations

import argparse
import io
import logging
import os
import struct
import sys
import tempfile
import time
import traceback
import warnings
import zipfile
import zlib
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["labrc.files", "labrc.runfile", "labrc.learning.checkpoint"]):
    from labrc import Refused
    from labrc.files.importing.roles import ColumnFlags, assign_roles
    from labrc.files.importing.shots import ImportedShots
    from labrc.files.signals import signal_channels
    from labrc.files.tables.labelled import read_labelled_rows
    from labrc.files.tables.reader import read_table
    from labrc.learning.checkpoint import OLD_TORCH_MAGIC, read_checkpoint
    from labrc.runfile import journal
    from labrc.runfile.indexed import IndexedJournal
    from labrc.runfile.paths import JOURNAL_MAGIC

LVM = b"LabVIEW Measurement\t\n"
BETWEEN_RECORDS = b"\n@@\n"
TENSOR = (
    b"\x80\x02}X\x01\x00\x00\x00wctorch._utils\n_rebuild_tensor_v2\n((X\x07\x00\x00\x00storagectorch\nFloatStorage\n"
    b"X\x01\x00\x00\x000X\x03\x00\x00\x00cpuK\x02tQK\x00K\x02\x85K\x01\x85\x89ccollections\nOrderedDict\n)RtRs."
)
TABLES = [
    b"Sample 3\nTime (ms);V_G (mV);I\n0;1,5;2\n1;2,5;#N/A\nEnd\n",
    b'# t V I\n0 1 "2"\n1 2 3e-9\n',
    b"X,CH1,Start,Increment,\nSequence,Volt,-2,0.5\n2,0.5,\n3,1.5,\n",
    b"CH1(V),t0 =-1s, tInc = 5e-01,\n0.5,\n1.5,\n",
    b"Horizontal Units,s\nVertical Units,V,A\nTIME,CH1,CH2\n-1,0.5,4\n0,1.5,5\n",
    b"Record Length,2,,0,0.5,,Record Length,2,,0,4\nSource,CH1,,1,1.5,,Source,CH2,,1,5\n",
    b"Reading,Unit,Source Limit,Time,Fractional Seconds\n1,Amp DC,T,22:13:20,.25\n2,Amp DC,F,22:13:21,.5\n",
    b'# g\ti\n# "Gate (mV)"\t"X"\n# 2\n0\t1\n1\t2\n',
    b"TestParameter, Channel.VName, V\nDimension1, 2\nDataName, V, I\nDataValue, 0, 1\nDataValue, 1, 2\n",
    b"device,x,y\nA1,0,1.5\n007,1,2\nTotal,1,3\n",
]


def table(data: bytes) -> None:
    sheet = read_table(data, "table")
    ImportedShots.of(sheet, assign_roles(sheet, ColumnFlags(drive=("a=1",), read=("b=2",))))


def device_list(data: bytes) -> None:
    found = read_labelled_rows(data, "devices", "devices", lambda cells: "device" in cells)
    for row in found.rows:
        list(map(found.value, row.values()))


def lvm(data: bytes) -> None:
    read_table(LVM + data, "table.lvm")


def wav(data: bytes) -> None:
    for channel in signal_channels("sound.wav", data)[:2]:
        channel[:100]


def checkpoint(data: bytes) -> None:
    """The input is the pickle, which goes into both of PyTorch's containers."""
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("a/data.pkl", data)
        archive.writestr("a/data/0", bytes(8))
    old = OLD_TORCH_MAGIC + b"K\1.}." + data + b"]X\1\0\0\x000a." + bytes(16)
    read_checkpoint(old if len(data) % 2 else file.getvalue())


def read_journal(data: bytes) -> None:
    """The input is the payloads. They get right checksums, or the first change would end every reading."""
    closing, *records = (struct.pack("<II", len(p), zlib.crc32(p)) + p for p in data.split(BETWEEN_RECORDS))
    body = b"".join(records)[: -1 if len(data) % 7 == 0 else None]
    Path("run.h5.journal").write_bytes(JOURNAL_MAGIC + closing.ljust(journal.SLOT_BYTES, b"\0") + body)
    found = IndexedJournal(Path("run.h5"), check_samples=True)
    found.reader.ending(), found.reader.is_whole()
    for each in found.tables.values():
        for name in each.names:
            each.read(name)


JOURNAL = [
    b'\0\0\0\0{"status":"finished","journal_bytes":9000}',
    b'\0\0\0\0{"facts":{"id":"a","results":{"x":1}}}',
    b'\0\0\0\0{"table":"t","units":{"x":"V"}}',
    b'\0\0\0\0{"layout":1,"table":"t","columns":[["x","<f8",[]],["w","<U1",[2]]]}',
    b"\1\0\0\0" + bytes(32),
    b'\0\0\0\0{"layout":2,"table":"t","columns":[["x","<i2",[]]]}',
    b"\2\0\0\0\1\0",
    b'\xff\xff\xff\xff["0/a",0,1,"<f8",[],1,0,0,false,null]\n' + bytes(8),
    b'\xff\xff\xff\xff["0/a",1,1,"<f8",[],2,0,0,true,null]\n',
]
SEGMENT = b"Y_Unit_Label\tV\nX0\t0\t\nDelta_X\t0,5\t\n***End_of_Header***\nX_Value\tU\tComment\n\t1,5\ta\\09b\n\t2\n"
SOUND = b"RIFF(\0\0\0WAVEfmt \x10\0\0\0" + struct.pack("<HHIIHH", 1, 1, 8000, 16000, 2, 16) + b"data\4\0\0\0abcd"
PARSERS = {
    "table": (table, TABLES),
    "devices": (device_list, TABLES[-1:]),
    "lvm": (lvm, [SEGMENT, SEGMENT + b"\n" + SEGMENT.replace(b"\n\t", b"\n0\t")]),
    "wav": (wav, [SOUND]),
    "checkpoint": (checkpoint, [TENSOR]),
    "journal": (read_journal, [BETWEEN_RECORDS.join(JOURNAL)]),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parser", choices=PARSERS)
    parser.add_argument("samples", nargs="*", type=Path, help="further files to start from")
    parser.add_argument("--seconds", type=float, default=60, help="of processor time")
    parser.add_argument("--out", type=Path, help="by default, a new temporary folder")
    asked = parser.parse_intermixed_args()
    read, seeds = PARSERS[asked.parser]
    seeds = [*seeds, *(path.read_bytes() for path in asked.samples)]
    out = (asked.out or Path(tempfile.mkdtemp(prefix="fuzz-"))).absolute()
    (out / "corpus").mkdir(parents=True, exist_ok=True)
    os.chdir(out)
    for number, seed in enumerate(seeds):
        Path(f"corpus/seed-{number}").write_bytes(seed)
    logging.disable()
    warnings.simplefilter("ignore")
    faults: set[str] = set()
    tried, end = 0, time.process_time() + asked.seconds

    def attempt(data: bytes) -> None:
        nonlocal tried
        tried += 1
        try:
            read(data)
        except Refused:
            pass
        except Exception as error:
            frame = [each for each in traceback.extract_tb(error.__traceback__) if "labrc" in each.filename][-1]
            if (fault := f"{type(error).__name__}-{Path(frame.filename).stem}-{frame.lineno}") not in faults:
                faults.add(fault)
                Path(fault).write_bytes(data)
                print(f"{out / fault}: {str(error)[:200]}")
        if time.process_time() > end:
            print(f"{asked.parser}: {tried:,} inputs, {len(faults)} faults", flush=True)
            os._exit(bool(faults))  # libFuzzer has no other way out

    limits = ["-max_len=2000", "-timeout=10", "-rss_limit_mb=2000", "-verbosity=0"]
    atheris.Setup([sys.argv[0], "corpus", *limits], attempt)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
