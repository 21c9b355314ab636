"""What a WHILE does, worked out from its counters: how often it runs, and over which sequences."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from diastole.compiler.importers.tflite.model import Array, Model, Operator, Tensor

MAX_STEPS = 1 << 16
_MOST_COUNTER_ELEMENTS = 8
_COUNTING: dict[str, Callable[..., Array]] = {
    "ADD": np.add,
    "SUB": np.subtract,
    "MUL": np.multiply,
    "MINIMUM": np.minimum,
    "MAXIMUM": np.maximum,
    "LESS": np.less,
    "LESS_EQUAL": np.less_equal,
    "GREATER": np.greater,
    "GREATER_EQUAL": np.greater_equal,
    "EQUAL": np.equal,
    "NOT_EQUAL": np.not_equal,
    "LOGICAL_AND": np.logical_and,
    "LOGICAL_OR": np.logical_or,
    "LOGICAL_NOT": np.logical_not,
    **dict.fromkeys(("RESHAPE", "EXPAND_DIMS", "SQUEEZE", "CAST"), lambda x, *_: x),
    **dict.fromkeys(("CONCATENATION", "PACK"), lambda *parts: np.concatenate(parts)),
}
"""The arithmetic of counters and of the positions made from them, on flat lists."""

Counters = dict[Tensor, Array]


@dataclass(frozen=True)
class Counting:
    """The flat values of the body's counters in each step, and those of the loop's results."""

    steps: list[Counters]
    last: list[Array | None]

    def gives(self, tensor: Tensor | None, wanted: Callable[[int], Sequence[int]]) -> bool:
        """Whether `tensor` is `wanted(t)` in every step `t`."""
        return tensor is not None and all(
            tensor in counters and counters[tensor].tolist() == list(wanted(step))
            for step, counters in enumerate(self.steps)
        )


@dataclass(frozen=True)
class Scan:
    """A loop's operands by position, sorted by what the body does with them."""

    body: Model
    """Without the operators that take rows and stack results."""
    carried: list[int]
    rows: dict[Tensor, int]
    """The body's tensors that are row `t` of an operand in step `t`."""
    stacked: dict[int, Tensor]
    """The operands whose row `t` becomes one of the body's tensors, which has one row."""


def is_counter(tensor: Tensor, shape: tuple[int, ...]) -> bool:
    small = len(shape) <= 1 and np.prod(shape) <= _MOST_COUNTER_ELEMENTS
    return bool(small and tensor.dtype in ("int32", "int64", "bool"))


def count(loop: Operator, first: Sequence[Array | None]) -> Counting | None:
    """None if the number of steps depends on data, or is over `MAX_STEPS`.

    `first` has the flat values of the operands that are constant counters.
    """
    if set(loop.subgraphs) != {"cond", "body"} or len(loop.subgraphs["cond"].outputs) != 1:
        return None
    condition, body = _Counter(loop.subgraphs["cond"]), _Counter(loop.subgraphs["body"])
    values, steps = list(first), list[Counters]()
    while len(steps) <= MAX_STEPS:
        go_on = condition.run(values).get(condition.model.outputs[0])
        if go_on is None or go_on.size != 1:
            return None
        if not go_on.item():
            return Counting(steps, values)
        steps.append(body.run(values))
        values = [steps[-1].get(tensor) for tensor in body.model.outputs]
    return None


class _Counter:
    """Runs the part of a graph that only counts."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self._constants = {
            tensor: tensor.data.reshape(-1)
            for tensor in model.tensors
            if tensor.data is not None and is_counter(tensor, tensor.shape)
        }
        self._operators = [
            operator
            for operator in model.operators
            if operator.kind in _COUNTING and len(operator.outputs) == 1
            if is_counter(operator.outputs[0], operator.outputs[0].shape)
            if "fused_activation_function" not in operator.options
        ]

    def run(self, operands: Sequence[Array | None]) -> Counters:
        given = zip(self.model.inputs, operands, strict=False)
        known = self._constants | {tensor: x for tensor, x in given if x is not None}
        for operator in self._operators:
            values = [known[tensor] for tensor in operator.inputs if tensor in known]
            if len(values) == len(operator.inputs):
                result = operator.outputs[0]
                try:
                    known[result] = _COUNTING[operator.kind](*values).astype(result.dtype)
                except (TypeError, ValueError):
                    break  # The operands do not fit, which translating the graph will report.
        return known


def as_scan(body: Model, counting: Counting, shapes: Sequence[tuple[int, ...]]) -> Scan:
    """Find the sequences among the operands, whose `shapes` are given, as converters spell them."""
    steps = len(counting.steps)
    lists = {x: at for at, x in enumerate(body.inputs) if shapes[at][:1] == (steps,)}
    unchanged = {x for x, y in zip(body.inputs, body.outputs, strict=True) if x is y}
    rows = {
        operator.outputs[0]: lists[table]
        for table in lists
        if table in unchanged
        for operator in body.readers.get(table, [])
        if _takes_row(operator, table, counting)
    }
    stacked = {
        at: row
        for old, at in lists.items()
        if (row := _row_put(body, old, body.outputs[at], len(shapes[at]), counting))
    }
    changed = [at for at, x in enumerate(body.inputs) if x not in unchanged and at not in stacked]
    # A counter that only picked rows and ended the loop need not run on the accelerator.
    carried = [at for at in changed if counting.last[at] is None]
    while True:
        results = [*(body.outputs[at] for at in carried), *stacked.values()]
        operators = _needed(body, results, rows)
        read = {x for operator in operators for x in operator.inputs}.union(results)
        more = [at for at in changed if at not in carried and body.inputs[at] in read]
        if not more:
            pruned = replace(body, operators=operators, outputs=tuple(results))
            return Scan(pruned, carried, rows, stacked)
        carried += more


def _takes_row(operator: Operator, table: Tensor, counting: Counting) -> bool:
    if operator.kind != "GATHER" or operator.options or len(operator.outputs) != 1:
        return False
    source, index = (*operator.inputs, None)[:2]
    return source is table and not (index and index.shape) and counting.gives(index, lambda t: [t])


def _row_put(body: Model, old: Tensor, new: Tensor, rank: int, counting: Counting) -> Tensor | None:
    """The row by which `new` differs from `old`, if that is row `t` and nothing else reads them."""
    maker, zeros, whole = body.makers.get(new), [0] * (rank - 1), [-1] * (rank - 1)
    if maker is None or len(maker.inputs) != 3 or maker.options or new in body.readers:
        return None
    first, row, last = maker.inputs
    if not row or row.shape[:1] != (1,) or old in body.outputs or body.outputs.count(new) > 1:
        return None
    readers = body.readers.get(old, [])
    if maker.kind == "DYNAMIC_UPDATE_SLICE" and readers == [maker] and first is old:
        fills = row.shape[1:] == old.shape[1:]
        return row if fills and counting.gives(last, lambda t: [t, *zeros]) else None
    slices = [(operator.kind, operator.outputs, len(operator.inputs)) for operator in readers]
    if maker.kind != "CONCATENATION" or slices != [("SLICE", (x,), 3) for x in (first, last)]:
        return None
    (_, head_start, head_size), (_, tail_start, tail_size) = (o.inputs for o in readers)
    around = (
        counting.gives(head_start, lambda _: [0, *zeros])
        and counting.gives(head_size, lambda t: [t, *whole])
        and counting.gives(tail_start, lambda t: [t + 1, *zeros])
        and counting.gives(tail_size, lambda _: [-1, *whole])
    )
    alone = all(x and body.readers[x] == [maker] and x not in body.outputs for x in (first, last))
    return row if around and alone else None


def _needed(
    body: Model, results: Sequence[Tensor], given: Mapping[Tensor, int]
) -> tuple[Operator, ...]:
    """The operators behind `results`, and those that may change a variable."""
    wanted: set[Tensor | None] = set(results)
    kept = []
    for operator in reversed(body.operators):
        if operator.is_stateful or any(y in wanted and y not in given for y in operator.outputs):
            wanted.update(operator.inputs)
            kept.append(operator)
    return tuple(reversed(kept))
