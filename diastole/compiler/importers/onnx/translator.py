"""Walk an ONNX graph, translating each node or leaving it to the host."""

import contextlib
from collections import Counter
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto

from diastole.compiler.importers.floating import ops
from diastole.compiler.importers.floating.graph import (
    Builder,
    Graph,
    Output,
    Value,
    constant,
    in_order,
)
from diastole.compiler.importers.floating.ops import InvalidError, UnsupportedError, require
from diastole.compiler.importers.onnx import (
    arithmetic,
    attention,
    fused,
    layers,
    macs,
    movement,
    quantized,
    reader,
    recurrent,
    result_types,
    runtime,
)
from diastole.compiler.importers.onnx.hosting import HostNodes
from diastole.compiler.importers.onnx.inputs import Inputs
from diastole.compiler.importers.onnx.node import Node, Translation, plain_attribute
from diastole.compiler.importers.onnx.reader import text
from diastole.compiler.importers.onnx.scope import Scope
from diastole.compiler.ordering import post_order
from diastole.dsa.errors import UserError

TRANSLATIONS: dict[str, Translation] = {
    **arithmetic.TRANSLATIONS,
    **attention.TRANSLATIONS,
    **layers.TRANSLATIONS,
    **movement.TRANSLATIONS,
    **quantized.TRANSLATIONS,
    **recurrent.TRANSLATIONS,
}
_DOMAINS = {
    "": TRANSLATIONS,
    "ai.onnx": TRANSLATIONS,
    "com.microsoft": TRANSLATIONS | fused.TRANSLATIONS | attention.FUSED,
    **dict.fromkeys(
        ("qonnx.custom_op.general", "finn.custom_op.general", "onnx.brevitas"), quantized.QONNX
    ),
}
_REASONS = {
    **dict.fromkeys(("If", "Loop", "Scan"), "its control flow depends on data"),
    **dict.fromkeys(("ScatterElements", "GridSample", "RoiAlign"), "its addresses depend on data"),
    **dict.fromkeys(
        ("NonZero", "NonMaxSuppression", "Compress", "Unique"),
        "the shape of its result depends on data",
    ),
    "TopK": "it sorts",
}


class Translator:
    """`problems` lists each node that is left to the host, with the reason."""

    def __init__(self, path: Path, model: onnx.ModelProto, inputs: Inputs) -> None:
        self.problems: list[str] = []
        self.notes = list(inputs.notes)
        self._path, self._model, self._inputs = path, model, inputs
        self._scope = Scope()
        self._host = HostNodes(model, self._scope, inputs.sizes)
        self._layers: set[str] = set()
        self._used: set[str] = set()
        self._stranded: list[str] = []
        """The kinds of the nodes that are left to the host only for an operand of unknown shape."""
        self._indexing: set[str] = set()
        """What the indices of embedding lookups are computed from."""

    def translate(self) -> Graph:
        graph = self._model.graph
        try:
            for name, (value, dtype) in self._inputs.values.items():
                self._scope.bind(name, value, dtype)
            self._walk(graph)
            outputs = {text(info.name): self._output(info) for info in graph.output}
        except InvalidError as error:
            raise reader.damaged(self._path, str(error)) from error
        except UserError as error:
            if str(error).startswith(str(self._path)):
                raise
            raise UserError(f"{self._path}: {error}") from error
        if self._stranded:
            self.notes.append(
                "Warning: nodes that follow a result of unknown shape are left to the host too, "
                "and not counted: "
                + ", ".join(f"{count} {kind}" for kind, count in Counter(self._stranded).items())
                + ". Export that part as a model of its own to time it."
            )
        empty = [name for name, output in outputs.items() if not output.value.size]
        if len(empty) == len(outputs):
            raise UserError(f"{self._path}: output {empty[0]!r} holds no numbers. Check --shape.")
        self.notes += [f"Output {name!r} is empty, so it is left out." for name in empty]
        given = tuple(x for x, _ in self._inputs.values.values() if not x.is_constant)
        return Graph(given, tuple(y for y in outputs.values() if y.value.size))

    def _output(self, info: onnx.ValueInfoProto) -> Output:
        name, value, dtype = text(info.name), self._scope[info.name], self._scope.types[info.name]
        if not reader.is_plain(dtype):
            raise UserError(
                f"output {name!r} is {dtype.replace('object', 'strings')}. Export the model with "
                "arrays of ordinary numbers as its outputs."
            )
        return Output(name, value, dtype)

    def _walk(self, graph: onnx.GraphProto) -> None:
        nodes = self._needed(graph)
        for tensor in graph.initializer:
            if tensor.name in self._used and tensor.name not in self._inputs.values:
                dtype = reader.element_type(tensor.data_type)
                self._scope.bind(
                    tensor.name, constant(reader.read_tensor(tensor, self._path)), dtype
                )
        for sparse in graph.sparse_initializer:
            dtype = reader.element_type(sparse.values.data_type)
            self._scope.bind(
                sparse.values.name, constant(reader.read_sparse(sparse, self._path)), dtype
            )
        for node in nodes:
            layer = self._layer_name(node)
            place = f"{self._path}: node {layer!r} ({text(node.op_type)})"
            try:
                with np.errstate(all="ignore"):
                    self._visit(node, layer)
            except InvalidError as error:
                raise UserError(
                    f"{place} is not valid: {error}. Check --shape, or export the model again."
                ) from error
            except UserError as error:
                if str(error).startswith(str(self._path)):
                    raise
                raise UserError(f"{place}: {error}") from error

    def _needed(self, graph: onnx.GraphProto) -> list[onnx.NodeProto]:
        """The nodes that the outputs depend on, each after those that it reads."""
        makers = {name: at for at, node in enumerate(graph.node) for name in node.output if name}

        def sources(names: list[str]) -> list[int]:
            self._used.update(names)
            return [makers[name] for name in names if name in makers]

        results = sources([info.name for info in graph.output])
        order = post_order(results, lambda at: sources(runtime.names_read(graph.node[at])))
        in_file_order = all(
            makers.get(name, -1) < at for at in order for name in graph.node[at].input
        )
        nodes = [graph.node[at] for at in (sorted(order) if in_file_order else order)]
        for node in reversed(nodes):
            if node.op_type == "Gather":
                self._indexing.update(node.input[1:])
            if node.op_type != "Shape" and not self._indexing.isdisjoint(node.output):
                self._indexing.update(node.input)
        return nodes

    def _layer_name(self, node: onnx.NodeProto) -> str:
        wish = text(node.name)[:200] or f"{text(node.op_type)}_{len(self._layers)}"
        while wish in self._layers:
            wish = f"{wish}#{len(self._layers)}"
        self._layers.add(wish)
        return wish

    def _visit(self, node: onnx.NodeProto, layer: str) -> None:
        operands = [self._scope[name] for name in runtime.names_read(node)]
        known = node.op_type in _DOMAINS.get(node.domain, {})
        if node.op_type == "If" and len(node.input) == 1 and operands[0].scalar is not None:
            return self._inline_branch(node, "then_branch" if operands[0].scalar else "else_branch")
        if known and not self._scope.shapeless.isdisjoint(operands):
            self._stranded.append(text(node.op_type))
            return self._leave_to_host(node, layer)
        try:
            if not known:
                raise UnsupportedError(self._why_untranslated(node))
            return self._translate(node, layer)
        except (InvalidError, UnsupportedError) as error:
            # A node that its own runtime takes is beyond the translation, and not invalid.
            invalid = isinstance(error, InvalidError)
            if invalid and not self._host.is_valid(node):
                raise
            if self._host.fold(node):
                return None
            if not self._prepares_indices(node):
                self.problems.append(f"{layer} ({text(node.op_type)}): {error}")
            return self._leave_to_host(node, layer)

    def _why_untranslated(self, node: onnx.NodeProto) -> str:
        if node.op_type == "If" and any(node.input):
            condition = [self._scope[name] for name in node.input if name]
            deciding = [x for x in in_order(condition) if isinstance(x.op, ops.Source)]
            if deciding and all(x.size == 1 for x in deciding):
                flags = " ".join(f"--const {x.layer}=VALUE" for x in deciding)
                return f"its control flow depends on an input; fix that with {flags}"
        default = "it has no translation" if node.domain in _DOMAINS else "it is a custom operator"
        return _REASONS.get(node.op_type, default)

    def _prepares_indices(self, node: onnx.NodeProto) -> bool:
        """Arithmetic on token ids belongs with the lookup that it feeds, on the host."""
        varying = [name for name in node.input if name and not self._scope[name].is_constant]
        return (
            node.op_type != "Shape"
            and not self._indexing.isdisjoint(node.output)
            and bool(varying)
            and all(self._is_token(name) for name in varying)
        )

    def _is_token(self, name: str) -> bool:
        on_host = isinstance(self._scope[name].op, ops.Source | ops.Hosted)
        return on_host and "float" not in self._scope.types[name]

    def _is_free(self, node: onnx.NodeProto) -> bool:
        """Whether a node on indices leaves them as they are, so that the host need not run it."""
        targets = [a.i for a in node.attribute if a.name == "to"]
        widens = node.op_type == "Cast" and targets == [onnx.TensorProto.INT64]
        return widens or node.op_type == "Identity"

    def _translate(self, proto: onnx.NodeProto, layer: str) -> None:
        if self._prepares_indices(proto) and not self._is_free(proto):
            raise UnsupportedError("it prepares indices")
        inputs = tuple(self._scope[name] if name else None for name in proto.input)
        types = tuple(self._scope.types.get(name, "") for name in proto.input)
        if odd := [t for t in types if t == "object" or t.startswith("complex")]:
            raise UnsupportedError(f"it computes on {odd[0].replace('object', 'strings')}")
        attributes = {text(a.name): self._attribute(a) for a in proto.attribute}
        opset, b = reader.opset(self._model), Builder(layer)
        node = Node(
            inputs, proto.op_type, types, attributes, len(proto.output), opset, b, self.notes
        )
        made = self._lookup(node, proto) or _DOMAINS[proto.domain][proto.op_type](node)
        if unread := node.passed_over():
            raise UnsupportedError(f"its {unread} is not translated")
        results = [made] if isinstance(made, Value) else made
        if any(not y and name in self._used for name, y in zip_longest(proto.output, results)):
            raise UnsupportedError("a side result of it is used, which is not translated")
        for position, (name, value) in enumerate(zip(proto.output, results, strict=False)):
            if name and value:
                dtype = result_types.type_of(node, position, value)
                self._scope.bind(name, result_types.in_type(b, value, dtype), dtype)

    def _lookup(self, node: Node, proto: onnx.NodeProto) -> Value | None:
        """The node as an embedding lookup, if it is one."""
        if node.kind != "Gather" or not isinstance(node.x.op, ops.Constant) or node[1].is_constant:
            return None
        if not (self._is_token(proto.input[1]) and node.axis(0) == 0 and node.x.size):
            return None
        return node.b.node(ops.Embedding(node.x.op, f"Gather {node.b.layer}"), node[1])

    def _attribute(self, attribute: AttributeProto) -> Any:
        if attribute.type == AttributeProto.TENSOR:
            return reader.read_tensor(attribute.t, self._path)
        if attribute.type == AttributeProto.SPARSE_TENSOR:
            return reader.read_sparse(attribute.sparse_tensor, self._path)
        return plain_attribute(attribute)

    def _inline_branch(self, node: onnx.NodeProto, name: str) -> None:
        branch = next((a.g for a in node.attribute if a.name == name), onnx.GraphProto())
        require(len(branch.output) == len(node.output), f"its {name} has the wrong results")
        outer = dict(self._scope.values)
        self._walk(branch)
        results = [(self._scope[y.name], self._scope.types[y.name]) for y in branch.output]
        self._scope.values = outer
        for result, found in zip(node.output, results, strict=True):
            self._scope.bind(result, *found)

    def _leave_to_host(self, node: onnx.NodeProto, layer: str) -> None:
        """An `If` counts as its larger branch, and a loop of unknown length as one pass."""
        inner_macs = None
        if bodies := reader.subgraphs(node):
            operands = [self._scope.values.get(name) for name in node.input]
            passes, arguments = macs.passes_and_arguments(node, operands)
            inner_macs = passes * max(self._body_macs(node, body, arguments) for body in bodies)
        self._host.take(node, layer, inner_macs)

    def _body_macs(
        self, node: onnx.NodeProto, body: onnx.GraphProto, arguments: list[ops.Shape]
    ) -> int:
        """Translate a subgraph on stand-ins for what it reads, as far as that goes, and count."""
        inner = Translator(self._path, self._model, replace(self._inputs, values={}))
        for name in runtime.names_read(node):
            outer, dtype = self._scope[name], self._scope.types[name]
            stand_in = Value(ops.Source(name, dtype), (), outer.shape, name)
            inner._scope.bind(name, outer if outer.is_constant else stand_in, dtype)
            if outer in self._scope.shapeless:
                inner._scope.shapeless.add(stand_in)
        with contextlib.suppress(InvalidError, UserError):
            for info, shape in zip(body.input, arguments, strict=False):
                dtype = reader.element_type(info.type.tensor_type.elem_type or 1)
                inner._scope.bind(
                    info.name, Value(ops.Source(info.name, dtype), (), shape, ""), dtype
                )
            inner._walk(body)
        return macs.of_values(in_order(inner._scope.values.values()))
