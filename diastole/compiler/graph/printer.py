"""A graph as text."""

import collections
from collections.abc import Mapping, Sequence
from typing import assert_never

from diastole.compiler.dsl import ir
from diastole.compiler.graph import affine
from diastole.compiler.graph.stages import (
    Begin,
    ByRows,
    Chain,
    Graph,
    OnArray,
    OnFilter,
    OnTransposer,
    OnVector,
    Ref,
    Stage,
)


def format_graph(graph: Graph, on_chip: Mapping[ir.Tensor, range]) -> str:
    lines, depth = [], 0
    for item in graph.items:
        if isinstance(item, Stage):
            own = _stage(item, graph.loops_around[item], on_chip.get(item.out))
            lines += ["    " * depth + line for line in own]
        elif isinstance(item, Begin):
            counter = f" as n{depth}" if item.counter else ""
            lines.append("    " * depth + f"repeat {item.count}{counter}:")
            depth += 1
        else:
            depth -= 1
    return "\n".join(lines) + "\n"


def _engine(stage: Stage) -> tuple[str, dict[str, Chain]]:
    """Where a stage runs, and the axes that lie along each side of that engine."""
    match kind := stage.kind:
        case OnVector():
            return "vector engine", {"lanes": kind.lanes}
        case OnArray():
            bits = " in 4 bits" if kind.palette else ""
            return f"array, {kind.stationary} stationary{bits}", {
                "lanes": kind.lanes,
                "rows": kind.depth,
                **({"side by side": (kind.halves,)} if kind.halves else {}),
            }
        case OnFilter():
            taps = tuple(slide.taps for slide in kind.slides if slide.taps)
            return "array, filter mode", {"lanes": kind.lanes, "taps": taps}
        case OnTransposer():
            return "vector engine", {"lanes": kind.lanes, "from": kind.source}
        case ByRows():
            source = repr(kind.offsets.tensor.name) if isinstance(kind.offsets, Ref) else "a list"
            verb = "stores" if kind.scatters else "loads"
            return f"{verb} at offsets from {source}", {"lanes": kind.lanes, "rows": kind.rows}
    assert_never(kind)


def _stage(stage: Stage, loops: Sequence[Begin], banks: range | None) -> list[str]:
    axes = (*stage.axes, *stage.pooled, *stage.reduced)
    names = {axis: f"{'i' if axis in stage.axes else 'r'}{n}" for n, axis in enumerate(axes)}
    names.update({loop.counter: f"n{n}" for n, loop in enumerate(loops) if loop.counter})
    engine, sides = _engine(stage)
    facts = [engine]
    for label, chain in sides.items():
        if chain:
            facts.append(f"{label} {'*'.join(names[axis] for axis in chain[::-1])}")
    facts.append(f"kept in banks {banks[0]}-{banks[-1]}" if banks else "stored")
    lines = [f"stage {stage.name!r}  ({'; '.join(facts)})"]
    if len(stage.layers) > 1:
        lines.append(f"  fuses {', '.join(map(repr, stage.layers))}")
    if axes:
        lines.append(f"  for {', '.join(f'{names[axis]} < {axis.extent}' for axis in axes)}")
    uses = collections.Counter(operand for node in stage.nodes for operand in node.operands())
    texts: dict[ir.Expr, str] = {}
    for node in stage.nodes:
        text = _node(node, [texts[operand] for operand in node.operands()], names)
        if node is not stage.body and (len(text) > 60 or (uses[node] > 1 and node.operands())):
            lines.append(f"  t{len(lines)} = {text}")
            text = f"t{len(lines) - 1}"
        texts[node] = text
    target = _node(stage.target, [], names)
    return [*lines, f"  {target}: {stage.target.dtype.value} = {texts[stage.body]}"]


def _node(node: ir.Expr, operands: list[str], names: Mapping[ir.Axis, str]) -> str:
    match node:
        case ir.Literal():
            return str(node.value)
        case Ref():
            name = node.tensor.name if node.tensor.name.isidentifier() else repr(node.tensor.name)
            name += f".as_{node.seen_as.value}" if node.seen_as else ""
            text = f"{name}[{', '.join(_index(index, names) for index in node.indices)}]"
            guards = [f"0 <= {_index(index, names)} < {bound}" for index, bound in node.guards]
            return f"({text} if {' and '.join(guards)} else {node.pad})" if guards else text
        case ir.Binary():
            call = node.op.name.lower()
        case ir.Scale(shift=ir.Literal(0), rounding=rounding) if rounding.name == "FLOOR":
            call, operands = "mul", operands[:2]
        case ir.Scale():
            call = f"scale_{node.rounding.name.lower()}"
        case ir.Reduce():
            call = f"reduce_{node.op.name.lower()}[{', '.join(names[axis] for axis in node.axes)}]"
        case _:
            call = type(node).__name__.lower()
    return f"{call}({', '.join(operands)})"


def _index(index: ir.Index, names: Mapping[ir.Axis, str]) -> str:
    factors = affine.coefficients(index).items()
    terms = [names[axis] if factor == 1 else f"{factor}*{names[axis]}" for axis, factor in factors]
    if index.offset or not terms:
        terms.append(str(index.offset))
    return " + ".join(terms).replace("+ -", "- ")
