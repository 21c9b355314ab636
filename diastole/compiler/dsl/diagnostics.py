"""Errors and warnings that point at the line of DSL that caused them."""

import inspect
import operator
import warnings
from typing import Any

from diastole.dsa.errors import UserError

_LANGUAGE = (
    "diastole.compiler.dsl.",
    "diastole.compiler.quantized.",
    "diastole.compiler.workloads.",
    "functools.",
)
"""Modules whose frames lie between the user's code and a check."""


class OverflowWarning(UserWarning):
    """A sum can exceed 32 bits, in which case it wraps around."""


def _caller() -> tuple[str, str, int]:
    """The module, place and stack level of the nearest code outside the DSL and its library."""
    frame, level = inspect.currentframe(), 0
    while frame is not None:
        module = f"{frame.f_globals.get('__name__')}."
        if not module.startswith(_LANGUAGE):
            return module, f"{frame.f_code.co_filename}:{frame.f_lineno}", level
        frame, level = frame.f_back, level + 1
    return "diastole.", "", level


def refusal(message: str) -> UserError:
    """The error to raise. An importer's line would mean nothing to a user, so it is left out."""
    module, place, _ = _caller()
    return UserError(message if module.startswith("diastole.") else f"{place}: {message}")


def warn_of_overflow(message: str) -> None:
    warnings.warn(message, OverflowWarning, stacklevel=_caller()[2])


def whole_number(value: Any, what: str, low: int, high: int) -> int:
    """`value` as an int, refused unless it is an integer from `low` to `high`."""
    try:
        number = operator.index(value)
    except TypeError:
        raise refusal(f"{what} must be a whole number, not {value!r}.") from None
    if not low <= number <= high:
        raise refusal(f"{what} must be from {low} to {high}, not {number}.")
    return number
