"""The window that F1 opens: a procedure's page of the reference, made from the procedure itself."""

from __future__ import annotations

from pathlib import Path

from PyQt5.QtCore import QSize, QUrl
from PyQt5.QtGui import QColor, QTextBlockFormat, QTextCursor, QTextDocument, QTextLength, QTextTable, QTextTableFormat
from PyQt5.QtWidgets import QDialog, QTextBrowser, QWidget

from labrc_gui import theme
from labrc_gui.widgets import stack


class _Page(QTextBrowser):
    def loadResource(self, _kind: int, _name: QUrl) -> None:
        """Load nothing. The page is made from a docstring, which is only text and must fetch no picture."""


class ProcedureHelp(QDialog):
    """The dialog with a procedure's help. It is not modal, so that it can stay open beside the form."""

    def __init__(self, parent: QWidget) -> None:
        super().__init__(parent)
        self.page = _Page()
        self.page.setOpenLinks(False)
        self.setLayout(stack(self.page))
        self.resize(parent.window().size().boundedTo(QSize(780, 640)))

    def show_page(self, name: str, procedure: type) -> None:
        """Fill the dialog with the reference page of this procedure."""
        from labrc.commands import procedure_page

        name, document = Path(name).name, self.page.document()
        self.setWindowTitle(f"labrc: about {name}")
        without_html = (
            QTextDocument.MarkdownFeatures(QTextDocument.MarkdownDialectGitHub) | QTextDocument.MarkdownNoHTML
        )
        document.setMarkdown(procedure_page(name, procedure), without_html)
        document.setDocumentMargin(14)
        block, spaced = document.begin(), QTextBlockFormat()
        spaced.setBottomMargin(8)
        while block.isValid():
            if (cursor := QTextCursor(block)).currentTable() is None:
                cursor.mergeBlockFormat(spaced)
            block = block.next()
        for table in document.rootFrame().childFrames():
            if isinstance(table, QTextTable):
                table.setFormat(_ruled(table.format()))
        self.page.moveCursor(QTextCursor.Start)


def _ruled(look: QTextTableFormat) -> QTextTableFormat:
    look.setBorder(1)
    look.setBorderBrush(QColor(theme.RULE))
    look.setBorderCollapse(True)
    look.setCellPadding(4)
    look.setTopMargin(10)
    look.setWidth(QTextLength(QTextLength.PercentageLength, 100))
    shares = (22, 78) if look.columns() == 2 else (26, 14, 60)
    look.setColumnWidthConstraints([QTextLength(QTextLength.PercentageLength, share) for share in shares])
    return look
