"""The operators at the edge of the accelerator: float ports, embeddings, and what is left out."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from diastole import dsl
from diastole.compiler.importers.floating.graph import axis_of
from diastole.compiler.importers.floating.ops import (
    UnsupportedError,
)
from diastole.compiler.importers.tflite.integer.functions import REAL_FUNCTIONS
from diastole.compiler.importers.tflite.integer.graph import Graph
from diastole.compiler.importers.tflite.integer.node import IntegerNode
from diastole.compiler.importers.tflite.integer.types import BYTES, INTEGERS, grid
from diastole.compiler.importers.tflite.model import LOOKUPS, STORED_TYPES, Tensor
from diastole.compiler.importers.tflite.movement import RESHAPES, new_shape
from diastole.compiler.quantized import tables
from diastole.compiler.quantized.elementwise import apply_table
from diastole.compiler.quantized.scales import INT8_RANGE, round_away

_WIDE = ("float32", *INTEGERS)
_FLOAT_FUNCTIONS: dict[str, Callable[[tables.Floats], tables.Floats]] = {
    **REAL_FUNCTIONS,
    "NEG": np.negative,
    "ABS": np.abs,
    "SQUARE": np.square,
    "SQRT": np.sqrt,
    "SIN": tables.sin,
    "COS": tables.cos,
    "FLOOR": np.floor,
    "CEIL": np.ceil,
    "ROUND": np.rint,
}


def translate_edge(node: IntegerNode) -> bool:
    """Take a node that needs no permission to touch the host, and say whether it was one."""
    graph, kind = node.graph, node.kind
    if not node.has(0):
        return False
    source, result = node.operand(0), node.result
    if kind == "QUANTIZE" and source.dtype == "float32" and graph.is_only_on_host(source):
        _quantize(node)
    elif kind == "QUANTIZE" and source.dtype == "float32" and source.data is not None:
        values = node.out.quantize(source.data)
        graph.bind(result, dsl.constant(values, node.out.dtype, name=source.name), constant=True)
    elif kind == "DEQUANTIZE" and result.dtype == "float32":
        if not _tabulate_float_island(node):
            _dequantize(node)
    elif kind in LOOKUPS and _is_embedding(node):
        return _embed(node)
    elif source.dtype in _WIDE and graph.is_only_on_host(source) and _only_relabels(node):
        shape = graph.shape(source) if kind == "CAST" else new_shape(node)
        graph.host("cast", "", [source], {result: shape})
        if source in graph.origins:
            graph.origins[result] = graph.origins[source]
    elif node.operator in graph.model.index_operators:
        for operand in filter(None, node.operator.inputs):
            # Through unknown arithmetic, only 0 and 1 are likely to make valid indices.
            _draw_between(graph, operand, 0, 1)
        if graph.runtime_addresses:
            return False
        graph.leave_to_host(node.operator)
    else:
        return False
    return True


def _zero_point(tensor: Tensor) -> int:
    return grid(tensor).zero_point + (128 if tensor.dtype == "uint8" else 0)


def _quantize(node: IntegerNode) -> None:
    graph, source, out = node.graph, node.operand(0), node.out
    attributes = {"scale": out.scale, "zero_point": _zero_point(node.result)}
    shapes = {node.result: graph.shape(source)}
    graph.host("quantize", f"QUANTIZE {source.name}", [source], shapes, attributes)
    low, high = (out.scale * (end - out.zero_point) for end in (out.dtype.low, out.dtype.high))
    _draw_between(graph, source, low, high)


def _dequantize(node: IntegerNode) -> None:
    graph, source = node.graph, node.operand(0)
    attributes = {"scale": grid(source).scale, "zero_point": _zero_point(source)}
    if graph.is_only_on_host(source) and not graph.has_outputs:
        source = graph.pass_through(source)
    shapes = {node.result: graph.shape(source)}
    graph.host("dequantize", f"DEQUANTIZE {node.result.name}", [source], shapes, attributes)


def _tabulate_float_island(node: IntegerNode) -> bool:
    """Converters wrap functions that lack an int8 kernel in float. The whole of that is a table."""
    graph, chain = node.graph, [node.operator]
    while chain[-1].kind != "QUANTIZE":
        last = chain[-1].outputs[0]
        readers = graph.scope.readers.get(last, [])
        if len(readers) != 1 or last in graph.scope.outputs or len(readers[0].outputs) != 1:
            return False
        if readers[0].kind not in (*_FLOAT_FUNCTIONS, "QUANTIZE") or last.dtype != "float32":
            return False
        chain.append(readers[0])
    result = chain[-1].outputs[0]
    if node.operand(0).dtype not in BYTES or result.dtype not in BYTES:
        return False
    x, out = node.quantized(0), grid(result)
    with np.errstate(all="ignore"):
        reals = (x.grid.scale * (tables.INPUTS - x.grid.zero_point)).astype(np.float32)
        for operator in chain[1:-1]:
            reals = _FLOAT_FUNCTIONS[operator.kind](reals)
        steps = round_away(np.nan_to_num(reals / np.float32(out.scale), nan=-np.inf))
    table = np.clip(steps + out.zero_point, *INT8_RANGE)
    value = apply_table(node.name, x, table, out).tensor
    graph.bind(result, value, constant=graph.is_constant(node.operand(0)))
    graph.absorbed.update(chain[1:])
    return True


def _is_embedding(node: IntegerNode) -> bool:
    table, indices = (node.operand(position) for position in LOOKUPS[node.kind])
    return (
        table.data is not None
        and table.dtype == node.result.dtype
        and table.dtype in STORED_TYPES
        and node.operator.options.keys() <= {"axis"}
        and (
            indices in node.graph.origins
            or any(indices in maker.outputs for maker in node.graph.model.index_operators)
        )
        and indices.dtype in INTEGERS
    )


def _embed(node: IntegerNode) -> bool:
    """Leave a lookup to the host unless the accelerator has run-time addresses, and say which."""
    graph = node.graph
    table, indices = (node.operand(position) for position in LOOKUPS[node.kind])
    at = axis_of(node.option("axis"), len(table.shape))
    if 0 in table.shape:
        raise UnsupportedError("its table is empty")
    _draw_between(graph, indices, 0, table.shape[at] - 1)
    if graph.runtime_addresses:
        return False
    shape = (*table.shape[:at], *graph.shape(indices), *table.shape[at + 1 :])
    label, data = f"{node.kind} {node.name}", graph.constant(table)
    graph.host("gather", label, [indices], {node.result: shape}, {"axis": at}, data.view)
    return True


def _only_relabels(node: IntegerNode) -> bool:
    """A reshape, or the cast that Keras puts between token inputs and their embedding."""
    if node.kind in RESHAPES:
        return node.operand(0).dtype == node.result.dtype
    readers = node.graph.scope.readers.get(node.result, [])
    return (
        node.kind == "CAST"
        and node.operand(0) in node.graph.origins
        and node.result.dtype in INTEGERS
        and bool(readers)
        and all(reader.kind in (*LOOKUPS, *RESHAPES) for reader in readers)
    )


def _draw_between(graph: Graph, tensor: Tensor, low: float, high: float) -> None:
    """Keep random values of the input behind `tensor`, if there is one, in a range."""
    if origin := graph.origins.get(tensor):
        port = graph.ports[origin]
        high = high if port.high is None else max(min(high, port.high), low)
        graph.ports[origin] = replace(port, low=low, high=high)
