import io
import wave
import zipfile

import numpy as np
import pytest

from labrc import Refused
from labrc.learning import speech

TONE = 1000 * np.sin(np.arange(800))


def archive(name="3_anna_0.wav", samples=TONE, rate=8000, channels=1, beside=b""):
    sound, folder = io.BytesIO(), io.BytesIO(beside)
    with wave.open(sound, "wb") as file:
        file.setparams((channels, 2, rate, 0, "NONE", ""))
        file.writeframes(samples.astype("<i2").tobytes())
    with zipfile.ZipFile(folder, "a") as file:
        file.writestr(name, sound.getvalue())
        if not beside:
            file.writestr("__MACOSX/._3_anna_0.wav", b"not a recording")
    return folder.getvalue()


@pytest.mark.parametrize("name", ["3_anna_0.wav", "fsdd-1.0.10/recordings/3_Anna_0.WAV", "recordings\\3_anna_0.wav"])
def test_recordings_are_found_in_any_folder(name):
    (found,) = speech.read_utterances(archive(name), 1)
    assert (found.digit, found.speaker, found.take) == (3, "anna", 0)
    assert found.sound == pytest.approx(TONE / TONE.std(), abs=0.01)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (archive(rate=44100), "44100 Hz"),
        (archive(channels=2), "2 channel"),
        (archive(samples=0 * TONE), "silent"),
        (archive("three.wav"), "no recording named"),
        (archive()[:500], "not a readable zip"),
        (archive("old/3_anna_0.wav", -TONE, beside=archive()), "same take, but differ"),
    ],
    ids=["rate", "stereo", "silent", "name", "cut", "twice"],
)
def test_other_recordings_are_refused_with_the_cause(data, cause):
    with pytest.raises(Refused, match=cause):
        speech.read_utterances(data, 1)


def test_a_copy_of_a_recording_counts_once():
    assert len(speech.read_utterances(archive("copy/3_anna_0.wav", beside=archive()), 5)) == 1


def test_takes_may_be_numbered_from_anywhere():
    data = archive("3_anna_100.wav", beside=archive("3_anna_60.wav", beside=archive("3_anna_7.wav")))
    assert [each.take for each in speech.read_utterances(data, 2)] == [7, 60]


def test_segments_share_a_frame_that_straddles_them():
    assert speech.segment_means(np.array([[0.0], [3.0], [6.0]]), 2) == pytest.approx([1, 5])
    assert speech.segment_means(np.array([[2.0]]), 4) == pytest.approx([2] * 4)


def test_a_tone_falls_in_its_mel_band():
    hertz = speech.mel_spaced(60, 3900, 26)[11]
    assert speech.mel_power(np.sin(2 * np.pi * hertz / 8000 * np.arange(2000))).mean(axis=0).argmax() == 10


def test_sections_vote_for_the_right_digit():
    rng = np.random.default_rng(0)
    digits, centres = np.tile(np.arange(10), 12), rng.standard_normal((10, 80))
    frames = [centres[digit] + rng.standard_normal((rng.integers(8, 12), 80)) for digit in digits]
    assert (speech.vote_by_sections(frames[:100], digits[:100], frames[100:]) == digits[100:]).all()
