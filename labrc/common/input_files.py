"""Files that a procedure reads: the user's own, and public data sets."""

from __future__ import annotations

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path

from labrc.common.folders import cache_folder
from labrc.errors import Refused

MAX_BYTES = 1_000_000_000
STORED_BYTES = 2_000_000  # an input up to this size is copied into the run file; a larger one is named by checksum


class NotDownloaded(Refused):
    """A data set is not on this computer, and downloading is turned off, as it is in a dry run."""


@dataclass(frozen=True)
class DataFile:
    """One file of a public data set, at `folder/name` under LABRC_DATA. `sha256` is that of the download."""

    folder: str
    name: str
    url: str
    sha256: str | None

    def find(self, given: str = "", *, download: bool = True) -> Path:
        """The path of this file on this computer, after downloading it if need be.

        `given` is the file, or a folder that holds it, as the user named it. Without that, the file is looked for under
        LABRC_DATA and among earlier downloads.
        """
        if given:
            places = (Path(given) / self.name, Path(given) / self.folder / self.name)
            return next(filter(Path.is_file, places), places[0]) if Path(given).is_dir() else Path(given)
        cache = cache_folder() / "data"
        for root in (os.environ.get("LABRC_DATA") or cache, cache):
            if (path := Path(root) / self.folder / self.name).is_file():
                return path
        remedy = f"Fetch {self.url} and give it with --data, or put it in $LABRC_DATA/{self.folder}/."
        if not download:
            raise NotDownloaded(f"{self.name} is not on this computer. The run will download it.")
        import pooch

        try:
            known = self.sha256 and f"sha256:{self.sha256}"
            return Path(pooch.retrieve(self.url, known, fname=self.name, path=cache / self.folder))
        except (OSError, ValueError) as error:
            raise Refused(f"Could not download {self.name} ({type(error).__name__}). {remedy}") from error


@dataclass(frozen=True)
class LoadedFile:
    """The bytes of an input file, with its name and checksum."""

    name: str
    sha256: str
    data: bytes


class InputFiles:
    """The input files of one run.

    Each is read once, so that the plan, the run and the run file all see the same bytes.
    """

    def __init__(self) -> None:
        self.loaded: dict[str, LoadedFile] = {}
        self.download = False

    def load(self, source: str | Path | DataFile, given: str = "") -> LoadedFile:
        """The content of a file or of a data set's file. `given` is the path that the user gave with --data."""
        name = f"{source.folder}/{source.name}" if isinstance(source, DataFile) else str(source)
        if name not in self.loaded:
            data = self._read(name, source, given)
            self.loaded[name] = LoadedFile(name, hashlib.sha256(data).hexdigest(), data)
        return self.loaded[name]

    def _read(self, name: str, source: str | Path | DataFile, given: str) -> bytes:
        path = source.find(given, download=self.download) if isinstance(source, DataFile) else Path(source)
        if not path.is_file():
            raise Refused(f"There is no file {str(path)!r}. Check its name and folder.")
        if path.stat().st_size > MAX_BYTES:
            raise Refused(f"{path} is over the limit of {MAX_BYTES / 1e9:g} GB for an input. Split it.")
        try:
            return path.read_bytes()
        except OSError as error:
            raise Refused(f"Cannot read {path}: {error.strerror}. Close any program that has it open.") from error
