"""The arrays that a user gives and gets: checking them, and drawing random ones."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import numpy.typing as npt

from diastole.dsa.errors import UserError, suggestion

Array = npt.NDArray[Any]


@dataclass(frozen=True)
class Port:
    """An array that the user gives or gets. `dtype` is NumPy's name."""

    name: str
    shape: tuple[int, ...]
    dtype: str
    low: float | None = None
    high: float | None = None
    """Random values lie from `low` to `high`, inclusive. Without them: the whole integer type."""


class Declared(Protocol):
    """A program's `Slot` or a DSL input."""

    @property
    def name(self) -> str: ...
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> Any: ...


def port_of(slot: Declared) -> Port:
    return Port(slot.name, tuple(slot.shape), getattr(slot.dtype, "value", slot.dtype))


def random_inputs(ports: Iterable[Port], seed: int) -> dict[str, Array]:
    """Seeded values for each port."""
    generator = np.random.default_rng(seed)
    return {port.name: _random(port, generator) for port in ports}


def check_inputs(ports: Iterable[Port], given: Mapping[str, npt.ArrayLike]) -> dict[str, Array]:
    """`given` in the ports' order and types, or a `UserError` that says what does not fit."""
    expected = {port.name: port for port in ports}
    for name in given:
        if name not in expected:
            raise UserError(f"The workload has no input {name!r}. {suggestion(name, expected)}")
    if missing := [port for name, port in expected.items() if name not in given]:
        wanted = ", ".join(f"{port.name!r} ({port.dtype}{list(port.shape)})" for port in missing)
        raise UserError(f"No values were given for input {wanted}.")
    return {name: check_input(port, given[name]) for name, port in expected.items()}


def check_input(port: Port, given: npt.ArrayLike) -> Array:
    """One array in the port's type. Only conversions that cannot hide a mistake are made."""
    array, dtype = np.asarray(given), np.dtype(port.dtype)
    if array.shape != port.shape and not (array.size == 1 and port.shape in ((), (1,))):
        raise UserError(
            f"Input {port.name!r} must have shape {list(port.shape)}, not {list(array.shape)}."
        )
    same = array.dtype.name == dtype.name
    widened = dtype == np.int64 and array.dtype.name == "int32"
    if not (same or widened or array.dtype.kind == dtype.kind == "f"):
        advice = "Convert it with `astype`"
        if array.dtype.kind == "f":
            advice = "Quantize it with the model's input scale and zero point"
        raise UserError(
            f"Input {port.name!r} must have type {port.dtype}, not {array.dtype}. {advice}."
        )
    if dtype.kind == "f" and np.isnan(array).any():
        raise UserError(f"Input {port.name!r} holds NaN, which has no quantized value.")
    return array.astype(dtype).reshape(port.shape)


def _random(port: Port, generator: np.random.Generator) -> Array:
    dtype = np.dtype(port.dtype)
    low: float
    high: float
    if dtype.kind in "iu":
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    else:
        low, high = (0 if dtype.kind == "b" else -1), 1
    if port.low is not None and port.high is not None:
        low, high = port.low, port.high
    if dtype.kind == "f":
        return generator.uniform(low, high, port.shape).astype(dtype)
    return generator.integers(int(low), int(high), port.shape, dtype, endpoint=True)
