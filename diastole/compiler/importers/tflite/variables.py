"""Resource variables, which keep their values from one run to the next."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from diastole.compiler.importers.floating.ops import Shape, UnsupportedError, require
from diastole.compiler.importers.tflite.model import Model, Operator, Tensor
from diastole.compiler.importers.tflite.movement import RESHAPES
from diastole.compiler.importers.tflite.translation import Translation
from diastole.compiler.ordering import post_order

_MOVES = (
    "READ_VARIABLE",
    "CONCATENATION",
    "PACK",
    "SLICE",
    "STRIDED_SLICE",
    "TRANSPOSE",
    *RESHAPES,
)
_Place = Tensor | str
"""A tensor, or a variable by its name."""


def with_feedback(
    model: Model, pairs: Mapping[Tensor, Tensor], shapes: Mapping[Tensor, Shape]
) -> Model:
    """`model` with a variable in place of each output of `pairs` and the input it is fed to.

    If no other output is left, the outputs stay as well.
    """
    before, after, resized = [], [], {}
    for output, fed in pairs.items():
        name, handle = f"state {fed.name}", Tensor(-1, fed.name, (), "resource")
        resized[fed] = replace(fed, shape=shapes.get(fed, fed.shape))
        before += [
            Operator(-1, "VAR_HANDLE", name, (), (handle,), {"shared_name": name.encode()}),
            Operator(-1, "READ_VARIABLE", name, (handle,), (resized[fed],)),
        ]
        after.append(
            Operator(-1, "ASSIGN_VARIABLE", name, (handle, resized.get(output, output)), ())
        )
    kept = model.with_inputs_replaced(resized)
    outputs = tuple(tensor for tensor in kept.outputs if tensor not in pairs) or kept.outputs
    return replace(kept, operators=(*before, *kept.operators, *after), outputs=outputs)


def in_integers(model: Model) -> Model:
    """`model` with its float variables in integers, where that changes no result.

    Converters leave the variables of an int8 model in float, with the operators that move their
    values. If all those values end in the same QUANTIZE, it can be done where they start.
    """
    like: dict[_Place, Tensor] = {}
    for group in _float_groups(model):
        ends = [
            reader.outputs[0] if reader.kind == "QUANTIZE" and reader.outputs else None
            for graph in model.graphs
            for tensor in graph.makers.keys() & group
            for reader in graph.readers.get(tensor, [])
            if _written(graph, reader) not in group
        ]
        escapes = any(not group.isdisjoint(graph.outputs) for graph in model.graphs)
        if (
            ends
            and (first := ends[0])
            and not escapes
            and all(x and x.has_grid_of(first) for x in ends)
        ):
            like |= dict.fromkeys(group, first)
    return _quantized_early(model, like) if like else model


def _written(graph: Model, operator: Operator) -> _Place | None:
    """Where an operator that only moves floats puts them."""
    if operator.kind == "ASSIGN_VARIABLE":
        return _named(graph, operator) or None
    moves = operator.kind in _MOVES and len(operator.outputs) == 1
    return operator.outputs[0] if moves and operator.outputs[0].dtype == "float32" else None


def _float_groups(model: Model) -> list[set[_Place]]:
    """Float variables, each with the tensors and the variables that its values move to or from."""
    neighbours: dict[_Place, set[_Place]] = defaultdict(set)
    for graph in model.graphs:
        for operator in graph.operators:
            sources: list[_Place] = [
                x for x in operator.inputs if x in graph.makers and _written(graph, graph.makers[x])
            ]
            sources += [_named(graph, operator)] if operator.kind == "READ_VARIABLE" else []
            if target := _written(graph, operator):
                for source in sources:
                    neighbours[source].add(target)
                    neighbours[target].add(source)
    groups: list[set[_Place]] = []
    for start in list(neighbours):
        if isinstance(start, str) and not any(start in group for group in groups):
            roots: list[_Place] = [start]
            groups.append(set(post_order(roots, lambda place: [*neighbours[place]])))
    return [group for group in groups if "" not in group]


def _quantized_early(model: Model, like: Mapping[_Place, Tensor]) -> Model:
    operators: list[Operator] = []
    quantized: dict[Tensor | None, Tensor] = {}
    for old in model.operators:
        inputs, outputs = [quantized.get(x, x) for x in old.inputs], old.outputs
        if (target := _written(model, old)) and (grid := like.get(target)):
            for position, x in enumerate(inputs):
                if x and x.dtype == "float32":
                    inputs[position] = entry = replace(grid, name=f"{x.name}:{old.name}:{position}")
                    operators.append(Operator(-1, "QUANTIZE", old.name, (x,), (entry,)))
            if isinstance(target, Tensor):
                quantized[target] = replace(grid, name=target.name, shape=target.shape)
                outputs = (quantized[target],)
        called = {role: _quantized_early(graph, like) for role, graph in old.subgraphs.items()}
        operators.append(replace(old, inputs=tuple(inputs), outputs=outputs, subgraphs=called))
    return replace(model, operators=tuple(operators))


def _named(model: Model, access: Operator) -> str:
    """The variable that an access is to; empty unless its own graph makes the handle."""
    maker = model.makers.get(access.inputs[0]) if access.inputs and access.inputs[0] else None
    return _name(maker) if maker and maker.kind == "VAR_HANDLE" else ""


def _name(handle: Operator) -> str:
    parts = (handle.options.get(field) for field in ("container", "shared_name"))
    return b"/".join(part for part in parts if part).decode(errors="replace") or "variable"


def _handle(graph: Translation[Any], operator: Operator) -> None:
    require(len(operator.outputs) == 1, "it does not have one result")
    graph.handles[operator.outputs[0]] = _name(operator)


def _variable(graph: Translation[Any], access: Operator, like: Tensor, shape: Shape) -> Tensor:
    """The tensor that stands for the variable. The first access gives it its type and shape."""
    if not access.inputs or not access.inputs[0] or access.inputs[0] not in graph.handles:
        raise UnsupportedError("which variable it means is known only at run time")
    name = graph.handles[access.inputs[0]]
    first = replace(like, name=name, shape=shape, data=None, variable=True)
    variable = graph.variables.setdefault(name, first)
    require(variable.dtype == like.dtype, f"the variable {name!r} is {variable.dtype}")
    return variable


def _read(graph: Translation[Any], operator: Operator) -> None:
    require(len(operator.outputs) == 1, "it does not have one result")
    result = operator.outputs[0]
    graph.alias(result, _variable(graph, operator, result, result.shape))


def _assign(graph: Translation[Any], operator: Operator) -> None:
    source = operator.inputs[1] if len(operator.inputs) == 2 else None
    if source is None:
        raise UnsupportedError("it has no value to assign")
    variable = _variable(graph, operator, source, graph.shape(source))
    if variable.shape != graph.shape(source):
        shapes = f"from {list(variable.shape)} to {list(graph.shape(source))}"
        raise UnsupportedError(f"it changes the shape of the state {variable.name!r} {shapes}")
    if graph.initializing:
        graph.initial[variable] = graph.constant(source)
    else:
        graph.alias(variable, source)


def _call_once(graph: Translation[Any], operator: Operator) -> None:
    require("init" in operator.subgraphs, "it names no graph")
    graph.initializing = True
    try:
        graph.call(operator.subgraphs["init"], [])
    finally:
        graph.initializing = False


TRANSLATIONS: dict[str, Callable[[Translation[Any], Operator], None]] = {
    "VAR_HANDLE": _handle,
    "READ_VARIABLE": _read,
    "ASSIGN_VARIABLE": _assign,
    "CALL_ONCE": _call_once,
}
