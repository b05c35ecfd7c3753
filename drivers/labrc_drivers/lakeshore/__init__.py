"""The Lake Shore 335 and 336 temperature controllers, as instruments of the environment."""

from labrc_drivers.lakeshore.driver import LakeShore

__all__ = ["LakeShore"]
