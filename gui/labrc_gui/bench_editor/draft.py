"""A bench file that is being edited: its text, the steps that led to it, and saving it."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from PyQt5.QtCore import QIODevice, QSaveFile

from labrc.bench import BenchFile
from labrc.errors import Refused


@dataclass
class Draft:
    """A bench file that is being edited, with the earlier texts that Undo brings back.

    began:   the text that it started from.
    origin:  the file that this came from, or "" for a template.
    name:    the name of the file to save it as, as it is typed.
    """

    text: str
    began: str
    origin: str
    name: str
    history: list[str] = field(default_factory=list)
    _typing_in: Any = None

    @property
    def kept(self) -> dict[str, Any]:
        """The fields to store, from which another window can make this draft again."""
        return {"text": self.text, "began": self.began, "origin": self.origin, "name": self.name}

    @property
    def is_changed(self) -> bool:
        return self.text != self.began

    def base_for(self, typing_in: Any) -> str:
        """The text to which an edit of the input `typing_in` applies: the text from before that typing began.

        In this way, a line does not lose its comment when its input is emptied on the way to a new value.
        """
        return self.history[-1] if typing_in is not None and typing_in == self._typing_in else self.text

    def change(self, text: str, typing_in: Any = None) -> None:
        """Replace the text. All that is typed into one input without a change elsewhere is one step for Undo."""
        if typing_in is None or typing_in != self._typing_in:
            self.history.append(self.text)
        self.text, self._typing_in = text, typing_in

    def undo(self) -> None:
        self.text, self._typing_in = self.history.pop(), None

    def path(self, folder: Path) -> Path:
        """The path to save the draft as, which ends in `.toml`. A name with no folder is in `folder`."""
        name = self.name.strip()
        return (folder / Path(name if name.lower().endswith(".toml") else f"{name}.toml").expanduser()).absolute()

    def would_replace(self, path: Path) -> str | None:
        """The text that saving would destroy, unless that is the very text which was opened."""
        if not path.exists():
            return None
        found = BenchFile.read_text(path)
        return None if self.origin and path == Path(self.origin) and found == self.began else found

    def save(self, path: Path) -> None:
        """Write the draft to `path`. The file is either all new or untouched, and keeps its line endings."""
        windows = path.is_file() and b"\r" in path.read_bytes()
        data = (self.text.replace("\n", "\r\n") if windows else self.text).encode()
        file = QSaveFile(str(path))
        if not (file.open(QIODevice.WriteOnly) and file.write(data) == len(data) and file.commit()):
            raise Refused(f"Cannot save {path}: {file.errorString()}. Choose another name or folder.")
