"""Read a .tflite file into plain data, checking every index and size on the way."""

import os
import struct
from dataclasses import dataclass, replace
from typing import Any

import tflite

from diastole.compiler.importers import limits
from diastole.compiler.importers.tflite import flatbuffer
from diastole.compiler.importers.tflite.flatbuffer import DamageError, Slots, text, vector
from diastole.compiler.importers.tflite.model import Array, Model, Operator, Tensor
from diastole.compiler.importers.tflite.tensors import Buffers, read_tensors
from diastole.dsa.errors import UserError
from diastole.dsa.files import read_bytes

_SCHEMA_VERSION = 3
_MAX_OPERANDS = 1 << 14
_MAX_NESTING = 16
_DAMAGE = (struct.error, LookupError, TypeError, ValueError, OverflowError, AttributeError)
"""What the generated accessors raise when an offset leaves the file, or a table is missing."""
_KNOWN_SLOTS = {"Model": 10, "SubGraph": 6, "Operator": 14, "OperatorCode": 4, "Buffer": 3}
_BUILTIN_CODE_SLOT = 3
_COMPILERS = {
    "CUSTOM:ethos-u": "Arm's Vela for an Ethos-U",
    "CUSTOM:edgetpu-custom-op": "the Edge TPU compiler",
    "CUSTOM:NeutronGraph": "NXP's converter for a Neutron NPU",
    "CUSTOM:DISPATCH_OP": "LiteRT for a vendor's NPU",
}
"""The operators that stand for a part of a model that another NPU's compiler has taken over."""


@dataclass(frozen=True)
class EntryPoint:
    """The graph that is to be timed."""

    model: Model
    aliases: list[tuple[str, Tensor]]
    """The tensor behind each name that the signature has for an input or an output."""
    notes: list[str]

    def named(self, ports: tuple[Tensor, ...]) -> dict[str, Tensor]:
        """Inputs or outputs by their own names, and by those that the signature gives them."""
        aliased = {name: tensor for name, tensor in self.aliases if tensor in ports}
        return aliased | {tensor.name: tensor for tensor in ports}


def read_model(path: str | os.PathLike[str], signature: str | None = None) -> EntryPoint:
    """The graph of a signature, or else the file's first."""
    contents = read_bytes(path, limits.MAX_FILE_BYTES)
    if not contents:
        raise UserError(f"{path}: the file is empty. Export or download the model again.")
    if contents[4:8] != b"TFL3":
        raise UserError(
            f"{path}: not a TFLite model: it lacks the mark TFL3. {_what_it_may_be(contents)}"
        )
    try:
        return _Reader(str(path), contents).entry_point(signature)
    except (DamageError, *_DAMAGE) as error:
        cause = error if isinstance(error, DamageError) else "an offset points outside the file"
        raise UserError(
            f"{path}: the TFLite model is truncated or damaged: {cause}. "
            "Export or download it again."
        ) from error


def _what_it_may_be(contents: bytes) -> str:
    if contents.startswith(b"version https://git-lfs"):
        return "It is a Git LFS pointer: run `git lfs pull`."
    if contents.startswith((b"PK\x03\x04", b"\x1f\x8b")):
        return "It is an archive: unpack it first."
    if contents.startswith(b"\x08"):
        return "It may be an ONNX model: name it .onnx."
    return "Export or download the model again."


class _Reader:
    def __init__(self, path: str, contents: bytes) -> None:
        self._path, self._contents = path, contents
        self._root = root = tflite.Model.GetRootAs(contents, 0)
        self._check_fields(root)
        if root.Version() > _SCHEMA_VERSION:
            raise self._too_new(f"version {root.Version()} of the schema")
        for index in range(self._count(root.BuffersLength())):
            self._check_fields(root.Buffers(index))
        self._buffers = Buffers(path, contents, root)
        codes = self._count(root.OperatorCodesLength())
        self._kinds = [self._kind(root.OperatorCodes(index)) for index in range(codes)]
        self._graphs: dict[int, Model] = {}

    def entry_point(self, wanted: str | None) -> EntryPoint:
        count = self._count(self._root.SignatureDefsLength())
        tables = [self._root.SignatureDefs(index) for index in range(count)]
        signatures = {text(table.SignatureKey()): table for table in tables}
        listed = ", ".join(map(repr, signatures))
        if wanted is not None and wanted not in signatures:
            known = f"Its signatures are {listed}." if signatures else "Leave out --signature."
            raise UserError(f"{self._path}: the model has no signature {wanted!r}. {known}")
        of_first_graph = (name for name, table in signatures.items() if not table.SubgraphIndex())
        name = next(of_first_graph, next(iter(signatures), "")) if wanted is None else wanted
        chosen = signatures.get(name)
        model = self._graph(chosen.SubgraphIndex() if chosen else 0, callers=())
        if not model.outputs:
            others = f" Choose another --signature of {listed}." if count > 1 else ""
            raise UserError(f"{self._path}: the graph has no output, so nothing is timed.{others}")
        ports = []
        if chosen:
            ports = [chosen.Inputs(at) for at in range(self._count(chosen.InputsLength()))]
            ports += [chosen.Outputs(at) for at in range(self._count(chosen.OutputsLength()))]
        aliases = [(text(port.Name()), model.tensors[port.TensorIndex()]) for port in ports]
        notes = []
        if count > 1:
            hint = " Choose another with --signature." if wanted is None else ""
            notes.append(f"Of the model's signatures {listed}, only {name!r} is timed.{hint}")
        return EntryPoint(replace(model, inputs=tuple(dict.fromkeys(model.inputs))), aliases, notes)

    def _graph(self, index: int, callers: tuple[int, ...]) -> Model:
        if index in self._graphs:
            return self._graphs[index]
        if not 0 <= index < self._root.SubgraphsLength():
            raise DamageError(f"graph {index} does not exist")
        if index in callers or len(callers) > _MAX_NESTING:
            raise UserError(
                f"{self._path}: its graphs call each other over {_MAX_NESTING} deep. "
                "Export the model without recursion."
            )
        raw = self._root.Subgraphs(index)
        self._check_fields(raw)
        limits.check_node_count(self._path, self._count(raw.OperatorsLength()))
        if self._count(raw.TensorsLength()) > limits.MAX_TENSORS:
            raise UserError(
                f"{self._path}: it is over the limit of {limits.MAX_TENSORS:,} tensors."
            )
        tensors = read_tensors(raw, self._buffers)
        operators = [
            self._operator(raw.Operators(number), number, tensors, (*callers, index))
            for number in range(raw.OperatorsLength())
        ]
        inputs = self._required(raw.InputsAsNumpy(), tensors, "the graph's inputs")
        outputs = self._required(raw.OutputsAsNumpy(), tensors, "the graph's outputs")
        model = Model(self._path, self._contents, index, tensors, (*operators,), inputs, outputs)
        self._graphs[index] = _in_checked_order(model)
        return self._graphs[index]

    def _kind(self, code: Any) -> str:
        self._check_fields(code)
        number = max(Slots(code).number(_BUILTIN_CODE_SLOT), code.DeprecatedBuiltinCode())
        kind = flatbuffer.names(tflite.BuiltinOperator).get(number, f"BUILTIN_{number}")
        return f"CUSTOM:{text(code.CustomCode())}" if kind == "CUSTOM" else kind

    def _operator(
        self, raw: Any, index: int, tensors: tuple[Tensor, ...], graphs: tuple[int, ...]
    ) -> Operator:
        """`graphs` are the one that holds it and, before that, those that call that one."""
        self._check_fields(raw)
        if raw.OpcodeIndex() >= len(self._kinds):
            raise DamageError(f"operator {index} has no operator code")
        kind = self._kinds[raw.OpcodeIndex()]
        if kind in _COMPILERS:
            raise UserError(
                f"{self._path}: the model has already been compiled by {_COMPILERS[kind]}, so its "
                "layers are that NPU's commands. Use the .tflite file that it was compiled from."
            )
        tables = [
            (tflite.BuiltinOptions, raw.BuiltinOptionsType(), raw.BuiltinOptions()),
            (tflite.BuiltinOptions2, raw.BuiltinOptions2Type(), raw.BuiltinOptions2()),
        ]
        options = flatbuffer.options(*tables[0]) | flatbuffer.options(*tables[1])
        new = [field for table in tables for field in flatbuffer.new_options(*table)]
        subgraphs = {
            option.removesuffix("_subgraph_index"): self._graph(options.pop(option), graphs)
            for option in list(options)
            if option.endswith("_subgraph_index")
        }
        place, name = (
            f"operator {index} ({kind})",
            f"{kind.removeprefix('CUSTOM:').lower()}_{index}",
        )
        return Operator(
            index,
            kind,
            name if len(graphs) == 1 else f"graph{graphs[-1]}_{name}",
            self._optional(raw.InputsAsNumpy(), tensors, place),
            self._required(raw.OutputsAsNumpy(), tensors, place),
            options,
            self._required(raw.IntermediatesAsNumpy(), tensors, place),
            subgraphs,
            f"it has an option of a newer schema, {new[0]}, which is not read" if new else None,
        )

    def _optional(
        self, listed: Array, tensors: tuple[Tensor, ...], place: str
    ) -> tuple[Tensor | None, ...]:
        indices = vector(listed)
        if ((indices < -1) | (indices >= len(tensors))).any():
            raise DamageError(f"a tensor named by {place} does not exist")
        if indices.size > _MAX_OPERANDS:
            raise UserError(f"{self._path}: {place} names over {_MAX_OPERANDS:,} tensors.")
        return tuple(None if index < 0 else tensors[index] for index in indices.tolist())

    def _required(
        self, listed: Array, tensors: tuple[Tensor, ...], place: str
    ) -> tuple[Tensor, ...]:
        return tuple(filter(None, self._optional(listed, tensors, place)))

    def _count(self, length: int) -> int:
        if 4 * length > len(self._contents):
            raise DamageError("a list is longer than the file")
        return length

    def _check_fields(self, table: Any) -> None:
        kind = type(table).__name__
        if slots := Slots(table).used_from(_KNOWN_SLOTS[kind]):
            raise self._too_new(f"field {slots[0]} of the table {kind}")

    def _too_new(self, what: str) -> UserError:
        return UserError(
            f"{self._path}: the model uses {what}, which is newer than this importer and may "
            "change its meaning. Export it with an earlier converter."
        )


def _in_checked_order(model: Model) -> Model:
    """Check that operands have values, and leave out those that LiteRT lets go without one."""
    known = {tensor for tensor in model.tensors if tensor.data is not None or tensor.variable}
    known.update(model.inputs)
    operators = []
    for operator in model.operators:
        inputs = list(operator.inputs)
        for position, tensor in enumerate(inputs):
            if tensor is None or tensor in known:
                continue
            if tensor in model.makers:
                raise DamageError(f"{operator.name} reads {tensor.name!r} before it is computed")
            scratch = operator.kind.startswith("CUSTOM")
            if not scratch and (operator.kind, position) != ("RESHAPE", 1):
                raise UserError(
                    f"{model.path}: {operator.name} reads {tensor.name!r}, which has no value. "
                    "If the model's weights were stripped, export it again with them."
                )
            inputs[position] = None
        for tensor in operator.outputs:
            if tensor in known and not tensor.variable and 0 not in tensor.shape:
                raise DamageError(f"{operator.name} writes {tensor.name!r}, which has a value")
            known.add(tensor)
        operators.append(replace(operator, inputs=tuple(inputs)))
    for tensor in model.outputs:
        if tensor not in known:
            raise DamageError(f"nothing computes the output {tensor.name!r}")
    return replace(model, operators=tuple(operators))
