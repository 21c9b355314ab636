"""Loop nests as text."""

from collections.abc import Iterable, Sequence
from typing import assert_never

from diastole.compiler.nest.nest import (
    Access,
    Filter,
    Lanewise,
    Location,
    Nest,
    Operand,
    Product,
    Slot,
    Transposition,
    VectorStep,
)
from diastole.dsa.fixed import INT32_MAX, INT32_MIN, Alu
from diastole.dsa.isa import Product as Multiply


def format_nests(nests: Iterable[Nest]) -> str:
    return "".join(f"{line}\n" for nest in nests for line in _Printer(nest).lines())


class _Printer:
    def __init__(self, nest: Nest) -> None:
        self.nest = nest
        self.names = [loop.name for loop in nest.loops]

    def lines(self) -> list[str]:
        nest = self.nest
        lines = []
        for loop in nest.loops:
            step = f", {loop.unit} at a time" if loop.unit > 1 else ""
            lines.append(f"loop {loop.name} < {loop.extent}  ({loop.role.value}{step})")
        lines += [self._operand(number, operand) for number, operand in enumerate(nest.operands)]
        lines += [*self._kind(), *map(self._step, nest.outer)]
        return [f"nest {nest.stage.name!r}", *(f"  {line}" for line in lines)]

    def _kind(self) -> list[str]:
        match kind := self.nest.kind:
            case Lanewise():
                return [self._step(step) for step in kind.steps]
            case Product() | Filter():
                engine = "array" if isinstance(kind, Product) else "filter"
                factors = f"{self._location(kind.streamed)} * {self._location(kind.stationary)}"
                return [f"{engine}: slot0 = sum[{self._loops(self.nest.reduced)}]({factors})"]
            case Transposition():
                return [f"transposer: from {self.names[kind.across]} to {self.names[kind.down]}"]
        assert_never(kind)

    def _loops(self, loops: Iterable[int]) -> str:
        return ", ".join(self.names[loop] for loop in loops)

    def _linear(self, offset: int, strides: Sequence[int], moves: Sequence[int] = ()) -> str:
        counters = [(f"n{depth}", move) for depth, move in enumerate(moves)]
        factors = [*counters, *zip(self.names, strides, strict=True)]
        terms = [name if factor == 1 else f"{factor}*{name}" for name, factor in factors if factor]
        if offset or not terms:
            terms.append(str(offset))
        return " + ".join(terms).replace("+ -", "- ")

    def _operand(self, number: int, operand: Operand) -> str:
        if number == self.nest.table:
            return f"operand {operand.name}: the lookup table"
        where = f"at {self._linear(operand.offset, operand.strides, operand.moves)}"
        if operand.packed:
            where = f"packed by {self._loops(operand.loops) or 'nothing'}"
        elif operand.rows:
            strides = [0 if n == operand.rows.loop else s for n, s in enumerate(operand.strides)]
            where = f"at {self._linear(operand.offset, strides)} + its row's offset"
        return f"operand {operand.name}: {operand.bits} bits, {where}  ({operand.use})"

    def _location(self, location: Location) -> str:
        if isinstance(location, Slot):
            return f"slot{location.number}{'.second_half' if location.second_half else ''}"
        return self._access(location)

    def _access(self, access: Access) -> str:
        text = self.nest.operands[access.operand].name
        if any(access.shift):
            shifts = zip(self.names, access.shift, strict=True)
            text += f"[{', '.join(f'{name} + {shift}' for name, shift in shifts if shift)}]"
        guards = [
            f"0 <= {self._linear(guard.offset, guard.strides, guard.moves)} < {guard.bound}"
            for guard in access.guards
        ]
        return f"({text} if {' and '.join(guards)} else {access.pad})" if guards else text

    def _step(self, step: VectorStep) -> str:
        made = step.operation
        text, b, c, d, e = (
            self._location(location) if location else str(value)
            for location, value in zip(step.sources, made.sources, strict=True)
        )
        if made.alu is not Alu.PASS:
            text = f"{made.alu.name.lower()}({text}, {b})"
        if made.lift:
            text = f"shl({text}, {made.lift})"
        if made.product is Multiply.SELECT:
            text = f"select({text}, {c}, {d})"
        elif (c, d) != ("1", "0"):
            text = f"scale_{made.product.name.lower()}({text}, {c}, {d})"
        if (made.combine.name, e) != ("ADD", "0"):
            text = f"{made.combine.name.lower()}({text}, {e})"
        if step.reduced:
            loops = self._loops(step.loops[: step.reduced])
            text = f"reduce_{made.reduce.name.lower()}[{loops}]({text})"
        if (made.low, made.high) != (INT32_MIN, INT32_MAX):
            text = f"clamp({text}, {made.low}, {made.high})"
        if made.table:
            text = f"lookup({text})"
        return f"lanes: {self._location(step.out)} = {text}"
