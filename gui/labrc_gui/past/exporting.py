"""The dialog that does what `labrc export` does, for one run or many."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path

from PyQt5.QtWidgets import QCheckBox, QWidget

from labrc.common import format_count
from labrc.errors import LabrcError, explain
from labrc.files import write_export
from labrc.runfile import Run, unused_path
from labrc_gui.past.task_dialog import TaskDialog
from labrc_gui.widgets import choose_file, combo
from labrc_gui.worker import Worker

_FORMATS = {"CSV": ".csv", "Tab-separated text": ".tsv", "Excel workbook": ".xlsx", "MATLAB": ".mat"}
_MAIN, _EVERYTHING = "The main table", "Everything: tables, facts, bench file and figures"


class ExportDialog(TaskDialog):
    """The dialog that exports runs.

    One run goes to a file that the operator names, and several go into a folder. No file is ever replaced.
    """

    def __init__(self, parent: QWidget, worker: Worker, paths: Sequence[Path], tables: Iterable[str]) -> None:
        super().__init__(parent, worker, f"Export {format_count(len(paths), 'run')}", "&Export…")
        self._paths = paths
        self.what, self.format = combo([_MAIN, _EVERYTHING]), combo(list(_FORMATS))
        for table in tables:
            self.what.addItem(f"The table {table}", table)
        self.decimal_comma = QCheckBox("&Decimal commas, as in 0,5;1,5")
        self.form.addRow("&What", self.what)
        self.form.addRow("&Format", self.format)
        self.form.addRow("", self.decimal_comma)
        for box in (self.what, self.format):
            box.currentIndexChanged.connect(self._enable)
        self.lay_out(self.form)

    @property
    def _suffix(self) -> str:
        """The ending of the exported files. It is "" for everything as text, which takes a folder for each run."""
        suffix = _FORMATS[self.format.currentText()]
        return "" if self.what.currentText() == _EVERYTHING and suffix in (".csv", ".tsv") else suffix

    def begin(self) -> None:
        first, suffix = self._paths[0], self._suffix
        if len(self._paths) == 1 and suffix:
            start, kinds = self._free_name(first, first.parent), f"{self.format.currentText()} (*{suffix})"
            choose_file(self, "Export as", start, self._export, kinds, suffix[1:], replace=False)
        else:
            choose_file(self, "Export into the folder", first.parent, self._export)

    def _enable(self) -> None:
        is_everything = self.what.currentText() == _EVERYTHING
        self.format.model().item(1).setEnabled(not is_everything)  # a folder holds CSV files
        if is_everything and self.format.currentIndex() == 1:
            self.format.setCurrentIndex(0)
        self.decimal_comma.setEnabled(self._suffix not in (".xlsx", ".mat"))

    def _free_name(self, run: Path, folder: Path) -> Path:
        return _free_name(run, folder, self.what.currentData(), self._suffix)

    def _export(self, chosen: Path) -> None:
        table, suffix, everything = self.what.currentData(), self._suffix, self.what.currentText() == _EVERYTHING
        comma = self.decimal_comma.isEnabled() and self.decimal_comma.isChecked()
        is_file = len(self._paths) == 1 and bool(suffix)

        def task() -> tuple[int, list[str]]:
            written, remarks, failures = 0, [], []
            for path in self._paths:
                out = chosen if is_file else _free_name(path, chosen, table, suffix)
                try:
                    run = Run(path, repair=False, follow=False)
                    remarks += write_export(run, out, table, everything=everything, decimal_comma=comma)
                    written += 1
                except (LabrcError, OSError) as error:  # the other runs are still wanted
                    failures.append(f"{path.name} was not exported: {explain(error)}")
            return written, list(dict.fromkeys([*failures, *remarks]))

        def done(outcome: tuple[int, list[str]]) -> None:
            written, remarks = outcome
            if written:
                self.complete(f"Exported {format_count(written, 'run')} to {chosen}", remarks, [])
            else:
                self.refuse(remarks[0])

        self.work(task, done)


def _free_name(run: Path, folder: Path, table: str | None, suffix: str) -> Path:
    name = run.stem + (f"_{table.replace('/', '-')}" if table else "")
    return unused_path(folder / (name.replace(".", "_") + suffix))
