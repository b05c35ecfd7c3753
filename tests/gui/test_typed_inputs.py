"""Units, decimal commas and default levels in the window's form."""

from labrc.commands.command_lines import run_arguments
from labrc_gui import checks
from support.sefet import bench_file


def test_units_are_taken_and_a_decimal_comma_is_refused_beside_its_input(desk):
    desk.set_up("transfer", "sim-sefet", stop="800 mV", gate_voltages="1,5")
    field = desk.setup.form.fields["gate_voltages"]
    assert "1.5 or 1.0,5.0" in field.remark.text() and not desk.setup.run.isEnabled()
    desk.type(field.input, "500 mV, 1 V")
    desk.settle()
    assert desk.setup.accepted.entry.step.parameters == {"stop": 0.8, "gate_voltages": [0.5, 1.0]}


def test_a_default_counts_as_typed_only_once_it_has_been_typed(desk):
    def verdict():
        desk.settle()
        return checks.check(desk.setup._step().model_copy(update={"bench": str(bench_file())}))

    desk.set_up("pulse-stream", "sim-sefet", one="0.8")
    form = desk.setup.form
    assert "reset_voltage" in verdict().faults
    desk.type(form.fields["reset_voltage"].input, form.fields["reset_voltage"].default)
    assert "--reset-voltage=-3.0" in run_arguments(verdict().entry.step)
    form.fill({"one": 0.8, "reset_voltage": -3.0})  # as from a past run, which holds its defaults too
    assert "reset_voltage" in verdict().faults
