"""The values that a user gives a model's inputs at import."""

from collections.abc import Collection, Mapping
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from diastole.compiler.importers import limits
from diastole.dsa.errors import UserError, suggestion

Constants: TypeAlias = Mapping[str, npt.ArrayLike]


def check_names(place: object, const: Constants, inputs: Collection[str]) -> None:
    for name in const:
        if name not in inputs:
            raise UserError(
                f"{place}: there is no input {name!r} for --const. {suggestion(name, inputs)}"
            )


def constant_for(
    place: object, name: str, given: npt.ArrayLike, shape: tuple[int, ...], dtype: str
) -> npt.NDArray[Any]:
    """`given` as the input's whole value. One number fills it."""
    limits.check_shape(f"{place}: input {name!r}", shape)
    wanted = f"{place}: input {name!r} is {dtype}{list(shape)}, so it cannot be {given!r:.80}."
    try:
        array = np.asarray(given)
        with np.errstate(all="ignore"):
            converted = array.astype(dtype)
        fitted = np.broadcast_to(converted.reshape(() if array.size == 1 else shape), shape)
    except (OverflowError, TypeError, ValueError):
        raise UserError(f"{wanted} Give one number, or one for each element.") from None
    exact = converted.dtype.kind == "f" or np.array_equal(converted, array)
    if array.dtype.kind not in "biuf" or not exact or np.isnan(converted).any():
        raise UserError(f"{wanted} Give numbers that the type holds.")
    return fitted
