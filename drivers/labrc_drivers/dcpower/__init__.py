"""NI's PXI-4130, PXIe-4138 and PXIe-4139 source-measure units, on the package `nidcpower`."""

from labrc_drivers.dcpower.driver import SourceMeasureUnit

__all__ = ["SourceMeasureUnit"]
