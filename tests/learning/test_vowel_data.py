import numpy as np
import pytest

from labrc import Refused
from labrc.learning.clone_readouts import CloneReadouts, lost_input_share
from labrc.learning.input_layer import fit_discriminants
from labrc.learning.vowel_data import read_vowels
from support.formants import formant_rows, formant_table

ROWS = formant_rows()
CLEAN = read_vowels(formant_table(), "clean")


def changed(column, cell):
    return [[*ROWS[0][:column], cell, *ROWS[0][column + 1 :]], *ROWS[1:]]


def test_the_real_table_has_the_papers_recordings_and_split(dataset):
    table = read_vowels(dataset("hillenbrand/vowdata.dat").read_bytes(), "vowdata.dat")
    assert table.formants.shape == (1373, 14)
    assert np.bincount(table.labels).tolist() == [92, 106, 119, 114, 106, 110, 122, 110, 117, 126, 125, 126]
    parts = table.split(np.random.default_rng(0))
    assert [len(part) for part in parts] == [861, 256, 256]
    assert len(np.unique(np.vstack([part.formants for part in parts]), axis=0)) == 1373


def test_the_duration_is_no_feature():
    assert CLEAN.formants[0].tolist() == list(map(float, ROWS[0][2:]))


@pytest.mark.parametrize(
    "data",
    [
        *(formant_table(separator=separator) for separator in (",", ";", "\t", ", ", "   ")),
        formant_table(end="\n\n"),
        b"\xef\xbb\xbf" + formant_table() + b"\r\nSaved by J\xfcrgen",
        formant_table(ROWS[::-1]),
        formant_table([[f'"{cell.upper()}"' for cell in row] for row in ROWS], ","),
        formant_table([[row[0], *(f"{cell},0" for cell in row[1:]), ""] for row in ROWS], ";"),
    ],
    ids=lambda _: "",
)
def test_a_table_saved_another_way_reads_the_same(data):
    table = read_vowels(data, "other")
    assert np.array_equal(table.formants, CLEAN.formants) and np.array_equal(table.labels, CLEAN.labels)


@pytest.mark.parametrize("cell", ["0", "", "NA"])
def test_a_recording_with_an_unknown_frequency_is_left_out(cell):
    assert np.array_equal(read_vowels(formant_table(changed(6, cell), ","), "gap").formants, CLEAN.formants[1:])


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (formant_table(changed(4, "1,012")), "Line 5 .* '1,012'"),
        (formant_table(changed(4, "high")), "Line 5 .* 'high'"),
        (formant_table(changed(4, "")), "Line 5 .* 14 values"),
        (formant_table(changed(0, "x01ae")), "Line 5 .* name"),
        (formant_table([*ROWS, ROWS[0]]), "repeats the recording m00ae"),
        (formant_table(ROWS[:-35]), "5 complete recordings of 'ih'"),
        (formant_table().decode().encode("utf-16"), "UTF-8"),
        (b"PK\3\4\0\0" + b"1234 " * 20, "not plain text"),
        (b"", "0 vowels"),
    ],
    ids=lambda _: "",
)
def test_a_wrong_table_is_refused_with_its_cause(data, cause):
    with pytest.raises(Refused, match=cause) as refusal:
        read_vowels(data, "wrong")
    assert refusal.value.parameter == "data"


def test_training_spans_a_volt_either_way_and_nothing_passes_the_limit():
    layer = fit_discriminants(CLEAN, 2)
    levels = layer(CLEAN)
    assert levels.shape == (2, len(CLEAN), 2)
    assert np.allclose(levels.min(axis=1), -1) and np.allclose(levels.max(axis=1), 1)
    assert np.abs(layer(type(CLEAN)(CLEAN.formants * 50, CLEAN.labels, CLEAN.vowels))).max() == 1.1


def test_scattered_copies_keep_each_vowels_centre_and_spread():
    rows = np.tile(np.arange(len(CLEAN)), 30)
    copies = CLEAN.scattered(rows, 6, np.random.default_rng(0))
    assert np.allclose(copies.centres, CLEAN.centres[rows], atol=4)
    assert np.allclose(np.diag(copies.spread) / np.diag(CLEAN.spread), 1, atol=0.05)


def test_an_output_that_clips_carries_nothing():
    levels = np.random.default_rng(0).uniform(-1, 1, (200, 2))
    currents = 1e-8 * levels
    assert lost_input_share(levels, currents) < 1e-9
    currents[3, 1] = np.nan
    assert lost_input_share(levels, currents) == pytest.approx(0.5, abs=0.02)
    assert lost_input_share(levels, currents * np.nan) == 1

    labels, features = (levels[:, 1] > 0).astype(int), levels[None]
    readouts = CloneReadouts.fit((features, labels), (features, labels), features > [2, 0.8])
    assert readouts.used.tolist() == [[True, False]]
    assert np.mean(readouts.classify(features) == labels) < 0.65
