"""Settings that come from environment variables."""

import contextlib
import math
import os
from typing import TypeVar

from fleet.core.errors import FleetError

N = TypeVar("N", int, float)


def positive_number(variable: str, default: N) -> N:
    """It has the type of `default`. An empty variable, as Compose passes for one that is not set, means the default."""
    if not (text := os.environ.get(variable, "").strip()):
        return default
    with contextlib.suppress(ValueError):
        if 0 < (number := type(default)(text)) < math.inf:
            return number
    kind = "a whole number" if isinstance(default, int) else "a number"
    raise FleetError(f"{variable} is {kind} above zero, such as {default:g}, not {text!r}.")
