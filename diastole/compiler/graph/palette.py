"""Finding constants of at most 16 different values, which the array takes in four bits."""

import numpy as np

from diastole.compiler.dsl import ir
from diastole.compiler.dsl.ranges import Bounded
from diastole.compiler.graph.algebra import known_bounds
from diastole.compiler.graph.stages import Ref
from diastole.dsa.isa import PALETTE_ENTRIES

Palette = tuple[int, ...]
"""Rising values."""

_SAMPLE = 1024
"""So many of its values rule out nearly every constant."""


def declared_palette(ref: Ref) -> Palette | None:
    """What a read of a constant can give, if its bounds or its formula allow few values."""
    if not isinstance(ref.tensor, ir.Constant):
        return None
    low, high = known_bounds(ref)
    if high - low < PALETTE_ENTRIES:
        return tuple(range(low, high + 1))
    make = ref.tensor.make
    return _with_pad(ref, make.levels) if isinstance(make, Bounded) and make.levels else None


def palette_of(ref: Ref) -> Palette | None:
    """As `declared_palette`, but also looking at values that are at hand. None is built for it."""
    tensor, declared = ref.tensor, declared_palette(ref)
    if declared or not (isinstance(tensor, ir.Constant) and tensor.prunable):
        return declared
    if len(np.unique(tensor.data.flat[:_SAMPLE])) > PALETTE_ENTRIES:
        return None
    return _with_pad(ref, tuple(np.unique(tensor.data).tolist()))


def _with_pad(ref: Ref, values: tuple[int, ...]) -> Palette | None:
    every = {*values, ref.pad} if ref.guards else set(values)
    return tuple(sorted(every)) if len(every) <= PALETTE_ENTRIES else None
