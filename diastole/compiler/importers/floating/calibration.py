"""Run the float model on a user's samples, for the ranges of its values."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from diastole.compiler.host import Port
from diastole.compiler.importers.floating import masks, ops
from diastole.compiler.importers.floating.evaluation import in_sequence
from diastole.compiler.importers.floating.graph import Graph, Value
from diastole.compiler.importers.floating.linear import Range
from diastole.compiler.importers.floating.ops import Array
from diastole.compiler.importers.floating.samples import Sample, Samples, load_samples, origin
from diastole.compiler.importers.floating.weights import input_rows
from diastole.dsa.errors import UserError


@dataclass(frozen=True)
class Calibration:
    samples: list[Sample]
    ranges: dict[Value, Range] = field(default_factory=dict)
    moments: dict[Value, Array] = field(default_factory=dict)
    """For each product with constant weights, `x.T @ x` of what they multiply."""


def calibrate(graph: Graph, source: Samples, *, with_moments: bool) -> Calibration:
    """A model with state takes the samples in their order, as the runs of one stream."""
    ports = [
        Port(x.op.name, x.shape, x.op.dtype) for x in graph.inputs if isinstance(x.op, ops.Source)
    ]
    found = Calibration(load_samples(source, ports))
    scores = masks.score_terms(graph)

    def observe(value: Value, array: Array, operands: Sequence[Array]) -> None:
        ends = _range_of_scores(array) if value in scores else _finite_range(array)
        low, high = found.ranges.get(value, ends)
        found.ranges[value] = min(low, ends[0]), max(high, ends[1])
        is_product = isinstance(value.op, ops.Conv | ops.MatMul)
        if with_moments and is_product and (rows := input_rows(value, operands)) is not None:
            found.moments[value] = found.moments.get(value, 0) + rows.T @ rows

    runs = in_sequence(graph, found.samples, observe)
    for number in range(len(found.samples)):
        try:
            next(runs)
        except ops.InvalidError as error:
            raise UserError(f"{origin(source)}: sample {number}: {error}.") from error
    return found


def _range_of_scores(array: Array) -> Range:
    """Masked elements only need to lie far below the rest, so they may saturate there."""
    kept = array > ops.MASKED
    low, high = _finite_range(array[kept]) if kept.any() else (0.0, 0.0)
    return (low, high) if kept.all() else (low - masks.MASK_DEPTH, high)


def _finite_range(array: Array) -> Range:
    low, high = float(array.min()), float(array.max())
    if np.isfinite(low) and np.isfinite(high):
        return low, high
    finite = array[np.isfinite(array)]
    return _finite_range(finite) if finite.size else (0.0, 0.0)
