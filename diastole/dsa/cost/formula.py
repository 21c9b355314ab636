"""Costs as sums of products of the knobs, such as `9300 * rows*cols + 400 * cols`."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache

from diastole.dsa.cost.events import Events
from diastole.dsa.hardware import Hardware
from diastole.dsa.isa import Engine
from diastole.dsa.knobs import KNOBS, MEMORY_KNOBS, SWITCHES
from diastole.dsa.memories import queue_is_registers, queue_sram

CONSTANT = "1"
"""The name of the term that depends on nothing."""

_SIZES = tuple(name for name in KNOBS if name not in (*MEMORY_KNOBS, *SWITCHES))


@lru_cache(maxsize=64)
def variables(hardware: Hardware) -> Mapping[str, int]:
    """Everything that a term may name: the knobs, and sizes that follow from them."""
    values: dict[str, int] = {name: getattr(hardware, name) for name in _SIZES}
    values["vector_bytes"] = min(hardware.window_bytes, 4 * hardware.vector_lanes)
    values["read_bytes"] = sum(values[n] for n in ("rows", "cols", "vector_bytes", "bus_bytes"))
    values["write_bytes"] = max(values["vector_bytes"], hardware.bus_bytes)
    values["bank_lines"] = hardware.bank_bytes // (2 * hardware.window_bytes)
    values["accumulator_rows"] = hardware.accumulator_bank_rows
    values.update({f"log_{name}": (value - 1).bit_length() for name, value in values.items()})
    values["point_bytes"] = max(hardware.rows, hardware.cols * hardware.filter_mode)
    values["address_bits"] = hardware.address_bits
    # Such banks are told apart by comparators instead of address bits.
    values["uneven_banks"] = int(hardware.bank_bytes.bit_count() != 1)
    for name in SWITCHES:
        values[name] = int(getattr(hardware, name))
        values[f"no_{name}"] = 1 - values[name]
    values["high_address_bits"] = hardware.axi_address_bits - 32
    short = [engine for engine in Engine if queue_is_registers(engine, hardware)]
    values["register_queue_words"] = sum(queue_sram(engine, hardware).words for engine in short)
    values[CONSTANT] = 1
    return values


VARIABLES = tuple(variables(Hardware()))
COUNTS = (*Events._fields, "cycles")
"""What a term of energy is paid for."""
AREAS = ("block_mm2", "logic_mm2")
"""A term of energy may also name the area of its own block's logic, or of all logic."""


def factors(term: str) -> tuple[str, ...]:
    """The names that `term` multiplies."""
    return tuple(name.strip() for name in term.split("*"))


@dataclass(frozen=True)
class Formula:
    """A coefficient for each term."""

    coefficients: Mapping[str, float]

    @cached_property
    def _terms(self) -> tuple[tuple[float, tuple[str, ...]], ...]:
        return tuple((weight, factors(term)) for term, weight in self.coefficients.items())

    def __call__(self, values: Mapping[str, float]) -> float:
        """The sum, given the `variables` of a machine."""
        value_of = values.__getitem__
        return sum([weight * math.prod(map(value_of, names)) for weight, names in self._terms], 0.0)

    def per_count(self, values: Mapping[str, float]) -> dict[str, float]:
        """For a formula of energy: what one of each count costs, given all the other factors."""
        prices: dict[str, float] = {}
        for weight, names in self._terms:
            (count,) = (name for name in names if name in COUNTS)
            price = weight * math.prod(values[name] for name in names if name != count)
            prices[count] = prices.get(count, 0) + price
        return prices
