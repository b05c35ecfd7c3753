import numpy as np
import pytest

import labrc
from labrc.common.meta import meta_value
from labrc.procedure import Job


@pytest.mark.parametrize(
    ("text", "value"),
    [("12", 12), ("-0.5", -0.5), ("5e-6", 5e-6), ("0", 0), ("0.0", 0.0), ('"12"', "12"), (" 7 ", 7)]
    + [(text, text) for text in ("007", "nan", "1e999", "1e-999", "1_000", "1,5", "5 um", "", "12345678901234567890")],
)
def test_only_what_is_written_as_a_number_becomes_one(text, value):
    assert repr(meta_value(text)) == repr(value)


def test_facts_are_stored_and_shown(cli):
    facts = ["--meta", "die=007", "--meta", "length=5e-6", "--meta=status=a=b, [red]c"]
    cli("run", "iv-sweep", "--points", 3, "--out", "a.h5", *facts)
    run = labrc.open_run("a.h5")
    assert (run.facts["meta"], run.status) == ({"die": "007", "length": 5e-6, "status": "a=b, [red]c"}, "finished")
    assert "die=007, length=5e-06, status=a=b, [red]c" in cli("show", "a.h5").stdout


def test_python_values_keep_their_type_through_a_replay():
    run = labrc.run("iv-sweep", points=3, meta={"lot": "12", "row": np.int64(3), "annealed": np.True_})
    assert repr(labrc.replay(run.path).facts["meta"]) == repr({"lot": "12", "row": 3, "annealed": True})


@pytest.mark.parametrize("meta", [["wafer"], ["=1"], ["a=1", "a=2"], {"a": [1]}, {1: 2}, 5])
def test_bad_facts_are_refused(meta):
    with pytest.raises(labrc.Refused, match="meta"):
        Job("iv-sweep", meta=meta)
