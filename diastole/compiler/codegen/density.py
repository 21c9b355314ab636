"""How many of a layer's weights are zero. Those cost the array its time, but little energy."""

import math
from collections import defaultdict
from collections.abc import Sequence
from weakref import WeakKeyDictionary

import numpy as np

from diastole.compiler.dsl import ir
from diastole.compiler.schedule.outline import Outline

_DENSITIES: WeakKeyDictionary[ir.Tensor, float] = WeakKeyDictionary()


def weight_densities(outline: Outline, layers: Sequence[str]) -> tuple[float, ...]:
    """For each of `layers`, the share of its products that no zero weight spares."""
    every: defaultdict[str, float] = defaultdict(float)
    nonzero: defaultdict[str, float] = defaultdict(float)
    stages = zip(outline.nests, outline.reported_layers, outline.repetitions, strict=True)
    for nest, layer, times in stages:
        if product := nest.product:
            streamed, stationary = (
                _density(nest.operands[read.operand].tensor)
                for read in (product.streamed, product.stationary)
            )
            products = times * math.prod(loop.extent for loop in nest.loops)
            every[layer] += products
            # Where the weights stream, a multiplier rests only between two zeros.
            nonzero[layer] += products * min(stationary, 1 - (1 - streamed) ** 2)
    return tuple(nonzero[layer] / every[layer] if every[layer] else 1.0 for layer in layers)


def _density(tensor: ir.Tensor) -> float:
    """Placeholder weights are never built, so they count as the worst case."""
    if not (isinstance(tensor, ir.Constant) and tensor.prunable):
        return 1.0
    if tensor not in _DENSITIES:
        _DENSITIES[tensor] = int(np.count_nonzero(tensor.data)) / tensor.size
    return _DENSITIES[tensor]
