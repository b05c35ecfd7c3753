"""The style sheet of the window."""

from __future__ import annotations

from PyQt5.QtGui import QColor, QPalette
from PyQt5.QtWidgets import QApplication

from labrc_gui import theme as t

_SHEET = f"""
QFrame#card {{ background: {t.PAPER}; border: 1px solid {t.RULE}; border-radius: 8px }}
QScrollArea, QScrollArea > QWidget > QWidget#inside {{ background: transparent; border: none }}
QLabel#heading {{ font-size: 15px; font-weight: 600 }}
QPushButton {{ background: {t.PAPER}; border: 1px solid #c3ccd6; border-radius: 5px; padding: 5px 12px; outline: none }}
QPushButton:hover {{ background: {t.ACCENT_TINT} }}
QPushButton[look=main] {{ background: {t.ACCENT}; border-color: {t.ACCENT}; color: white; font-weight: 600 }}
QPushButton[look=danger] {{ background: {t.DANGER}; border-color: {t.DANGER}; color: white; font-weight: 600 }}
QPushButton:focus {{ border: 2px solid {t.INK}; padding: 4px 11px }}
QPushButton:disabled {{ background: {t.GROUND}; border-color: {t.RULE}; color: #9aa7b4 }}
QToolButton {{ border: 1px solid transparent; border-radius: 4px; padding: 0 3px; color: {t.MUTED}; font-size: 11px }}
QToolButton:hover, QToolButton:checked {{ background: {t.ACCENT_TINT}; color: {t.ACCENT} }}
QToolButton:focus {{ border-color: {t.INK} }}
QLineEdit {{ background: {t.PAPER}; border: 1px solid #c3ccd6; border-radius: 4px; padding: 3px 5px }}
QLineEdit:focus {{ border-color: {t.ACCENT} }}
QLineEdit:disabled {{ background: {t.GROUND} }}
QLineEdit[refused=true] {{ border-color: {t.DANGER}; background: {t.DANGER_TINT} }}
QComboBox {{ min-height: 22px }}
QTabBar::tab {{ padding: 7px 14px; border: none; border-bottom: 3px solid transparent; color: {t.MUTED} }}
QTabBar::tab:hover {{ color: {t.INK} }}
QTabBar::tab:selected {{ color: {t.ACCENT}; border-bottom-color: {t.ACCENT} }}
QTabBar#pages {{ font-size: 14px; font-weight: 600 }}
QTabWidget::pane {{ border: none; border-top: 1px solid {t.RULE} }}
QTreeView, QListWidget, QTextBrowser, QPlainTextEdit {{ border: none; background: {t.PAPER} }}
QTreeView::item {{ padding: 4px }}
QTreeView::item:selected, QListWidget::item:selected {{ background: {t.ACCENT_TINT}; color: {t.INK} }}
QHeaderView::section {{
    background: {t.PAPER}; color: {t.MUTED}; border: none; border-bottom: 1px solid {t.RULE}; padding: 4px 6px
}}
QProgressBar {{ background: {t.RULE}; border: none; border-radius: 3px; max-height: 6px }}
QProgressBar::chunk {{ background: {t.ACCENT}; border-radius: 3px }}
QSplitter::handle {{ background: transparent }}
QScrollBar {{ background: transparent; width: 10px; height: 10px }}
QScrollBar::handle {{ background: #c3ccd6; border-radius: 3px; margin: 2px; min-width: 24px; min-height: 24px }}
QScrollBar::handle:vertical {{ min-width: 0 }}
QScrollBar::handle:horizontal {{ min-height: 0 }}
QScrollBar::add-line, QScrollBar::sub-line {{ width: 0; height: 0 }}
QScrollBar::add-page, QScrollBar::sub-page {{ background: none }}
QAbstractScrollArea::corner {{ background: transparent; border: none }}
QStatusBar {{ color: {t.MUTED} }}
QStatusBar::item {{ border: none }}
"""


def dress(app: QApplication) -> None:
    set_colours_and_font(app)
    set_style_sheet(app)


def set_colours_and_font(app: QApplication) -> None:
    """Give the application labrc's palette and font size, in Qt's style Fusion."""
    app.setStyle("Fusion")
    palette = QPalette(QColor("#fafbfc"), QColor(t.GROUND))
    for role in (QPalette.WindowText, QPalette.Text, QPalette.ButtonText):
        palette.setColor(role, QColor(t.INK))
        palette.setColor(QPalette.Disabled, role, QColor("#9aa7b4"))
    palette.setColor(QPalette.Base, QColor(t.PAPER))
    palette.setColor(QPalette.Highlight, QColor(t.ACCENT))
    palette.setColor(QPalette.HighlightedText, QColor(t.PAPER))
    palette.setColor(QPalette.PlaceholderText, QColor("#8894a1"))
    app.setPalette(palette)
    font = app.font()
    font.setPixelSize(13)
    app.setFont(font)


def set_style_sheet(app: QApplication) -> None:
    """Apply labrc's style sheet. Call this only after a large window has been built.

    Once the sheet is set, Qt styles a widget anew for each layout that it is put into.
    """
    app.setStyleSheet(_SHEET)
