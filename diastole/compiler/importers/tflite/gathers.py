"""The operators that read or write at indices, which may be constant or computed."""

import math
from collections.abc import Callable
from typing import Any

from diastole.compiler.importers.floating.graph import axis_of
from diastole.compiler.importers.floating.ops import require
from diastole.compiler.importers.tflite.model import LOOKUPS
from diastole.compiler.importers.tflite.node import Node
from diastole.compiler.importers.tflite.translation import V


def gather(node: Node[V]) -> V:
    table, at = LOOKUPS[node.kind]
    x, listed = node[table], node.shape(at)
    axis = axis_of(node.option("axis"), len(x.shape))
    batch = node.option("batch_dims")
    batch += len(listed) if batch < 0 else 0
    _check_indices(node, at)
    if batch:
        fits = 0 < batch <= min(axis, len(listed)) and x.shape[:batch] == listed[:batch]
        require(
            fits, f"{list(x.shape)} and {list(listed)} do not start with the same {batch} sides"
        )
        # The axis moves next to the batch, and the dimensions that it passes move back afterwards.
        passed, rank = axis - batch, len(x.shape) + len(listed) - batch - 1
        order = [*range(batch), axis, *range(batch, axis), *range(axis + 1, len(x.shape))]
        indices = node.reshape(node[at], (*listed, 1))
        rows = node.take_points(node.transpose(x, order), indices, batch)
        moved = range(len(listed), len(listed) + passed)
        back = [*range(batch), *moved, *range(batch, len(listed)), *range(moved.stop, rank)]
        return node.transpose(rows, back)
    if not node.graph.is_constant(node.operand(at)):
        return node.gather(x, axis, node[at])
    taken = node.take(x, axis, node.constant(at).reshape(-1))
    return node.reshape(taken, (*x.shape[:axis], *listed, *x.shape[axis + 1 :]))


def _gather_points(node: Node[V]) -> V:
    _check_indices(node, 1)
    fits = 0 < math.prod(node.shape(1)[-1:]) <= len(node.shape(0)) and node.shape(1)
    require(fits, f"indices of shape {list(node.shape(1))} do not fit {list(node.shape(0))}")
    return node.take_points(node[0], node[1], 0)


def _check_indices(node: Node[V], position: int) -> None:
    dtype = node.operand(position).dtype
    require(dtype in ("int16", "int32", "int64"), f"its indices are {dtype}")


TRANSLATIONS: dict[str, Callable[[Node[Any]], Any]] = {
    **dict.fromkeys(LOOKUPS, gather),
    "GATHER_ND": _gather_points,
}
