"""The editor of a bench file: its parts on the left, the form of one on the right, and saving below."""

from __future__ import annotations

import tomllib
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

from PyQt5.QtCore import Qt, pyqtSignal
from PyQt5.QtWidgets import QLineEdit, QMenu, QMessageBox, QPlainTextEdit, QPushButton, QWidget

from labrc.errors import Refused, explain
from labrc_gui.bench_choice import BenchChoice, EmulateBox
from labrc_gui.bench_editor import additions
from labrc_gui.bench_editor.discovery import FINDERS
from labrc_gui.bench_editor.document import Place, with_value, without
from labrc_gui.bench_editor.draft import Draft
from labrc_gui.bench_editor.form import TableForm, shape_of
from labrc_gui.bench_editor.limits import loosened
from labrc_gui.bench_editor.outline import TEXT, Outline, title_of
from labrc_gui.bench_editor.review import Review, review
from labrc_gui.bench_editor.schema import driver_names, sections_of
from labrc_gui.preferences import Preferences
from labrc_gui.widgets import (
    Remark,
    button,
    card,
    choose_file,
    fixed_font,
    heading,
    plain_label,
    restyle,
    row,
    scrolling,
    split,
    stack,
    swap,
)
from labrc_gui.worker import Worker

_MOST_LINES = 12  # how many loosened limits the question before saving lists


class BenchEditor(QWidget):
    """Edits a `Draft` in forms or as text, has it reviewed after each change, and saves it."""

    saved = pyqtSignal(Path, bool)  # the file, and whether to check the bench
    left = pyqtSignal()

    def __init__(self, draft: Draft, preferences: Preferences, worker: Worker, bench: BenchChoice) -> None:
        super().__init__()
        self.draft, self._preferences, self._worker = draft, preferences, worker
        self.searcher = Worker(self)  # a search can take many seconds, and must not hold the reviews up
        self.review = Review("")
        self.place: Place | None = None
        self.form: TableForm | None = None
        self.question: QMessageBox | None = None
        self._stale = True  # whether the inputs have yet to be filled from the text
        self.outline, self.title, self.name, self.remark = Outline(), heading(), QLineEdit(), Remark()
        self.name.setAccessibleName("Name")
        self.add = QPushButton("&Add")
        self.add.setMenu(self._menu_of_additions())
        self.remove = button("&Remove", lambda: self._apply(additions.remove, self.place))
        self.undo = button("&Undo", self._undo)
        self.source = QPlainTextEdit()
        self.source.setFont(fixed_font())
        self.source.setLineWrapMode(QPlainTextEdit.NoWrap)
        self.source.setTabChangesFocus(True)
        self._shown: QWidget = plain_label("Reading the drivers…")
        self._area = scrolling(self._shown, None)
        self.file, self.emulate = QLineEdit(draft.name), EmulateBox(bench)
        (label := plain_label("&File")).setBuddy(self.file)
        self.save = button("Save", partial(self._save, False))
        self.check = button("Save and &check", partial(self._save, True), "main")
        self.cancel = button("Cancel", self._cancel)
        parts = card((self.outline, 1), row(self.add, self.remove, self.undo))
        form = card(row(self.title, self.name, None), (self._area, 1), (self.source, 1))
        browse = button("…", self._browse, about="Choose where to save it")
        saving = row(label, (self.file, 1), browse, self.emulate, self.cancel, self.save, self.check)
        self.setLayout(stack((split("bench editor", (parts, 260), (form, 1000)), 1), self.remark, saving))
        self.name.setMaximumWidth(200)
        for widget in (self.name, self.source):
            widget.hide()
        self.outline.picked.connect(self.go_to)
        self.name.editingFinished.connect(self._rename)
        self.source.textChanged.connect(self._source_edited)
        self.file.textChanged.connect(self._file_edited)
        self.emulate.toggled.connect(self._warn_of_hardware)
        self._warn_of_hardware()
        self._changed()

    def go_to(self, place: Place) -> None:
        self.place, self._stale = place, True
        if self.review.text == self.draft.text:  # or else the review that is on its way will show it
            self._show(self.review)

    def _warn_of_hardware(self) -> None:
        """Make the button "Save and check" say so if the check will reach hardware.

        The banner cannot say that, since it is still about the bench that is chosen.
        """
        real = not (self.emulate.isChecked() or (self.review.file and self.review.file.simulated))
        self.check.setText("Save and &check" + " on hardware" * real)
        restyle(self.check, look="danger" if real else "main")

    def _menu_of_additions(self) -> QMenu:
        menu = QMenu(self)
        instruments = menu.addMenu("Instrument")
        for driver in driver_names():
            instruments.addAction(driver, partial(self._apply, additions.add_instrument, driver))
        menu.addAction("Temperature controller (Lake Shore)", partial(self._apply, additions.add_thermostat))
        menu.addAction("Terminal", partial(self._apply, additions.add_terminal))
        menu.addAction("Quantity of the environment", partial(self._apply, additions.add_quantity))
        menu.addAction("Wiring", partial(self._apply, additions.add_wiring))
        return menu

    def _apply(self, change: Callable[..., additions.Change], *arguments: Any) -> None:
        try:
            text, self.place = change(self.draft.text, *arguments)
        except Refused as refusal:
            self.remark.say(str(refusal))
            return
        self.draft.change(text)
        self._changed(stale=True)

    @property
    def _is_renamed(self) -> bool:
        return bool(self.place and not self._stale and self.name.text().strip() != self.place[-1])

    def _rename(self) -> None:
        if self._is_renamed:
            self._apply(additions.rename, self.place, self.name.text().strip())

    def _undo(self) -> None:
        self.draft.undo()
        self._changed(stale=True)

    def _edited(self, place: Place, key: str, value: Any) -> None:
        text = self.draft.base_for((place, key))
        try:
            text = without(text, place, key) if value is None else with_value(text, place, key, value)
        except Refused as refusal:
            self.remark.say(str(refusal))
            return
        self.draft.change(text, (place, key))
        self._changed()

    def _source_edited(self) -> None:
        if self.source.toPlainText() != self.draft.text:
            self.draft.change(self.source.toPlainText(), TEXT)
            self._changed()

    def _file_edited(self, name: str) -> None:
        self.draft.name = name
        self._changed()

    def _browse(self) -> None:
        def chosen(path: Path) -> None:
            self.file.setText(str(path))

        choose_file(self, "Save the bench as", self._path, chosen, "Bench files (*.toml)", "toml", replace=False)

    @property
    def _path(self) -> Path:
        return self.draft.path(self._preferences.folder)

    def _changed(self, *, stale: bool = False) -> None:
        self._stale |= stale
        for widget in (self._shown, self.source, self.remove) if self._stale else ():
            widget.setEnabled(False)  # its table may be gone, or have another name
        self._preferences.set(bench_draft=self.draft.kept if self.draft.is_changed else {})
        self.remark.say("")
        self.undo.setEnabled(bool(self.draft.history))
        self._withdraw_question()
        self._worker.submit("bench draft", partial(review, self.draft.text, self._path), self._show, self.remark.say)

    def _show(self, found: Review) -> None:
        self.review, place = found, self.place
        known = [*found.sections, *(at[:2] for at in found.sections if len(at) == 3), TEXT]
        if place is None or place not in known:
            first = next((at for at in found.sections if len(at) == 2), ())
            place = next((at for at, _ in found.problems if at), first) if found.sections else TEXT
        self.place = place
        self.outline.show_review(found, place)
        self._warn_of_hardware()
        self.add.setEnabled(bool(found.sections))
        self.remove.setEnabled(len(place) == 2)
        self.title.setText(title_of(place))
        self.name.setVisible(len(place) == 2)
        self.source.setVisible(place == TEXT)
        self._area.setVisible(place != TEXT)
        section = found.sections.get(place)
        if self._stale or (section and not (self.form and self.form.shape == shape_of(section))):
            self._fill(place)
        if section and self.form:
            self.form.describe(section, found.problems_at(place))
        if place == TEXT:
            self.remark.say(
                "\n".join(f"{'.'.join([*at, key])} {why}".strip() for (at, key), why in found.problems.items())
            )

    def _fill(self, place: Place) -> None:
        self._stale, old = False, self.form if self.form and self.form.place == place else None
        focused = [name for name, each in old.entries.items() if each.inputs[0].hasFocus()] if old else []
        self.name.setText(place[-1] if place else "")
        self.source.setEnabled(True)
        if place == TEXT:
            self.source.blockSignals(True)
            self.source.setPlainText(self.draft.text)
            self.source.blockSignals(False)
        section = self.review.sections.get(place)
        self.form = form = TableForm(section, unfolded=bool(old and old.more.isChecked())) if section else None
        about = "Another way to cable the same sample. Choose a terminal under it, and give what differs there."
        swap(self._shown, shown := form or plain_label(about, wrap=True), self.name)
        self._shown = shown
        shown.show()
        if form:
            form.edited.connect(partial(self._edited, place))
            form.search_wanted.connect(partial(self._search, form))
            stops = [self.name, *form.tab_stops()]
            for before, after in pairwise(stops):
                QWidget.setTabOrder(before, after)
            for name in set(focused) & form.entries.keys():
                form.entries[name].inputs[0].setFocus()

    def _search(self, form: TableForm, key: str) -> None:
        def found(addresses: dict[str, str], failure: str = "") -> None:
            if form is self.form:
                form.offer(key, addresses)
                if failure:
                    form.entries[key].remark.say(failure)

        form.search[key].setEnabled(False)
        backend = str(self.review.sections[form.place].own.get("backend", ""))
        self.searcher.submit("search", partial(FINDERS[key], backend), found, partial(found, {}))

    def _save(self, check: bool) -> None:
        self._rename()
        if self._is_renamed:  # the name was refused
            return
        if not self.draft.name.strip():
            self.remark.say("Give the file a name.")
            return
        work = partial(_examine_for_saving, Draft(**self.draft.kept), self._path)
        self._worker.submit("bench draft", work, partial(self._confirm, check), self.remark.say)

    def _confirm(self, check: bool, outcome: tuple[Review, str | None, list[str]]) -> None:
        (found, replaced, looser), path = outcome, self._path
        if found.problems:
            self.review = found
            self.go_to(next(iter(found.problems))[0] if found.sections else TEXT)
            if self.place != TEXT:
                self.remark.say("It is not saved yet. Correct what is marked in red.")
            return
        self._show(found)
        write = partial(self._write, path, replaced, check)
        lines = looser[:_MOST_LINES] + [f"and {len(looser) - _MOST_LINES} more"] * (len(looser) > _MOST_LINES)
        limits = "\n".join(["This lets more reach the sample:", *(f"•  {line}" for line in lines)]) if looser else ""
        if replaced is not None:
            why = "has been changed by another program" if str(path) == self.draft.origin else "already exists"
            detail = f"To keep it, cancel and give another name.\n\n{limits}".strip()
            self._ask(f"{path} {why}. Replace it?", detail, "&Replace it", write)
        elif looser:
            self._ask("Loosen the limits?", limits, "&Loosen and save", write)
        else:
            write()

    def _write(self, path: Path, replaced: str | None, check: bool) -> None:
        try:
            if self.draft.would_replace(path) != replaced:  # it has changed while the question stood
                self._save(check)
                return
            self.draft.save(path)
        except (Refused, OSError) as error:
            self.remark.say(explain(error))
            return
        self._drop_draft()
        self.saved.emit(path, check)

    def _cancel(self) -> None:
        def leave() -> None:
            self._drop_draft()
            self.left.emit()

        if self.draft.is_changed:
            self._ask("Discard your changes to this bench?", "They have not been saved.", "&Discard", leave)
        else:
            leave()

    def _drop_draft(self) -> None:
        self._worker.cancel("bench draft")
        self.searcher.close()
        self._preferences.set(bench_draft={})

    def _ask(self, text: str, detail: str, yes: str, action: Callable[[], None]) -> None:
        """Ask a question, and call `action` if the operator presses the button `yes`.

        The dialog is not modal, so that Stop stays in reach. Any further edit withdraws the question.
        """
        self._withdraw_question()
        self.question = box = QMessageBox(QMessageBox.Warning, "labrc", f"{text}\n\n{detail}", parent=self)
        box.setTextFormat(Qt.PlainText)
        agreed = box.addButton(yes, QMessageBox.DestructiveRole)
        box.setDefaultButton(box.addButton(QMessageBox.Cancel))

        def answered() -> None:
            self.question = None
            box.deleteLater()
            if box.clickedButton() is agreed:
                action()

        box.finished.connect(answered)
        box.setModal(False)
        box.show()

    def _withdraw_question(self) -> None:
        if self.question:
            self.question.reject()


def _examine_for_saving(draft: Draft, path: Path) -> tuple[Review, str | None, list[str]]:
    """A draft's review, the text that saving it would destroy, and the limits that it loosens.

    Its limits are compared both with the text that would be destroyed and with the text that it started from.
    """
    found, replaced, looser = review(draft.text, path), draft.would_replace(path), []
    for before in (draft.began, replaced or "") if not found.problems else ():
        try:
            looser += loosened(sections_of(tomllib.loads(before)), found.sections)
        except tomllib.TOMLDecodeError:
            looser.append("The earlier text is not valid TOML, so its limits cannot be compared")
    return found, replaced, list(dict.fromkeys(looser))
