"""Tables of a bench file as validated objects, with errors that a physicist can act on."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from labrc.errors import Refused, unknown


class Settings(BaseModel):
    """A table in which a misspelt key is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    @classmethod
    def parse(cls, table: Mapping[str, Any], where: str) -> Self:
        """Validate `table`, which the user knows as `where`."""
        try:
            return cls.model_validate(table)
        except ValidationError as error:
            # A misspelt key also makes the right one missing, and the misspelling is the better message.
            first = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
        key = ".".join(map(str, first["loc"]))
        if first["type"] == "extra_forbidden":
            raise Refused(f"In {where}: {unknown('key', key, cls.model_fields)}")
        if first["type"] == "missing":
            raise Refused(f"In {where}: the key {key!r} is required. Add it.")
        reason = first["msg"].removeprefix("Value error, ")
        raise Refused(f"In {where}: {key} = {first['input']!r}: {reason}." if key else f"In {where}: {reason}.")
