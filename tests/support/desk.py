"""The window, driven as an operator drives it: with clicks and keys."""

from PyQt5 import sip
from PyQt5.QtCore import QPoint, Qt
from PyQt5.QtTest import QTest
from PyQt5.QtWidgets import QFileDialog

from labrc_gui.window import Window

PATIENCE_MS = 180_000


class Desk:
    def __init__(self, qtbot):
        self.qtbot, self.window = qtbot, Window()
        self.dispatcher, self.setup = self.window.dispatcher, self.window.setup
        self.window.resize(1366, 768)
        self.window.show()
        self.focus()

    def focus(self):
        self.window.activateWindow()
        self.until(self.window.isActiveWindow)

    def until(self, condition):
        self.qtbot.waitUntil(lambda: bool(condition()), timeout=PATIENCE_MS)

    def settle(self):
        """Until every check and every read has been answered."""
        window = self.window
        self.until(lambda: window.checker.idle and window.reader.idle and not self.setup._typing.isActive())

    def click(self, widget):
        assert widget.isVisible() and widget.isEnabled()
        QTest.mouseClick(widget, Qt.LeftButton)

    def tick(self, box):
        """A check box takes clicks only on its square and its text."""
        QTest.mouseClick(box, Qt.LeftButton, pos=QPoint(8, box.height() // 2))

    def key(self, key, modifier=Qt.NoModifier):
        QTest.keyClick(self.window.focusWidget() or self.window, key, modifier)

    def type(self, line, text):
        line.setFocus()
        QTest.keyClick(line, Qt.Key_A, Qt.ControlModifier)
        QTest.keyClick(line, Qt.Key_Delete)
        QTest.keyClicks(line, str(text))

    def pick(self, box, text):
        box.showPopup()
        box.view().setCurrentIndex(box.model().index(box.findText(text), 0))
        QTest.keyClick(box.view(), Qt.Key_Return)
        self.focus()

    def select(self, view, *rows):
        for row in rows:
            index = view.model().index(row, 0)
            view.scrollTo(index)
            modifier = Qt.NoModifier if row == rows[0] else Qt.ControlModifier
            QTest.mouseClick(view.viewport(), Qt.LeftButton, modifier, view.visualRect(index).center())

    def answer_dialog(self, path):
        (dialog,) = [each for each in self.window.findChildren(QFileDialog) if each.isVisible()]
        assert not dialog.isModal()
        dialog.fileSelected.emit(str(path.absolute()))
        dialog.close()
        self.focus()

    def page(self, number):
        self.key(getattr(Qt, f"Key_{number}"), Qt.ControlModifier)

    def bench_form(self, *place):
        """The bench editor's form for one table of the file."""
        editor = self.window.bench.editor
        editor.outline.scrollToItem(item := editor.outline.items[place])
        QTest.mouseClick(editor.outline.viewport(), Qt.LeftButton, pos=editor.outline.visualItemRect(item).center())
        self.settle()
        return editor.form

    def set_up(self, procedure, bench=None, pace=None, **inputs):
        self.page(2)
        self.settle()
        if bench:
            self.pick(self.setup.bench_box, bench)
            self.settle()
        names = [self.setup.procedures.item(row).text() for row in range(self.setup.procedures.count())]
        self.select(self.setup.procedures, names.index(procedure))
        self.settle()
        for name, text in inputs.items():
            self.type(self.setup.form.fields[name].input, text)
        if pace:
            self.pick(self.setup.settings.pace, pace)
        self.settle()

    def open_batch(self):
        """The dialog for a batch of what is on the page Set up."""
        self.click(self.setup.add_range)
        dialog = self.window.queue.dialog
        self.until(lambda: dialog.vary)
        return dialog

    def run(self):
        self.key(Qt.Key_F5)
        self.until(lambda: self.dispatcher.current)
        return self.dispatcher.current

    def finish(self):
        self.until(lambda: not self.dispatcher.current)
        return self.dispatcher.run

    def close(self):
        if sip.isdeleted(self.window):
            return
        process = self.dispatcher.activity and self.dispatcher.activity.process
        self.dispatcher.stop()
        self.dispatcher.current = None
        self.window.close()
        sip.delete(self.window)
        if process:
            process.wait()
