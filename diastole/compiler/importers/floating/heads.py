"""Let several heads of a product share one operand, where a model repeats it for each.

Exporters write grouped-query attention so, which would copy the whole cache for every token.
"""

import math

import numpy as np

from diastole.compiler.importers.floating import ops
from diastole.compiler.importers.floating.graph import Builder, Graph, Value

_LONGEST_CHAIN = 8


def share_repeated_heads(graph: Graph) -> Graph:
    return graph.rewritten(_shared)


def _shared(value: Value) -> Value:
    """`a @ repeated(x)` as `a`, with the rows of each group of heads together, times `x`."""
    if not isinstance(value.op, ops.MatMul) or value.rank < 3:
        return value
    left, right = value.inputs
    if left.shape[:-2] != right.shape[:-2] or (found := _repetition(right)) is None:
        return value
    source, moves, factor = found
    *batch, heads, rows, columns = right.shape
    repeats = right.size // source.size
    if heads % repeats:
        return value
    # Following each element's number through the moves shows what they amount to.
    numbers = np.arange(source.size, dtype=np.int32).reshape(source.shape)
    moved = numbers
    for move in moves:
        moved = move.evaluate(moved)
    groups = (*batch, heads // repeats)
    moved = moved.reshape(*groups, repeats, rows, columns)
    b = Builder(value.layer)
    if (moved == numbers.reshape(*groups, 1, rows, columns)).all():
        shared = b.reshape(source, (*groups, rows, columns))
    elif (moved == numbers.reshape(*groups, 1, columns, rows).swapaxes(-1, -2)).all():
        shared = b.move_axis(b.reshape(source, (*groups, columns, rows)), -1, -2)
    else:
        return value
    product = b.reshape(b.matmul(b.reshape(left, (*groups, -1, rows)), shared), value.shape)
    return product if factor == 1 else b.mul(product, factor)


def _repetition(value: Value) -> tuple[Value, list[ops.Op], float] | None:
    """What `value` repeats, by which moves in order, and times what constant."""
    moves: list[ops.Op] = []
    factors = []
    for _ in range(_LONGEST_CHAIN):
        if isinstance(value.op, ops.Reshape | ops.Transpose | ops.Broadcast):
            moves.insert(0, value.op)
        elif value.applies("mul") and (factor := value.inputs[1].scalar):
            factors.append(factor)
        else:
            return None
        if isinstance(value.op, ops.Broadcast):
            return value.inputs[0], moves, math.prod(factors)
        value = value.inputs[0]
    return None
