"""Translate the operators of an integer model to the DSL."""

from diastole import dsl
from diastole.compiler.importers import limits
from diastole.compiler.importers.formulas import as_one_table
from diastole.compiler.importers.tflite import control, gathers, movement
from diastole.compiler.importers.tflite.integer import arithmetic, boundary, functions, layers
from diastole.compiler.importers.tflite.integer.graph import Graph
from diastole.compiler.importers.tflite.integer.node import IntegerNode, Translator
from diastole.compiler.importers.tflite.integer.types import check_type
from diastole.compiler.importers.tflite.model import Operator
from diastole.compiler.importers.tflite.translation import untranslated

TRANSLATIONS: dict[str, Translator] = {
    **movement.TRANSLATIONS,
    **gathers.TRANSLATIONS,
    **layers.TRANSLATIONS,
    **functions.TRANSLATIONS,
    **arithmetic.TRANSLATIONS,
}


def translate(graph: Graph, operator: Operator) -> None:
    if operator.kind in control.TRANSLATIONS:
        return control.TRANSLATIONS[operator.kind](graph, operator)
    node = IntegerNode(graph, operator)
    if operator in graph.absorbed or (operator.kind in TRANSLATIONS and not operator.outputs):
        return None
    with dsl.layer(operator.name):
        if not (operator.outputs and boundary.translate_edge(node)):
            _compute(node)
    return None


def _compute(node: IntegerNode) -> None:
    graph, outputs = node.graph, node.operator.outputs
    if node.kind not in TRANSLATIONS:
        raise untranslated(node.operator)
    # A shape is known whatever the type and the values are.
    read = [] if node.kind in ("SHAPE", "RANK") else list(filter(None, node.operator.inputs))
    for tensor in (*read, *outputs):
        check_type(tensor)
    constant = all(map(graph.is_constant, read))
    for tensor, value in node.results(TRANSLATIONS[node.kind](node)).items():
        limits.check_shape(f"its result {tensor.name!r}", value.shape)
        graph.bind(tensor, as_one_table(value), constant=constant)
