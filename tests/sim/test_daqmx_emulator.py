"""The stand-in under other people's call sequences, which our driver does not use."""

import ctypes
from contextlib import ExitStack, contextmanager

import nidaqmx
import numpy as np
import pytest
from nidaqmx.constants import AcquisitionType, RegenerationMode, TaskMode
from nidaqmx.stream_writers import AnalogMultiChannelWriter

from labrc.bench.bench_file import BenchFile
from labrc.hardware.emulation import Emulation
from labrc.hardware.trace import Trace
from support.cdaq import bench_file

TRIGGER = "/cDAQ1/te0/StartTrigger"


@pytest.fixture
def emulation(tmp_path):
    with Emulation(BenchFile.load(bench_file())).running(tmp_path) as running:
        yield running


@pytest.fixture
def task(emulation):
    def make(channels, rate=None, **timing):
        made = stack.enter_context(nidaqmx.Task())
        if "ao" in channels:
            made.ao_channels.add_ao_voltage_chan(f"cDAQ1Mod1/{channels}", min_val=-1, max_val=1)
        else:
            made.ai_channels.add_ai_voltage_chan(f"cDAQ1Mod2/{channels}")
        if rate:
            made.timing.cfg_samp_clk_timing(rate, **timing)
        return made

    with ExitStack() as stack:
        yield make


@contextmanager
def refused(code):
    with pytest.raises(nidaqmx.DaqError) as caught:
        yield
    assert caught.value.error_code == code


def test_a_finite_shot_is_delayed_holds_its_level_and_a_reset_zeroes_it(task, emulation):
    ao, ai = task("ao0", 1000, samps_per_chan=10), task("ai0", 1000, samps_per_chan=10)
    ao.triggers.start_trigger.cfg_dig_edge_start_trig(TRIGGER)
    ao.write([0.0] * 3 + [0.5] * 7, auto_start=True)
    ai.start()
    seen = np.array(ai.read(10))
    assert seen[:4] == pytest.approx(0, abs=1e-3)
    assert 0.1 < seen[4] < 0.4
    assert seen[5:] == pytest.approx(0.5, abs=1e-3)
    with refused(-200278):
        ai.read(1)
    ao.wait_until_done()
    ao.stop()
    assert Trace(emulation.folder).final("e0") == pytest.approx(0.5, abs=1e-3)
    nidaqmx.system.Device("cDAQ1Mod1").reset_device()
    assert Trace(emulation.folder).final("e0") == 0


def test_an_output_started_after_the_input_waits(task):
    ao, ai = task("ao0", 1000, samps_per_chan=10), task("ai0", 1000)
    ao.triggers.start_trigger.cfg_dig_edge_start_trig(TRIGGER)
    ai.start()
    ao.write([0.1] * 10, auto_start=True)
    with refused(-200560):
        ao.wait_until_done()
    with pytest.warns(nidaqmx.DaqWarning):
        ao.stop()


def test_a_starved_output_repeats_unless_told_not_to(task, emulation):
    ao = task("ao0", 1000, sample_mode=AcquisitionType.CONTINUOUS)
    ao.write([0.1, 0.2], auto_start=True)
    emulation.clock.sleep(0.1)
    ao.stop()
    assert len(Trace(emulation.folder)["e0"][0]) > 100
    ao.out_stream.regen_mode = RegenerationMode.DONT_ALLOW_REGENERATION
    ao.start()
    emulation.clock.sleep(0.1)
    with refused(-200290):
        ao.stop()


def test_inputs_coerce_their_rate_overflow_and_have_no_on_demand_read(task, emulation):
    with refused(-201087):
        task("ai0").read()
    ai = task("ai0", 7000, sample_mode=AcquisitionType.CONTINUOUS)
    assert ai.timing.samp_clk_rate == 10_000
    with pytest.raises(nidaqmx.DaqError, match="Reserve"):
        _ = ai.timing.samp_clk_term
    ai.start()
    with refused(-200479):
        ai.start()
    with refused(-200284):
        ai.read(5000, timeout=0.1)
    emulation.clock.sleep(1.1)
    with refused(-200279):
        ai.read(10)


def test_outputs_refuse_what_the_library_refuses(task):
    ao = task("ao0:1", 1000, samps_per_chan=4)
    writer = AnalogMultiChannelWriter(ao.out_stream, auto_start=False)
    with refused(-200462):
        ao.start()
    with pytest.raises(ctypes.ArgumentError):
        writer.write_many_sample(np.zeros((4, 2)).T)
    for level in (1.5, np.nan):
        with refused(-200561):
            writer.write_many_sample(np.full((2, 4), level))
    with refused(-200489):
        ao.ao_channels.add_ao_voltage_chan("cDAQ1Mod1/ao1")
    with refused(-200559):
        ao.ai_channels.add_ai_voltage_chan("cDAQ1Mod2/ai1")
    ao.control(TaskMode.TASK_COMMIT)
    with refused(-50103):
        task("ao5").write(0.0)
    ao.triggers.start_trigger.cfg_dig_edge_start_trig("/cDAQ1/ai/StartTrigger")
    with refused(-89120):
        ao.control(TaskMode.TASK_COMMIT)


def test_the_package_gets_its_own_library_back(tmp_path):
    before = dict(vars(nidaqmx._lib.lib_importer))
    with Emulation(BenchFile.load(bench_file())).running(tmp_path):
        assert nidaqmx.system.System.local().devices.device_names == ["cDAQ1Mod1", "cDAQ1Mod2", "cDAQ1"]
    assert vars(nidaqmx._lib.lib_importer) == before
