"""Any PyMeasure instrument as a source or a meter."""

from labrc_drivers.pymeasure_adapter.driver import PyMeasureInstrument

__all__ = ["PyMeasureInstrument"]
