"""Translate an integer model to the DSL."""

from diastole import dsl
from diastole.compiler.importers import limits
from diastole.compiler.importers.floating.ops import (
    require,
)
from diastole.compiler.importers.formulas import as_one_table
from diastole.compiler.importers.tflite.integer import boundary
from diastole.compiler.importers.tflite.integer.arithmetic import TRANSLATIONS
from diastole.compiler.importers.tflite.integer.graph import Graph, check_type
from diastole.compiler.importers.tflite.integer.node import IntegerNode
from diastole.compiler.importers.tflite.reader import Operator
from diastole.compiler.importers.tflite.translation import untranslated


def translate(graph: Graph, operator: Operator) -> None:
    node, outputs = IntegerNode(graph, operator), operator.outputs
    if operator.kind in TRANSLATIONS and not outputs:
        return
    with dsl.layer(operator.name):
        if outputs and (operator in graph.absorbed or boundary.translate_edge(node)):
            return
        if operator in graph.model.index_operators:
            graph.leave_to_host(operator)
            for operand in filter(None, operator.inputs):
                # Through unknown arithmetic, only 0 and 1 are likely to make valid indices.
                boundary.draw_between(graph, operand, 0, 1)
        else:
            _compute(node)


def _compute(node: IntegerNode) -> None:
    graph, outputs = node.graph, node.operator.outputs
    if node.kind not in TRANSLATIONS:
        raise untranslated(node.operator)
    # A shape is known whatever the type and the values are.
    read = [] if node.kind in ("SHAPE", "RANK") else list(filter(None, node.operator.inputs))
    for tensor in (*read, *outputs):
        check_type(tensor)
    made = TRANSLATIONS[node.kind](node)
    results = made if isinstance(made, list) else [made]
    require(len(results) == len(outputs), f"it has {len(outputs)} results, not {len(results)}")
    for tensor, value in zip(outputs, results, strict=True):
        limits.check_shape(f"its result {tensor.name!r}", value.shape)
        graph.hold(tensor, as_one_table(value), constant=all(map(graph.is_constant, read)))
