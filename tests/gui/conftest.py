import pytest

from labrc_gui.look import dress
from support.desk import Desk


@pytest.fixture(scope="session")
def dressed(qapp):
    dress(qapp)


@pytest.fixture
def open_desk(qtbot, dressed):
    desks = []
    yield lambda: desks.append(Desk(qtbot)) or desks[-1]
    for each in desks:
        each.close()


@pytest.fixture
def desk(open_desk):
    return open_desk()
