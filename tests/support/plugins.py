"""Entry points for one test, seen by this process and by any that it starts."""

import os
from pathlib import Path

from labrc import registry


def install(folder, monkeypatch, request, entry_points, *sources):
    info = Path(folder) / "plugin-0.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: plugin\nVersion: 0\n")
    groups = (
        f"[{group}]\n" + "".join(f"{k} = {v}\n" for k, v in names.items()) for group, names in entry_points.items()
    )
    (info / "entry_points.txt").write_text("\n".join(groups))
    for path in (folder, *sources):
        monkeypatch.syspath_prepend(path)
        monkeypatch.setenv("PYTHONPATH", str(path), prepend=os.pathsep)
    registry.entries.cache_clear()
    registry._installed.cache_clear()
    request.addfinalizer(registry.entries.cache_clear)
    request.addfinalizer(registry._installed.cache_clear)
