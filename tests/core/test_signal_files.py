"""Levels that come from files."""

import struct
import wave
from pathlib import Path

import h5py
import numpy as np
import pytest
from scipy.io import wavfile

import labrc

LEVELS = np.sin(np.arange(300) / 10) * 0.9


@pytest.mark.parametrize("dtype", ["u1", "<i2", "<i4", "<f4", "<f8", "24 bits"])
def test_each_kind_of_wav_file_reads_with_a_full_scale_of_one(dtype):
    both = np.column_stack([-LEVELS, LEVELS])
    if dtype == "24 bits":
        with wave.open("a.wav", "wb") as file:
            file.setparams((2, 3, 8000, 0, "NONE", ""))
            file.writeframes((both * 2**23).astype("<i4").view("u1").reshape(-1, 4)[:, :3].tobytes())
    else:
        kind = np.dtype(dtype)
        scale = 1 if kind.kind == "f" else 2 ** (8 * kind.itemsize - 1)
        wavfile.write("a.wav", 8000, (both * scale + 128 * (dtype == "u1")).astype(kind))
    signal = labrc.read_signal("a.wav", channel=1)
    assert (signal.rate, len(signal)) == (8000, 300)
    np.testing.assert_allclose(signal[100:], LEVELS[100:], atol={"u1": 2**-7, "<i2": 2**-15}.get(dtype, 2e-7))


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda data: data[:-10], "cut short"),
        (lambda data: data[:20], "damaged"),
        (lambda data: data[:20] + struct.pack("<H", 85) + data[22:], "compressed"),
        (lambda data: data[:22] + bytes(2) + data[24:], "damaged header"),
        (lambda data: data[:40] + bytes(4), "no samples"),
        (lambda data: b"time,e0\n", "neither a WAV"),
        (lambda data: b"\x93NUMPY" + data, "array of numbers"),
    ],
)
def test_a_bad_file_is_refused_with_the_cause(change, words):
    wavfile.write("a.wav", 8000, (LEVELS * 1000).astype("<i2"))
    Path("a.wav").write_bytes(change(Path("a.wav").read_bytes()))
    with pytest.raises(labrc.Refused, match=words):
        labrc.sampled({"e0": "a.wav"})


def test_a_sound_is_never_played_at_another_rate_in_silence():
    wavfile.write("a.wav", 8000, LEVELS)
    assert labrc.sampled({"e0": 0.5 * labrc.read_signal("a.wav")}).rate == 8000
    with pytest.raises(labrc.Refused, match="have 8000 samples a second"):
        labrc.sampled({"e0": Path("a.wav")}, 16000)
    assert len(labrc.sampled({"e0": "a.wav"}, 16000, resample=True)) == 600


def test_long_levels_stay_in_their_file_and_are_not_played_once_they_have_changed():
    levels = np.sin(np.arange(1_100_000, dtype=np.float32) / 100) / 2
    np.save("a.npy", levels)
    with h5py.File("a.h5", "w") as file:
        file["a"] = levels
        for source in ("a.npy", np.load("a.npy", mmap_mode="r"), file["a"]):
            column = labrc.sampled({"e0": source}, 10e3)["e0"]
            assert isinstance(column, labrc.Signal)
            np.testing.assert_array_equal(column[65_000:200_000], levels[65_000:200_000])
        stimulus = labrc.sampled({"e0": file["a"]}, 10e3, "e3")
        file["a"][5] = 100.0
        with labrc.open_bench("sim-dnpu") as bench, pytest.raises(labrc.LabrcError, match="changed since"):
            bench.play(stimulus)
    assert bench.seconds == 0


def test_an_array_file_runs_no_code():
    np.save("a.npy", np.array([print], object))
    with pytest.raises(labrc.Refused, match="array of numbers"):
        labrc.read_signal("a.npy")
