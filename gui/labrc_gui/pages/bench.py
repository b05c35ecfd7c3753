"""Bench: the bench that is chosen, or in its place the templates for a new one, or the editor."""

from __future__ import annotations

import itertools
from pathlib import Path
from typing import TYPE_CHECKING

from PyQt5.QtWidgets import QStackedWidget, QWidget

from labrc import registry
from labrc.bench import BenchFile
from labrc_gui.bench_choice import BenchChoice
from labrc_gui.bench_editor.draft import Draft
from labrc_gui.bench_editor.templates import TemplateChooser
from labrc_gui.bench_overview import BenchOverview
from labrc_gui.dispatcher import Dispatcher
from labrc_gui.preferences import Preferences
from labrc_gui.run_settings import RunSettings
from labrc_gui.worker import Worker

if TYPE_CHECKING:
    from labrc_gui.bench_editor.editor import BenchEditor


class BenchPage(QStackedWidget):
    def __init__(
        self, dispatcher: Dispatcher, worker: Worker, bench: BenchChoice, settings: RunSettings, kept: Preferences
    ) -> None:
        super().__init__()
        self._worker, self._bench, self._preferences = worker, bench, kept
        self.overview = BenchOverview(dispatcher, worker, bench, settings)
        self.chooser: TemplateChooser | None = None
        self.editor: BenchEditor | None = None
        self.addWidget(self.overview)
        self.overview.edit.clicked.connect(self._edit_chosen)
        bench.new_wanted.connect(self._choose_template)
        bench.chosen.connect(self._close_chooser)
        if unsaved := kept.get("bench_draft", {}):
            self._edit(Draft(**unsaved))
        elif bench.is_first_start:
            self._choose_template()

    def cancel(self) -> None:
        self.overview.check_once_loaded = False

    def _show(self, widget: QWidget) -> None:
        """Show the overview, the templates or the editor. Whatever else stood in the overview's place is closed."""
        if (before := self.currentWidget()) is not self.overview:
            self.removeWidget(before)
            before.deleteLater()
            self.chooser = self.editor = None
        if widget is not self.overview:
            self.addWidget(widget)
        self.setCurrentWidget(widget)

    def _show_overview(self) -> None:
        self._show(self.overview)

    def _close_chooser(self) -> None:
        if self.chooser:
            self._show_overview()

    def _choose_template(self) -> None:
        if self.editor:
            self.editor.remark.say("Save this bench, or cancel, before you set up another.")
            return
        self._show(chooser := TemplateChooser(self._bench))
        self.chooser = chooser
        chooser.picked.connect(self._begin)
        chooser.left.connect(lambda: self._bench.choose(self._bench.name))

    def _begin(self, text: str, with_thermostat: bool = False) -> None:
        from labrc_gui.bench_editor.additions import add_thermostat

        names = itertools.chain(["my-bench"], (f"my-bench-{number}" for number in itertools.count(2)))
        paths = (self._preferences.folder / f"{name}.toml" for name in names)
        text = add_thermostat(text)[0] if with_thermostat else text
        self._edit(Draft(text, text, "", str(next(path for path in paths if not path.exists()))))

    def _edit_chosen(self) -> None:
        """Open the chosen bench in the editor, even if its file is refused, so that it can be mended."""
        if (name := self._bench.name) in self._bench.installed:
            self._begin(registry.read_toml("benches", name))
        else:
            text = BenchFile.read_text(Path(name))
            self._edit(Draft(text, text, name, name))

    def _edit(self, draft: Draft) -> None:
        from labrc_gui.bench_editor.editor import BenchEditor  # only now, since start-up time counts

        self._show(editor := BenchEditor(draft, self._preferences, self._worker, self._bench))
        self.editor = editor
        editor.left.connect(self._show_overview)
        editor.saved.connect(self._saved)

    def _saved(self, path: Path, check: bool) -> None:
        self._show_overview()
        self._bench.choose(path)
        self.overview.check_once_loaded = check
