"""The bench check on a cell that is not formed yet, whose current is far under the range of its compliance."""

import pytest

from labrc import registry
from labrc.bench.bench_file import BenchFile
from labrc.bench.checkup import check_bench


@pytest.mark.parametrize("template", ["memristor", "keithley2600"])
@pytest.mark.parametrize("fault", [{}, {"fault": "open"}])
def test_it_is_told_from_a_lifted_probe(template, fault):
    text = registry.read_toml("templates", template).replace("timeout = 3.0", "timeout = 30.0")
    report = check_bench(BenchFile(text, template, sim=fault), emulate=True)
    assert report.passed == (not fault) == any("barely conducts" in finding.text for finding in report.findings)
