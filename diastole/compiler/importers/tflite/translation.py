"""The walk over a model's operators, which cuts the model where one is left to the host."""

import base64
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, Generic, Protocol, Self, TypeVar

import numpy as np

from diastole.compiler.host import litert
from diastole.compiler.importers import limits
from diastole.compiler.importers.floating.ops import (
    HostCall,
    InvalidError,
    Shape,
    UnsupportedError,
    require,
)
from diastole.compiler.importers.tflite import loops
from diastole.compiler.importers.tflite.macs import count_macs
from diastole.compiler.importers.tflite.model import STORED_TYPES, Array, Model, Operator, Tensor
from diastole.dsa.errors import UserError


class Shaped(Protocol):
    @property
    def shape(self) -> Shape: ...


V = TypeVar("V", bound=Shaped)
"""What a tensor becomes: a tensor of the DSL, or a value of the real-valued graph."""
LoopStep = Callable[[Sequence[V], Sequence[V]], tuple[list[V], list[V]]]
"""From the states and a row of each sequence, the next states and the rows of the results."""


def untranslated(operator: Operator) -> UnsupportedError:
    """The error for an operator that no table has."""
    if operator.kind.startswith("CUSTOM"):
        return UnsupportedError("a custom operator has no definition in the file")
    return UnsupportedError("it has no translation")


class Translation(ABC, Generic[V]):
    """What each tensor has become so far.

    Shapes are worked out from the inputs, as LiteRT does, since those in a file may be stale.
    """

    def __init__(
        self, model: Model, translate: Callable[[Self, Operator], None], *, runtime_addresses: bool
    ) -> None:
        self.model = model
        self.runtime_addresses = runtime_addresses
        """Whether embeddings are looked up on the accelerator."""
        self.scope = model
        """The graph that holds the operator at hand."""
        self.notes: list[str] = []
        self.handles: dict[Tensor, str] = {}
        """The name of the variable that each resource tensor stands for."""
        self.variables: dict[str, Tensor] = {}
        self.initial: dict[Tensor, Array] = {}
        """What a variable holds before the first run, unless that is a real zero."""
        self.initializing = False
        self._translate: Callable[[Any, Operator], None] = translate

    def run(self, *, allow_host: bool, advice: str) -> None:
        """`advice` is the way out of a node that is not valid."""
        problems: list[str] = []
        for operator in self.model.operators:
            try:
                with np.errstate(all="ignore"):
                    self._visit(operator)
            except UnsupportedError as error:
                problems.append(f"{_describe(operator)}: {error}")
                self.leave_to_host(operator, execute=allow_host)
            except (InvalidError, UserError) as error:
                if problems and not allow_host:
                    break  # The shapes that follow a refused node are only guesses.
                cause = f"{_describe(operator)} is not valid: {str(error).rstrip('.')}"
                raise UserError(f"{self.model.path}: {cause}. {advice}") from error
        if problems and not allow_host:
            raise limits.unsupported_nodes(self.model.path, problems)
        if problems:
            listed = "; ".join(problems)
            self.notes.append(f"Left to the host, whose time is not counted: {listed}.")

    def call(self, graph: Model, operands: Sequence[Tensor]) -> list[Tensor]:
        """Translate another graph in place. Its results stay valid if it is called again."""
        require(len(operands) == len(graph.inputs), "a graph gets the wrong number of operands")
        for tensor, operand in zip(graph.inputs, operands, strict=True):
            self.pass_on(tensor, operand)
        self.inside(graph, graph.operators)
        results = [replace(tensor, data=None) for tensor in graph.outputs]
        for result, tensor in zip(results, graph.outputs, strict=True):
            self.pass_on(result, tensor)
        return results

    def inside(self, graph: Model, operators: Iterable[Operator]) -> None:
        """Translate operators of `graph`, none of which can go to the host by itself."""
        outer, self.scope = self.scope, graph
        try:
            for operator in operators:
                try:
                    self._visit(operator)
                except (UnsupportedError, InvalidError) as error:
                    raise type(error)(f"in {_describe(operator)}, {error}") from error
        finally:
            self.scope = outer

    def pass_on(self, target: Tensor, source: Tensor) -> None:
        """As `alias`, for the handle of a variable too."""
        if source in self.handles:
            self.handles[target] = self.handles[source]
        else:
            self.alias(target, source)

    def holding(self, like: Tensor, value: V) -> Tensor:
        """A new tensor with the type and the scales of `like`."""
        tensor = replace(like, data=None)
        self.bind(tensor, value)
        return tensor

    def count(self, loop: Operator) -> loops.Counting | None:
        first = [
            self.constant(x).reshape(-1)
            if x
            and x.dtype in STORED_TYPES
            and self.is_constant(x)
            and loops.is_counter(x, self.shape(x))
            else None
            for x in loop.inputs
        ]
        return loops.count(loop, first)

    def leave_to_host(self, operator: Operator, *, execute: bool = True) -> None:
        """Cut the graph at a node. If it is to be executed, LiteRT does that."""
        operands = list(dict.fromkeys(filter(None, operator.inputs)))
        read = [t for t in operands if t.data is None and not t.variable and t not in self.handles]
        apart = [tensor for tensor in operands if not tensor.in_file]
        attributes = {
            "subgraph": self.model.index,
            "operator": operator.index,
            "operands": [tensor.index for tensor in read],
            "results": [tensor.index for tensor in operator.outputs],
            "variables": [tensor.index for tensor in operands if tensor.variable],
            "constants": [
                [t.index, t.shape, base64.b64encode(np.asarray(t.data).tobytes()).decode()]
                for t in apart
            ],
        }
        shapes, reason = [tensor.shape for tensor in operator.outputs], None
        if not execute:
            reason = "the host is not allowed to run it"
        elif operator.uses_resources:
            reason = "it shares the model's variables with the accelerator"
        elif any(t.dtype not in STORED_TYPES for t in (*read, *apart, *operator.outputs)):
            reason = "it passes values that are not arrays of numbers"
        elif operator.kind.startswith("CUSTOM") or any(self.shape(t) != t.shape for t in read):
            # What such a node declares is often empty or stale, so it is tried on zeros.
            try:
                tried = litert.run(self.model.contents, attributes, [*map(self._stand_in, read)])
                shapes = [result.shape for result in tried[: len(shapes)]]
            except litert.CannotRunError as error:
                reason = str(error)
        results = {
            tensor: (tuple(max(side, 1) for side in shape), _host_type(tensor))
            for shape, tensor in zip(shapes, operator.outputs, strict=True)
        }
        known = {t: shape for t, (shape, _) in results.items()} | {t: self.shape(t) for t in read}
        counting = self.count(operator) if operator.kind == "WHILE" else None
        call = HostCall(
            "opaque" if reason else "tflite",
            f"{operator.kind} {operator.name}",
            tuple(map(_host_type, read)),
            tuple(results[tensor] for tensor in operator.outputs),
            {"reason": reason} if reason else attributes,
            None if reason else np.frombuffer(self.model.contents, np.uint8).view,
            count_macs(operator, lambda tensor: known.get(tensor, tensor.shape), counting),
        )
        self.cut(operator, call, read)

    def _visit(self, operator: Operator) -> None:
        if operator.obstacle:
            raise UnsupportedError(operator.obstacle)
        self._translate(self, operator)

    def _stand_in(self, tensor: Tensor) -> Array:
        if self.is_constant(tensor):
            return self.constant(tensor).astype(tensor.dtype)
        return np.zeros(self.shape(tensor), tensor.dtype)

    @abstractmethod
    def cut(self, operator: Operator, call: HostCall, operands: list[Tensor]) -> None: ...

    @abstractmethod
    def shape(self, tensor: Tensor) -> Shape: ...

    @abstractmethod
    def is_constant(self, tensor: Tensor) -> bool: ...

    @abstractmethod
    def constant(self, tensor: Tensor) -> Array:
        """The values of a tensor that depends on no input, as the model stores them."""

    @abstractmethod
    def value(self, tensor: Tensor) -> V:
        """What operators compute with. A variable that is read before it is written is state."""

    @abstractmethod
    def bind(self, tensor: Tensor, value: V) -> None: ...

    @abstractmethod
    def alias(self, target: Tensor, source: Tensor) -> None:
        """Give `target` the stored values of `source`, whatever the scales of the two."""

    @abstractmethod
    def scan(
        self, name: str, step: LoopStep[V], initial: Sequence[V], sequences: Sequence[V], steps: int
    ) -> list[V]:
        """The last states of a loop, and then its results, stacked."""


def _host_type(tensor: Tensor) -> str:
    """A step that passes other types is never executed, so any type stands in for them."""
    return tensor.dtype if tensor.dtype in STORED_TYPES else "float32"


def _describe(operator: Operator) -> str:
    result = f", giving {operator.outputs[0].name[:80]!r}" if operator.outputs else ""
    return f"{operator.name} ({operator.kind}{result})"
