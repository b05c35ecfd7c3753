from labrc.testing.contract import Contract


class TestSimulatedInstrument(Contract):
    bench = "sim-dnpu"
