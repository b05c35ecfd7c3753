"""The analyses that `labrc analyse` knows, and the settings that they take."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from labrc.analysis.findings import Columns, Findings
from labrc.common.quantities import to_number
from labrc.errors import Refused, unknown
from labrc.reporting import cell_reports, inputs, synapse_reports, transport_reports
from labrc.reporting.report import Report
from labrc.reporting.run_data import RunData, to_kelvin
from labrc.runfile.run import Run

_COLUMNS = {
    "loops": ("voltage", "current"),
    "states": ("r_low", "r_high"),
    "decays": ("time", "conductance", "read_voltage"),
    "plasticity": ("conductance",),
    "pairs": ("interval", "first", "second"),
    "timings": ("delay", "change"),
    "transfer": ("gate", "current"),
}


@dataclass(frozen=True)
class Kind:
    """One analysis that `labrc analyse` offers: how it is called, and how its results are shown and compared.

    table:    where its procedure records the readings.
    figures:  the results that are compared from device to device.
    working:  the verdicts of a device that counts in that comparison.
    analyse:  gives the findings of one run; or, with `readings`, of what that has gathered from any number of runs.
    related:  the analyses to try on a run that does not suit this one.
    """

    report: type[Report]
    table: str
    settings: tuple[str, ...]
    figures: tuple[str, ...]
    working: tuple[str, ...]
    analyse: Callable[[Any, Mapping[str, Any]], Findings]
    readings: Callable[[RunData, Mapping[str, Any]], Columns] | None = None
    related: tuple[str, ...] = ()

    def table_in(self, run: Run) -> str:
        """The name of the table that this analysis's procedure records, if the run has it, and else "".

        The columns are checked too, since another procedure's table may have the same name.
        """
        is_there = self.table in run.own_tables and set(_COLUMNS.get(self.table, [""])) <= set(run.table(self.table))
        return self.table if is_there else ""


KINDS = {
    "switching": Kind(
        cell_reports.SwitchingReport,
        "loops",
        ("read_voltage", "set_method", "reset_method", "resistance_method"),
        ("v_set", "v_reset", "r_high", "r_low", "window"),
        ("switching",),
        inputs.switching,
        related=("endurance",),
    ),
    "endurance": Kind(
        cell_reports.EnduranceReport,
        "states",
        ("min_window", "in_a_row", "read_voltage"),
        ("endurance", "endurance_at_least", "r_high", "r_low", "window"),
        ("no failure", "recovered", "worn out"),
        inputs.endurance,
    ),
    "retention": Kind(
        cell_reports.RetentionReport,
        "decays",
        ("tolerance", "use_temperature", "temperature", "read_voltage"),
        ("retention_seconds", "retention_at_least", "drift_exponent"),
        ("failed", "no failure"),
        inputs.retention,
        inputs.retention_readings,
    ),
    "plasticity": Kind(
        synapse_reports.PlasticityReport,
        "plasticity",
        ("normalisation", "read_voltage"),
        ("nonlinearity_up", "nonlinearity_down", "asymmetry", "states", "dynamic_range"),
        ("plastic", "one way"),
        inputs.plasticity,
        related=("ppf", "stdp"),
    ),
    "ppf": Kind(
        synapse_reports.PairedPulseReport,
        "pairs",
        (),
        ("ppf_ratio", "tau_fast", "tau_slow"),
        ("facilitation", "depression", "no decay"),
        inputs.ppf,
    ),
    "stdp": Kind(
        synapse_reports.SpikeTimingReport,
        "timings",
        (),
        ("a_plus", "a_minus", "tau_plus", "tau_minus"),
        ("Hebbian", "anti-Hebbian", "symmetric", "one-sided"),
        inputs.stdp,
    ),
    "transfer": Kind(
        transport_reports.TransferReport,
        "transfer",
        ("drain_voltage", "channel_width", "channel_length", "gate_capacitance", "channel_thickness"),
        (
            "threshold",
            "hysteresis",
            "transconductance",
            "on_off_ratio",
            "subthreshold_swing",
            "mobility",
            "mobility_capacitance",
        ),
        ("transistor",),
        inputs.transfer,
    ),
    "conduction": Kind(
        transport_reports.ConductionReport,
        "points",
        ("temperature", "read_voltage"),
        ("exponent", "activation_energy"),
        ("Arrhenius", "Efros-Shklovskii", "Mott 2D", "Mott 3D", "cannot tell", "none fits"),
        inputs.conduction,
        inputs.conduction_readings,
    ),
}
_UNITS = {
    "read_voltage": "V",
    "drain_voltage": "V",
    "channel_width": "m",
    "channel_length": "m",
    "channel_thickness": "m",
    "gate_capacitance": "F/m²",
    "min_window": "",
    "in_a_row": "",
    "tolerance": "",
}


def refuse_unused(name: str, settings: Iterable[str]) -> None:
    """Refuse a setting that this analysis would ignore."""
    allowed = KINDS[name].settings
    for setting in (setting for setting in settings if setting not in allowed):
        if not any(setting in each.settings for each in KINDS.values()):
            raise unknown(f"setting of {name} named", setting, allowed)
        takes = f"It takes {', '.join(allowed)}." if allowed else "Leave it out."
        raise Refused(f"The analysis {name} has no use for {setting}. {takes}", parameter=setting)


def checked_settings(name: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that are not None, with typed numbers such as `100 mV` in SI units. `temperature` becomes a list."""
    kind, settings = KINDS[name], {}
    allowed = dict.fromkeys(setting for each in (name, *kind.related) for setting in KINDS[each].settings)
    for setting, value in given.items():
        if value is None:
            continue
        if setting not in allowed:
            refuse_unused(name, [setting])
        if setting == "temperature":
            values = value.split(",") if isinstance(value, str) else value if hasattr(value, "__len__") else [value]
            value = [to_kelvin(each) for each in values]
        elif setting == "use_temperature":
            value = to_kelvin(value, setting)
        elif setting in _UNITS:
            try:
                value = to_number(value, _UNITS[setting])
            except (TypeError, ValueError) as error:
                raise Refused(f"{setting} cannot be {value!r}: {error}.", parameter=setting) from error
        settings[setting] = int(value) if setting == "in_a_row" and value.is_integer() else value
    return settings
