"""What holds for every emulator."""

import errno

import pytest

import labrc
from labrc.common.record import CrashSafeRecord
from support.cdaq import assert_safe
from support.pani import template


@pytest.mark.parametrize(
    ("name", "terminal"), [("keithley2400", "drain"), ("sefet", "drain"), ("pani", "x1h1p"), ("dnpu", "e0")]
)
def test_an_instrument_that_cannot_write_its_registers_down_still_plays_and_parks(monkeypatch, name, terminal):
    write = CrashSafeRecord.write

    def full_disk(record, values):
        if any(path.name.startswith("memory-") for path in record._files):
            raise OSError(errno.ENOSPC, "No space left on device")
        write(record, values)

    monkeypatch.setattr(CrashSafeRecord, "write", full_disk)
    with labrc.open_bench(template(name), emulate=True) as bench:
        read = "e3" if name == "dnpu" else terminal
        assert len(bench.play(labrc.plateaus({terminal: [0.3, 0.4]}, 0.1, read))) == 2
    assert_safe(bench)
