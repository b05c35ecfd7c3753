"""The acceptance test passes on sound benches, and names the cause on those that are not."""

import json
from pathlib import Path

import pytest

import labrc
from labrc.bench import Control, check_bench
from labrc.bench.acceptance import trials
from labrc.hardware.emulation import read_trace
from support.acceptance import SHOT_TRIALS, accept, bench_file, only_problem


@pytest.mark.parametrize(
    ("template", "ohms"),
    [("sefet", "1k"), ("dnpu", "2M"), ("daq", 1e3), ("pani", "10 kohm"), ("keithley2450", 1e3), ("keithley2600", 1e3)],
)
def test_a_sound_bench_passes_each_trial_within_its_limits(template, ohms):
    report = accept(template, ohms, only=SHOT_TRIALS)
    verdicts = {finding.subject: finding.verdict for finding in report.findings}
    assert report.passed, report.problems
    assert {name.replace("-", " ") for name in SHOT_TRIALS} <= verdicts.keys()
    assert verdicts["compliance"] == ("note" if template == "daq" else "ok")
    assert not report.keys_to_set
    terminals = labrc.open_bench(bench_file(template), emulate=True).terminals
    trace = read_trace(bench_file(template))
    assert not trace.violations(terminals) and not trace.away(terminals)


def test_the_command_kills_a_program_and_saves_the_whole_conversation(cli, caplog):
    words = ("--emulate", "--resistor", "1k", "--only", "killed-owner,level-after-a-list", "--out", "report.json")
    assert "its guardian saw rest" in cli("bench", "check", bench_file("memristor"), *words).stdout
    assert not [record.message for record in caplog.records if record.levelname == "WARNING"]
    report = json.loads(Path("report.json").read_text(encoding="utf-8"))
    assert report["passed"] and report["resistor"] == {"ohms": 1e3, "source": "top", "meter": "top", "level": 1.0}
    messages = [tuple(line[1:]) for line in report["conversation"]]
    asked = next(place for place, (_, kind, text) in enumerate(messages) if kind == "sent" and "*IDN?" in text)
    assert messages[asked + 1][:2] == ("smu", "received") and "B2902A" in messages[asked + 1][2]
    assert ("", "trial", "gain and sign") in messages
    killed, guardian = (place for place, (_, kind, _) in enumerate(messages) if kind == "program")
    assert ("killed on purpose" in messages[killed][2], messages[guardian][2]) == (True, "the guardian")
    assert any(kind == "sent" and "INIT" in text for _, kind, text in messages[killed:guardian])
    seconds = [line[0] for line in report["conversation"]]
    assert messages[guardian + 1][:2] == ("smu", "sent") and seconds[guardian - 1] < seconds[guardian + 1]
    assert seconds[guardian + 1 :] == sorted(seconds[guardian + 1 :])


@pytest.mark.parametrize(
    ("template", "ohms", "sim", "words"),
    [
        ("memristor", 1e3, {"fault": "open"}, "Open, or the sample is still in place"),
        ("memristor", 1e3, {"fault": "short"}, "Shorted"),
        ("memristor", 1e3, {"ohms": 1e4}, "It reads 0.1 times"),
        ("memristor", 1e3, {"model": "rram"}, "Take the sample out"),
        ("dnpu", 2e6, {"amplification": -1}, "The sign is wrong"),
        ("dnpu", 2e6, {"amplification": 0.1}, "set gain = 1e-06 for e3"),
        ("dnpu", 2e6, {"noise": 1.0, "amplification": 0.3}, "The noise hides"),
    ],
)
def test_what_is_not_the_resistor_gets_only_gentle_levels(template, ohms, sim, words):
    problem = only_problem(report := accept(template, ohms, sim=sim))
    assert problem.subject == "gain and sign" and words in problem.text
    assert report.findings[-1] == problem and not report.assumptions
    source = report.facts["resistor"]["source"]
    terminal = labrc.open_bench(bench_file(template), emulate=True).terminals[source]
    levels = read_trace(bench_file(template))[source][1]
    assert 0 < abs(levels).max() <= 1.001 * (terminal.probe or terminal.range[1] / 10)


def test_a_small_error_of_gain_is_a_problem_and_the_test_goes_on():
    report = accept("dnpu", 2e6, sim={"amplification": 1.1}, only=["second-shot"])
    assert "set gain = 9.09e-08" in only_problem(report).text
    assert report.findings[-1].subject == "second shot"


def test_a_slow_amplifier_gets_a_settling_time_that_cures_it(cli):
    words = ("--emulate", "--resistor", "2M", "--only", "lag", "--sim", "settling=0.003")
    printed = cli("bench", "check", path := bench_file("dnpu"), *words, status=1).stdout
    assert "set settle = 0.016 inside the braces of e3 under [terminals]" in printed
    assert "not the whole acceptance test. Left out: second-shot" in printed
    path.write_text(path.read_text(encoding="utf-8").replace("e3 = {", "e3 = { settle = 0.016,", 1), encoding="utf-8")
    cli("bench", "check", path, *words, "--out", "cured.json")


def test_an_instrument_that_fails_is_not_blamed_on_the_gain():
    assert only_problem(accept("sefet", 1e3, sim={"inject": "unplug@1"})).subject == "an instrument"


def test_a_voltmeter_says_that_it_cannot_see_the_resistance():
    report = accept("daq", 1e3, sim={"fault": "short"}, only=["lag"])
    assert any("cannot tell the resistor from another, or from a short" in each.text for each in report.findings)


def test_a_wrong_overhead_is_measured():
    path = bench_file("dnpu")
    text = path.read_text(encoding="utf-8").replace('driver = "cdaq"', 'driver = "cdaq"\noverhead = 0.5')
    path.write_text(text, encoding="utf-8")
    report = check_bench(path, emulate=True, resistor=2e6, only=["overheads"])
    assert report.passed and report.keys_to_set == {"instruments.daq.overhead": pytest.approx(0.032, abs=0.01)}


@pytest.mark.parametrize("trial", ["second-shot", "level-after-a-list", "abort"])
def test_a_trial_fails_if_the_readings_stop_following(trial, monkeypatch):
    """The resistor is taken for sound, and from then on reads as if the output had stuck."""
    monkeypatch.setattr(trials.Trials, "_shares", lambda self, response: response.time * 0 + 1.0)
    assert only_problem(accept("memristor", 1e3, only=[trial])).subject == trial.replace("-", " ")


def test_an_instrument_that_ignores_its_compliance_fails(monkeypatch):
    from labrc_sim.specimen import Specimen

    apply = Specimen.apply

    def unlimited(self, *arguments, compliance=None, **options):
        return apply(self, *arguments, compliance=dict.fromkeys(compliance or {}, 1.0), **options)

    monkeypatch.setattr(Specimen, "apply", unlimited)
    assert "does not protect" in only_problem(accept("keithley2450", 1e3, only=["compliance"])).text


def test_a_current_source_is_tried_with_currents():
    path = bench_file("keithley2450")
    text = path.read_text(encoding="utf-8").partition("[terminals.top]")[0]
    keys = 'drive = 1\nread = 1\nforce = "current"\nrange = [-1e-3, 1e-3]\nslew = "step"\ncompliance = 2.0\n'
    path.write_text(f"{text}[terminals.top]\n{keys}", encoding="utf-8")
    report = check_bench(path, emulate=True, resistor=2e3, only=SHOT_TRIALS)
    assert report.passed and report.facts["resistor"]["level"] == pytest.approx(5e-4)
    assert "Asked to stop at 500 mV" in next(each.text for each in report.findings if each.subject == "compliance")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--resistor", "0"], "cannot have 0"),
        (["--resistor", "4,7k"], "Cannot read the resistance"),
        (["--resistor", "1 V"], "Cannot read the resistance"),
        (["--resistor", "1k"], "Use a resistor of about 2 MΩ"),
        (["--resistor", "1k"], "1 kΩ is too small"),
        (["--resistor", "1e12"], "is too large"),
        (["--resistor", "2M", "--between", "e3,e0"], "--between e0,e3"),
        (["--resistor", "2M", "--between", "e0,e2"], "another wiring with --wiring"),
        (["--resistor", "2M", "--between", "e3"], "driven terminal"),
        (["--resistor", "2M", "--between", "e0,e1"], "can read a resistor on e0"),
        (["--resistor", "2M", "--only", "lags"], "lag"),
        (["--only", "lag"], "Add --resistor"),
    ],
)
def test_bad_input_is_refused_before_anything_is_opened(cli, words, message):
    assert message in cli("bench", "check", bench_file("dnpu"), "--emulate", *words, status=2).output
    assert not list(Path().glob("*.json"))


def test_on_hardware_the_operator_is_first_asked_to_take_the_sample_out():
    def refuse(request):
        raise labrc.Refused(request)

    with pytest.raises(labrc.Refused, match=r"Take the sample out.*2 MΩ between e0 and e3"):
        check_bench(bench_file("dnpu"), resistor=2e6, control=Control(refuse))
