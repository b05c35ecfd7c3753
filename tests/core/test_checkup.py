import json
from pathlib import Path

import pytest

from labrc import registry
from labrc.bench.bench_file import BenchFile
from labrc.bench.checkup import check_bench
from labrc_sim.emulators.daqmx import converters
from labrc_sim.specimen import Specimen
from support.cdaq import assert_safe, bench_file, emulated


def problems(*edits, **sim):
    report = check_bench(bench_file(*edits), emulate=True, sim=sim, wiring="direct")
    return {finding.subject: finding.text for finding in report.problems}


@pytest.mark.parametrize("template", sorted(registry.entries("templates")))
def test_every_template_prints_and_loads(cli, template):
    assert not BenchFile(cli("bench", "new", template).stdout, template).simulated


def test_new_overwrites_nothing_and_names_the_templates(cli):
    cli("bench", "new", "dnpu", "--out", "mine.toml")
    assert "Cannot create mine.toml" in cli("bench", "new", "dnpu", "--out", "mine.toml", status=2).output
    assert "Did you mean 'dnpu'" in cli("bench", "new", "dnpi", status=2).output


def test_the_template_passes_as_it_is_and_the_report_has_the_figures(cli):
    assert "No problem found" in cli("bench", "check", bench_file(), "--emulate", "--out", "report.json").output
    report = json.loads(Path("report.json").read_text(encoding="utf-8"))
    values = {key: value for finding in report["findings"] for key, value in finding["values"].items()}
    assert values["lag"] == pytest.approx(148.5e-6, rel=0.02)
    assert values["noise"] == pytest.approx(0.1e-9, rel=0.3)
    assert report["simulated"]
    assert report["instruments"]["daq"]["outputs"]["model"] == "NI 9264"
    assert abs(assert_safe(emulated())["e0"][1]).max() == pytest.approx(0.3, abs=1e-3)


def test_one_broken_cable_is_named(monkeypatch):
    apply = Specimen.apply

    def without_e5(self, levels, *rest, **settings):
        return apply(self, {**levels, "e5": 0 * levels["e5"]}, *rest, **settings)

    monkeypatch.setattr(Specimen, "apply", without_e5)
    found = problems()
    assert list(found) == ["e5"]
    assert found["e5"].startswith("Open")


def test_a_short_is_found_at_a_tenth_of_the_probe(cli):
    output = cli("bench", "check", bench_file(), "--emulate", "--sim", "fault=short", status=1).output
    assert "Shorted" in output
    assert abs(assert_safe(emulated())["e0"][1]).max() < 0.031


def test_saturation_and_trips():
    sensitive = ("gain = 100e-9", "gain = 10e-9"), ("full_scale = 400e-9", "full_scale = 40e-9")
    assert problems(*sensitive)["e2"].startswith("Saturated")
    assert "probing stopped" in problems(("# trip_clipping", "trip_clipping"), fault="short")["e0"]


def test_a_lag_that_the_module_does_not_report_is_measured_and_can_be_set(monkeypatch):
    plain = converters._filter_weights
    monkeypatch.setattr(converters, "_filter_weights", lambda *filter: [0.0] * 8 + list(plain(*filter)))
    assert "Set lag = 0.0009" in problems()["daq"]
    assert not problems(("rate = 10000", "rate = 10000\nlag = 0.00095"), ("settle = 0.002", "settle = 0.0"))


def test_an_instrument_that_fails_is_a_finding_with_a_saved_report(cli):
    cli("bench", "check", bench_file(), "--emulate", "--sim", "inject=reserved", "--out", "r.json", status=1)
    assert "reserved" in Path("r.json").read_text(encoding="utf-8")


def test_probing_keeps_within_a_short_max_away():
    text = registry.read_toml("templates", "memristor").replace("[terminals.top]", "[terminals.top]\nmax_away = 0.5")
    Path("lab.toml").write_text(text, encoding="utf-8")
    assert not check_bench("lab.toml", emulate=True).problems
