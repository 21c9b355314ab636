"""Workloads as text, in nearly the notation that they are written in."""

from collections import Counter
from collections.abc import Mapping
from typing import Protocol

from diastole.compiler.dsl import ir, scopes
from diastole.dsa.fixed import Alu, Rounding
from diastole.dsa.isa import Combine

_INFIX = {
    Alu.ADD: "+",
    Alu.SUB: "-",
    Alu.AND: "&",
    Alu.OR: "|",
    Alu.XOR: "^",
    Alu.LT: "<",
    Alu.LE: "<=",
    Alu.EQ: "==",
    Alu.NE: "!=",
    Alu.SHL: "<<",
}
_REDUCTIONS = {Combine.ADD: "sum", Combine.MIN: "min", Combine.MAX: "max"}
_LONGEST_PHRASE = 200
_TABLE_ENTRIES_SHOWN = 8


class Definitions(Protocol):
    """The parts of a `Workload` that are printed."""

    name: str
    tensors: tuple[ir.Tensor, ...]
    inputs: tuple[ir.Input, ...]
    outputs: dict[str, ir.Tensor]
    updates: dict[ir.Persistent, ir.Tensor]
    repeats: dict[str, int]


class _Names:
    """Gives each thing a name of its own, as near as possible to the one that it asks for."""

    def __init__(self) -> None:
        self._given: dict[object, str] = {}
        self._taken: set[str] = set()
        self._tries: Counter[str] = Counter()

    def of(self, thing: object, wish: str) -> str:
        if thing not in self._given:
            name = wish = wish if wish.isprintable() else repr(wish)
            while name in self._taken:
                self._tries[wish] += 1
                name = f"{wish}_{self._tries[wish] + 1}"
            self._given[thing] = name
            self._taken.add(name)
        return self._given[thing]


def format_workload(workload: Definitions) -> str:
    """Every tensor in order of definition; the tensors of a step are indented."""
    order = workload.tensors
    unique = _Names()
    names = {tensor: unique.of(tensor, tensor.name) for tensor in (*workload.inputs, *order)}
    in_step = scopes.open_states(order)
    lines = [f"workload {workload.name!r}"]
    lines += [f"{_declaration(tensor, names)} = input" for tensor in workload.inputs]
    layer = ""
    for tensor in order:
        if isinstance(tensor, ir.Input):
            continue
        if tensor.layer != layer:
            layer = tensor.layer
            lines.append(f"\n# layer {layer!r}" if layer else "")
        lines += [("    " if in_step[tensor] else "") + text for text in _define(tensor, names)]
    lines += [f"output {name!r} = {names[tensor]}" for name, tensor in workload.outputs.items()]
    lines += [f"next {names[state]} = {names[new]}" for state, new in workload.updates.items()]
    lines += [f"repeat {name!r} {count} times" for name, count in workload.repeats.items()]
    return "\n".join(lines) + "\n"


def _declaration(tensor: ir.Tensor, names: Mapping[ir.Tensor, str]) -> str:
    return f"{names[tensor]}: {tensor.dtype.value}{list(tensor.shape)}"


def _define(tensor: ir.Tensor, names: Mapping[ir.Tensor, str]) -> list[str]:
    head = _declaration(tensor, names)
    match tensor:
        case ir.Computed():
            return [head, *(f"  {line}" for line in _Formula(tensor, names).lines())]
        case ir.Reshaped():
            return [f"{head} = reshape({names[tensor.source]})"]
        case ir.Gathered() | ir.Updated():
            call = "gather" if isinstance(tensor, ir.Gathered) else "update"
            arguments = ", ".join(names[source] for source in tensor.sources())
            return [f"{head} = {call}({arguments}, dimension={tensor.dimension})"]
        case ir.Iterated():
            return [f"{head} = {_loop(tensor.iteration, names)}[{tensor.position}]"]
        case ir.Persistent():
            return [f"{head} = state, kept between runs"]
    return [f"{head} = {'state' if isinstance(tensor, ir.State) else 'constant'}"]


def _loop(loop: ir.Iteration, names: Mapping[ir.Tensor, str]) -> str:
    rules = [
        f"{names.get(state, '_')} from {names[first]} to {names[new]}"
        for state, first, new in zip(loop.states, loop.initial, loop.updated, strict=True)
    ]
    rules += [
        f"{names.get(row, '_')} in {names[sequence]}"
        for row, sequence in zip(loop.rows, loop.sequences, strict=True)
    ]
    rules += [f"stack {names[result]}" for result in loop.results]
    rules.append(f"steps={loop.steps}{', reversed' if loop.reverse else ''}")
    return f"{'scan' if loop.rows or loop.results else 'iterate'}({'; '.join(rules)})"


class _Formula:
    """The body of one tensor. Shared and very long parts get a line and a name of their own."""

    def __init__(self, tensor: ir.Computed, tensors: Mapping[ir.Tensor, str]) -> None:
        self._tensor = tensor
        self._tensors = tensors
        self._axes = _Names()
        self._text: dict[ir.Expr, str] = {}
        self._infix: set[ir.Expr] = set()

    def lines(self) -> list[str]:
        target = f"[{', '.join(map(self._axis, self._tensor.axes))}]"
        nodes = list(ir.walk(self._tensor.body))
        uses = Counter(operand for node in nodes for operand in node.operands())
        lines: list[str] = []
        for node in nodes:
            text = self._phrase(node)
            if node.operands() and uses[node] and (uses[node] > 1 or len(text) > _LONGEST_PHRASE):
                lines.append(f"%{len(lines)} = {text}")
                text = f"%{len(lines) - 1}"
                self._infix.discard(node)
            self._text[node] = text
        return [*lines, f"{target} = {self._text[self._tensor.body]}"]

    def _axis(self, axis: ir.Axis) -> str:
        return self._axes.of(axis, axis.name or "r")

    def _index(self, index: ir.Index) -> str:
        parts = []
        for term, coefficient in index.terms:
            if isinstance(term, ir.Axis):
                text = self._axis(term)
            else:
                inner = self._index(term.index)
                inner = inner if inner.isidentifier() else f"({inner})"
                text = f"({inner} {'%' if term.remainder else '//'} {term.divisor})"
            parts.append({1: "", -1: "-"}.get(coefficient, f"{coefficient} * ") + text)
        if index.offset or not parts:
            parts.append(str(index.offset))
        return " + ".join(parts).replace("+ -", "- ")

    def _between(self, node: ir.Expr, a: ir.Expr, symbol: str, b: ir.Expr) -> str:
        self._infix.add(node)
        sides = (f"({self._text[x]})" if x in self._infix else self._text[x] for x in (a, b))
        return f" {symbol} ".join(sides)

    def _phrase(self, node: ir.Expr) -> str:
        arguments = ", ".join(self._text[operand] for operand in node.operands())
        match node:
            case ir.Literal():
                return str(node.value)
            case ir.Position():
                return f"index({self._index(node.index)})"
            case ir.Read():
                padded = "" if node.pad is None else f".padded({node.pad})"
                subscript = ", ".join(map(self._index, node.indices))
                return f"{self._tensors[node.tensor]}{padded}[{subscript}]"
            case ir.Binary(op=Alu.CLZ):
                return f"leading_zeros({self._text[node.a]})"
            case ir.Binary(op=Alu.MIN | Alu.MAX):
                return f"{node.op.name.lower()}imum({arguments})"
            case ir.Binary() if node.op in _INFIX:
                return self._between(node, node.a, _INFIX[node.op], node.b)
            case ir.Binary():
                return f"{node.op.name.lower()}({arguments})"
            case ir.Scale(shift=ir.Literal(0), rounding=Rounding.FLOOR):
                return self._between(node, node.value, "*", node.multiplier)
            case ir.Scale(multiplier=ir.Literal(1), rounding=Rounding.FLOOR):
                return self._between(node, node.value, ">>", node.shift)
            case ir.Scale():
                return f"scale({arguments}, {node.rounding.name})"
            case ir.Select():
                return f"select({arguments})"
            case ir.Lookup():
                entries = ", ".join(map(str, node.table[:_TABLE_ENTRIES_SHOWN]))
                if len(node.table) > _TABLE_ENTRIES_SHOWN:
                    entries += f", ... {len(node.table)} in all"
                return f"lookup([{entries}], {arguments}, first={node.first})"
            case ir.Reduce():
                over = ", ".join(f"{self._axis(axis)} < {axis.extent}" for axis in node.axes)
                return f"{_REDUCTIONS[node.op]}({arguments}, over {over})"
        raise TypeError(f"{node!r} is not an expression")
