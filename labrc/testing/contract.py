"""What labrc relies on in every instrument, as tests for pytest.

    from labrc.testing import Contract

    class TestMyBench(Contract):
        bench = "my-bench.toml"
        emulate = True

Without `emulate`, a hardware file drives the real instrument. The levels are those of `labrc bench check`, close to
rest, and a limit of the bench file is only ever lowered; even so, use a resistor in place of a sample. With `emulate`,
each test also judges the trace of the outputs.
"""

from __future__ import annotations

from labrc.testing.suite.endings import Endings, Kills
from labrc.testing.suite.holding import Holding
from labrc.testing.suite.sampling import Sampling
from labrc.testing.suite.shots import Shots
from labrc.testing.suite.sources import Sources
from labrc.testing.suite.timing import Timing
from labrc.testing.suite.watching import Watching


class Contract(Shots, Timing, Holding, Sources, Watching, Sampling, Endings, Kills):
    """The tests that every bench has to pass. Derive a test class from it, and set these attributes.

    bench:    the name of a bench, the path of a bench file, or its text.
    terminal: the one to move; by default the first that `labrc bench check` would.
    cannot:   what this bench cannot do, from the list below. The dry run must refuse exactly these things. If it is not
              given, each of them must either work or be refused in the dry run.

        "compliance"                set a lower one for a shot
        "compliance for each step"
        "conditions"                end a shot with `until`
        "trips in short pulses"     watch, or limit the current in, a step that is as short as the bench allows
        "watching"                  look at a trip during a long step. The dry run lowers the compliance instead
    """

    def __init_subclass__(cls) -> None:
        for name, test in vars(Kills).items():  # only an emulator can tell what happened after a kill
            if name.startswith("test_") and name not in vars(cls):
                setattr(cls, name, (getattr(cls, name) or test) if cls.emulate else None)
