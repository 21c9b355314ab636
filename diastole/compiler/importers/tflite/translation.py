"""The walk over a model's operators, which cuts the model where one is left to the host."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Self

import numpy as np

from diastole.compiler.host import litert
from diastole.compiler.importers import limits
from diastole.compiler.importers.floating.ops import HostCall, InvalidError, Shape, UnsupportedError
from diastole.compiler.importers.tflite.reader import STORED_TYPES, Array, Model, Operator, Tensor
from diastole.dsa.errors import UserError

_REASONS = {
    **dict.fromkeys(("WHILE", "IF"), "control flow depends on data"),
    **dict.fromkeys(
        ("CALL_ONCE", "VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE"),
        "it is stateful: its variable outlives a run",
    ),
    **dict.fromkeys(
        ("EMBEDDING_LOOKUP", "GATHER_ND", "SCATTER_ND"), "its addresses depend on data"
    ),
    "CUSTOM": "a custom operator has no definition in the file",
}


def untranslated(operator: Operator) -> UnsupportedError:
    """The error for an operator that no table has."""
    if any(tensor and tensor.variable for tensor in operator.inputs):
        return UnsupportedError("it is stateful: its variables outlive a run")
    return UnsupportedError(_REASONS.get(operator.kind.split(":")[0], "it has no translation"))


class Translation(ABC):
    """What each tensor has become so far.

    Shapes are worked out from the inputs, as LiteRT does, since those in a file may be stale.
    """

    def __init__(self, model: Model) -> None:
        self.model = model
        self.notes: list[str] = []

    def run(
        self, translate: Callable[[Self, Operator], None], *, allow_host: bool, advice: str
    ) -> None:
        """`advice` is the way out of a node that is not valid."""
        problems: list[str] = []
        for operator in self.model.operators:
            try:
                with np.errstate(all="ignore"):
                    translate(self, operator)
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

    def leave_to_host(self, operator: Operator, *, execute: bool = True) -> None:
        """Cut the graph at a node. If it is to be executed, LiteRT does that."""
        read = [
            t for t in dict.fromkeys(operator.inputs) if t and t.data is None and not t.variable
        ]
        attributes = {
            "operator": operator.index,
            "operands": [tensor.index for tensor in read],
            "results": [tensor.index for tensor in operator.outputs],
        }
        shapes, reason = [tensor.shape for tensor in operator.outputs], None
        if not execute:
            reason = "the host is not allowed to run it"
        elif any(tensor.dtype not in STORED_TYPES for tensor in (*read, *operator.outputs)):
            reason = "it passes values that are not arrays of numbers"
        elif operator.kind.startswith("CUSTOM") or any(self.shape(t) != t.shape for t in read):
            # What such a node declares is often empty or stale, so it is tried on zeros.
            zeros = [
                self.constant(t) if self.is_constant(t) else np.zeros(self.shape(t)) for t in read
            ]
            operands = [values.astype(t.dtype) for values, t in zip(zeros, read, strict=True)]
            try:
                shapes = [y.shape for y in litert.run(self.model.contents, attributes, operands)]
            except litert.CannotRunError as error:
                reason = str(error)
        label, types = f"{operator.kind} {operator.name}", tuple(map(_host_type, read))
        results = tuple(
            (tuple(max(side, 1) for side in shape), _host_type(tensor))
            for shape, tensor in zip(shapes, operator.outputs, strict=True)
        )
        if reason:
            call = HostCall("opaque", label, types, results, {"reason": reason})
        else:
            contents = np.frombuffer(self.model.contents, np.uint8)
            call = HostCall("tflite", label, types, results, attributes, contents.view)
        self.cut(call, read, operator.outputs)

    @abstractmethod
    def cut(self, call: HostCall, operands: list[Tensor], results: tuple[Tensor, ...]) -> None: ...

    @abstractmethod
    def shape(self, tensor: Tensor) -> Shape: ...

    @abstractmethod
    def is_constant(self, tensor: Tensor) -> bool: ...

    @abstractmethod
    def constant(self, tensor: Tensor) -> Array:
        """The values of a tensor that depends on no input, as the model stores them."""


def _host_type(tensor: Tensor) -> str:
    """A step that passes other types is never executed, so any type stands in for them."""
    return tensor.dtype if tensor.dtype in STORED_TYPES else "float32"


def _describe(operator: Operator) -> str:
    result = f", giving {operator.outputs[0].name[:80]!r}" if operator.outputs else ""
    return f"{operator.name} ({operator.kind}{result})"
