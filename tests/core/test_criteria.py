"""Typed conditions, as after --pass."""

import numpy as np
import pytest

from labrc import Refused
from labrc.common.criteria import Criterion

VALUES = {"ratio": 2e3, "v_set": 0.8, "T": np.float64(77.5), "gate": "XOR", "won": True, "a.3": 1, "lost": np.nan}
UNITS = {"v_set": "V", "T": "K"}


@pytest.mark.parametrize(
    ("text", "holds"),
    [
        ("ratio>1e3", True),
        (" ratio > 2e3 ", False),
        ("ratio≥2e3", True),
        ("1e3<ratio", True),
        ("500mV < v_set <= 0.8 V", True),
        ("1>v_set>900m", False),
        ("v_set>\N{MINUS SIGN}1", True),
        ("'T<78K'", True),
        ("gate=XOR AND won==yes && a.3!=0", True),
        ("gate='XOR and more'", False),
        ("gate>1", False),
        ("ratio=XOR", False),
        ("lost!=1", False),
        ("absent<1", False),
    ],
)
def test_a_condition_is_judged(text, holds):
    assert Criterion(text).holds(VALUES, UNITS) is holds


@pytest.mark.parametrize(
    "text",
    ["ratio", "", "ratio>", "ratio>>1", "ratio>v_set", "1<2", "0<ratio>1", "ratio>1 or won=1", "open('x','w')>1"],
)
def test_anything_else_is_refused(text):
    with pytest.raises(Refused, match="--pass"):
        Criterion(text, "--pass")


@pytest.mark.parametrize(
    ("text", "cause"),
    [("vset>1", "Did you mean 'v_set'"), ("v_set>1A", "number in V"), ("v_set>0,5", "decimal point"), ("T>1+1", "1+1")],
)
def test_names_and_units_are_checked_beforehand(text, cause):
    with pytest.raises(Refused) as refusal:
        Criterion(text).check(UNITS)
    assert cause in str(refusal.value)


def test_what_is_not_met_is_put_in_words():
    assert Criterion(["v_set>1V", "ratio>1", "lost<1"]).unmet(VALUES, UNITS) == [
        "v_set is 800 mV, not > 1V",
        "lost is missing, not < 1",
    ]
