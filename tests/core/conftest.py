from pathlib import Path

import pytest

from support import plugins


@pytest.fixture
def tracer(tmp_path, monkeypatch, request):
    drivers = {"tracer": "support.tracer:Tracer", "hardware": "support.tracer:Hardware"}
    plugins.install(tmp_path / "site", monkeypatch, request, {"labrc.instruments": drivers}, Path(__file__).parents[1])


@pytest.fixture
def filebox(tmp_path, monkeypatch, request):
    drivers = {"labrc.instruments": {"filebox": "support.filebox:FileBox"}}
    plugins.install(tmp_path / "box-site", monkeypatch, request, drivers, Path(__file__).parents[1])
