"""What a run is given beside its parameters: its labels, its device and environment, and how it is simulated."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from PyQt5.QtCore import pyqtSignal
from PyQt5.QtWidgets import QLabel, QLineEdit, QWidget

from labrc.common import checked_meta, parse_sim_value
from labrc.errors import Refused
from labrc_gui.bench_choice import BenchChoice
from labrc_gui.checks import is_pymeasure_hosted
from labrc_gui.inputs import Picker, Row, Rows
from labrc_gui.preferences import Preferences
from labrc_gui.widgets import button, choose_file, combo, row, stack, tip

if TYPE_CHECKING:
    from labrc.instrument import Quantity

PACES = {
    "Full speed": None,
    "1000 × real time": 1000.0,
    "100 × real time": 100.0,
    "10 × real time": 10.0,
    "Real time": 1.0,
    "10 × slower": 0.1,
}
_ANY_WIRING, _ALL_DEVICES = "First that suits", "All devices"
# The comma or the space before each NAME=, unless it is inside quotes.
_BEFORE_A_FACT = r'(?:,\s*|\s+)(?=[^\s,="]+=)(?=(?:[^"]*"[^"]*")*[^"]*$)'


def _line(hint: str, about: str = "") -> QLineEdit:
    line = QLineEdit()
    line.setPlaceholderText(hint)
    line.setToolTip(tip(about))
    return line


class RunSettings(QWidget):
    """The inputs of a run that are not parameters of its procedure.

    The widget itself has the sample, the note and the folder. The page places its other two parts:

    surroundings: the device and the environment, where the bench has them.
    rare:         the levels to hold, the operator's own facts, the wiring, and how a simulation goes.
    """

    edited = pyqtSignal()
    helped = pyqtSignal(str)

    def __init__(self, preferences: Preferences, bench: BenchChoice) -> None:
        super().__init__()
        self._preferences, self._bench = preferences, bench
        self._procedure: type | None = None
        self._own: set[str] = set()  # the procedure's parameters, which take the place of inputs of the same name
        self.sample = _line("", "The sample's name. It goes into the file's name too.")
        self.note = _line("", "A note to store with the run.")
        self.folder = _line(str(Path.cwd()), "Where run files go.")
        self.seed, self.sim, self.meta = _line("a new one"), _line("as in the bench file"), _line("none")
        self.hold, self.wiring, self.pace = Picker("levels"), combo([_ANY_WIRING]), combo(list(PACES))
        self.hold.setPlaceholderText("none")
        self._kept = {"sample": self.sample, "note": self.note, "folder": self.folder}
        self.meta.setText(preferences.get("facts", ""))
        for key, line in self._kept.items():
            line.setText(preferences.get(key, ""))
            line.textChanged.connect(self._edited)
        self.pace.setCurrentText(preferences.get("pace", ""))
        self._rows = self._rare_rows()
        self.rare = self._connected(Rows([], list(self._rows.values()), "Hold, facts and more"))
        self.surroundings = QWidget()
        self.surroundings.setLayout(stack())
        self._devices_and_quantities: tuple[list[str], Mapping[str, Quantity]] = ([], {})
        self._name = ""  # the name of the bench that the surroundings were built for
        self._build_surroundings()
        self._lay_out()
        bench.changed.connect(self._bench_changed)

    def suit(self, procedure: type | None) -> None:
        """Offer only the inputs that this procedure can use. An ordinary PyMeasure procedure uses no bench."""
        from labrc.procedure import parameters_of

        self._procedure, self._own = procedure, set(parameters_of(procedure)) if procedure else set()
        self._offer()

    def keys(self, *, pymeasure_hosted: bool = False) -> dict[str, Any]:
        """The keys of a `RunStep` that any run on this bench takes. An input that cannot be read raises `Refused`."""
        keys, faults = self.readable_keys(pymeasure_hosted=pymeasure_hosted)
        for reason in faults.values():
            raise Refused(reason)
        return keys

    def readable_keys(self, *, pymeasure_hosted: bool = False) -> tuple[dict[str, Any], dict[str, str]]:
        """What `keys` gives, less the inputs that cannot be read, and the reason for each of those."""
        keys: dict[str, Any] = {"sample": self.sample.text().strip(), "note": self.note.text()}
        keys["out"], faults = str(self._preferences.folder), {}
        readers: dict[str, Callable[[str], Any]] = {"meta": _facts}
        if not pymeasure_hosted:
            readers |= {"seed": _seed, "sim": _sim_settings}
            keys |= self._bench.settings | {"pace": PACES[self.pace.currentText()]}
            keys["wiring"] = self.wiring.currentText() if self.wiring.currentIndex() > 0 else None
        for key, read in readers.items():
            try:
                keys[key] = read(self._text(f"step.{key}"))
            except Refused as refusal:
                faults[f"step.{key}"] = str(refusal)
        return keys, faults

    @property
    def held(self) -> dict[str, str]:
        """The levels to hold and the device, as parameters of a run."""
        return {name: text for name, text in (("hold", self._text("hold")), ("bench_device", self.device_name)) if text}

    @property
    def device_name(self) -> str:
        return str(self.device.currentData() or "") if self._rows["bench_device"].offered else ""

    @property
    def waits(self) -> dict[str, Any]:
        """The keys `set` and `when` of a `RunStep`."""
        levels = {name: text for name in self.set_points if (text := self._text(f"set.{name}"))}
        return {"set": levels, "when": self._text("step.when")}

    @property
    def reusable(self) -> dict[str, Any]:
        """What is saved under a name beside the parameters, as `fill` takes it. It says nothing about the sample."""
        return {"hold": self._text("hold"), "wiring": self.wiring.currentText(), **self.waits}

    def fill(self, facts: Mapping[str, Any]) -> None:
        """Fill in the levels to hold, the environment and the wiring, from a run's facts or from `reusable`."""
        from labrc.procedure import value_as_text

        self.hold.setText("" if "hold" in self._own else value_as_text(facts.get("hold") or {}))
        for name, line in self.set_points.items():
            line.setText(value_as_text((facts.get("set") or {}).get(name)))
        self.when.setText(facts.get("when") or "")
        self.wiring.setCurrentIndex(max(self.wiring.findText(facts.get("wiring", "")), 0))

    def lacks(self, facts: Mapping[str, Any]) -> list[str]:
        """What `fill` has to leave out of these, since this bench has no such thing."""
        lacking = [f"the set point of {name}" for name in facts.get("set") or {} if name not in self.set_points]
        _, quantities = self._devices_and_quantities
        lacking += [f"the condition {facts['when']}"] if facts.get("when") and not quantities else []
        wiring = facts.get("wiring")
        return lacking + ([f"the wiring {wiring}"] if wiring and self.wiring.findText(wiring) < 0 else [])

    def fill_from_run(self, facts: Mapping[str, Any]) -> None:
        """Fill in what `fill` does from a run's facts, and also the run's device and simulation settings.

        The seed, the sample and the facts about the sample are left alone.
        """
        self.fill(facts)
        self.device.setCurrentText(facts.get("device") or "")
        values = facts.get("sim") or {}
        texts = [
            value if isinstance(value, str) else json.dumps(value, separators=(",", ":")) for value in values.values()
        ]
        self.sim.setText(" ".join(f"{name}={text}" for name, text in zip(values, texts, strict=True)))

    def mark(self, faults: Mapping[str, str]) -> list[Row]:
        """Mark the inputs that `faults` names, as far as they belong to these settings, and return them."""
        reasons = {each: faults[key] for key, each in self._rows.items() if key in faults and each.offered}
        return self._surroundings.mark(reasons) + self.rare.mark(reasons)

    @property
    def tab_order(self) -> list[QWidget]:
        """The inputs of `surroundings`, in the order in which the Tab key reaches them."""
        return self._surroundings.tab_order

    def _text(self, key: str) -> str:
        return self._rows[key].input.text().strip() if self._rows[key].offered else ""

    def _rare_rows(self) -> dict[str, Row]:
        about = {
            "hold": "Levels to hold for the whole run on terminals that it does not use, as in gate=0.3, e5=-200 mV.",
            "meta": "Facts of your own to store with the run and to search by, as in wafer=W12, length=2e-6.",
            "wiring": "Which of the bench file's wirings to measure in.",
            "seed": "Seeds the procedure and the simulated noise, so that a run can be repeated.",
            "sim": "Settings of the simulated device, as in noise=0.03 fault=open.",
            "pace": "Slows a simulation down so that you can watch it. The readings are the same.",
        }
        labels = {"meta": "Your own facts", "sim": "Simulation"}
        return {
            key if key == "hold" else f"step.{key}": Row(labels.get(key, key.title()), getattr(self, key), text)
            for key, text in about.items()
        }

    def _build_surroundings(self) -> None:
        """Make the inputs for the device and the environment.

        They are made anew for each bench, so that no set point is carried over to another cryostat.
        """
        devices, quantities = self._devices_and_quantities
        self.device, self.when = combo(), _line("at once")
        for name in devices:
            self.device.addItem(name, name)
        rows = {"bench_device": Row("Device", self.device, "The device to work on. The others stay at rest.")}
        self.set_points: dict[str, QLineEdit] = {}
        for name, quantity in quantities.items():
            if quantity.has_set_point and quantity.range:
                self.set_points[name] = line = _line("as it is")
                span = f"{quantity.range[0]:g} to {quantity.in_words(quantity.range[1])}"
                about = f"The set point of {name}, from {span}. The run begins once it is stable."
                rows[f"set.{name}"] = Row(f"Set {name} to", line, about, quantity.unit)
        about = f"A condition that the run waits for at rest, as in {next(iter(quantities), 'T')}<78."
        rows["step.when"] = Row("Begin when", self.when, about)
        self._rows = {key: each for key, each in self._rows.items() if each in self.rare.rows} | rows
        layout = self.surroundings.layout()
        while old := layout.takeAt(0):
            old.widget().hide()
            old.widget().deleteLater()
        self._surroundings = self._connected(Rows(list(rows.values())))
        layout.addWidget(self._surroundings)
        self._offer()

    def _connected(self, rows: Rows) -> Rows:
        rows.edited.connect(self._edited)
        rows.helped.connect(self.helped)
        return rows

    def _offer(self) -> None:
        devices, quantities = self._devices_and_quantities
        file, has_bench = self._bench.file, not (self._procedure and is_pymeasure_hosted(self._procedure))
        offered = {
            "hold": "hold" not in self._own,
            "bench_device": len(devices) > 1,
            "step.when": bool(quantities) and "when" not in self._own,
            "step.wiring": self.wiring.count() > 2,
            "step.sim": self._bench.kind in ("simulated", "emulated"),
            "step.pace": self._bench.kind == "simulated",
            **{f"set.{name}": "set" not in self._own for name in self.set_points},
        }
        for key, each in self._rows.items():
            each.offered = key == "step.meta" or (has_bench and offered.get(key, True))
            each.input.setEnabled(each.offered)
        if getattr(self._procedure, "several_devices", False) != (self.device.count() > len(devices)):
            if self.device.count() > len(devices):
                self.device.removeItem(0)
            else:
                self.device.insertItem(0, _ALL_DEVICES, "")
                self.device.setCurrentIndex(0)
        if file and self._procedure:
            from labrc import LevelsParameter
            from labrc.procedure import names_on_bench

            self.hold.offer(names_on_bench("hold", LevelsParameter(""), file))
        self._surroundings.setVisible(any(each.offered for each in self._surroundings.rows))
        self._surroundings.dress()
        self.rare.dress()

    def _lay_out(self) -> None:
        sample, note, folder = map(QLabel, ("Sa&mple", "&Note", "&Folder"))
        for label, line in zip((sample, note, folder), self._kept.values(), strict=True):
            label.setBuddy(line)
        folder.setMinimumWidth(sample.sizeHint().width())
        self.last_row = row(folder, (self.folder, 1), button("…", self._browse, about="Choose a folder"))
        self.setLayout(stack(row(sample, (self.sample, 2), note, (self.note, 3)), self.last_row))

    def _edited(self) -> None:
        texts = {key: line.text().strip() for key, line in self._kept.items()}
        texts["folder"] = texts["folder"] and str(Path(texts["folder"]).expanduser().absolute())
        self._preferences.set(**texts, facts=self.meta.text(), pace=self.pace.currentText())
        self.edited.emit()

    def _bench_changed(self) -> None:
        if (file := self._bench.file) is None:
            return
        wiring = self.wiring.currentText()
        self.wiring.clear()
        self.wiring.addItems([_ANY_WIRING, *file.wirings])
        wanted = (file.devices, file.environment.quantities)
        if wanted == self._devices_and_quantities and file.name == self._name:
            self.wiring.setCurrentText(wiring)
            self._offer()
        else:
            self._devices_and_quantities, self._name = wanted, file.name
            self._build_surroundings()

    def _browse(self) -> None:
        choose_file(self, "Folder for runs", self._preferences.folder, lambda path: self.folder.setText(str(path)))


def _seed(text: str) -> int | None:
    if text and not text.isdecimal():
        raise Refused(f"The seed cannot be {text!r}. Give a whole number, or nothing for a new one.")
    return int(text) if text else None


def _sim_settings(text: str) -> dict[str, Any]:
    pairs = [pair.partition("=") for pair in text.split()]
    if not all(name and value for name, _, value in pairs):
        raise Refused("Give settings of the simulated device as NAME=VALUE with spaces between, as in noise=0.03.")
    return {name.replace("-", "_"): parse_sim_value(value) for name, _, value in pairs}


def _facts(text: str) -> dict[str, Any]:
    pairs = re.split(_BEFORE_A_FACT, re.sub(r"^([^=]*?)\s*=", r"\1=", text).rstrip(", ")) if text else []
    if not all("=" in pair for pair in pairs):
        raise Refused("Give facts as NAME=VALUE with commas between them, as in wafer=W12, length=2e-6.")
    return checked_meta(pairs)
