"""Nodes without a translation: worked out at import if they are constant, or left to the host."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import onnx

from diastole.compiler.importers import limits
from diastole.compiler.importers.floating import ops
from diastole.compiler.importers.floating.graph import MAX_FOLDED_ELEMENTS, Builder, constant
from diastole.compiler.importers.onnx import macs, reader, runtime
from diastole.compiler.importers.onnx.reader import text
from diastole.compiler.importers.onnx.scope import Scope

_UNFOLDABLE = ("Random", "Bernoulli", "Multinomial", "Dropout", "Loop", "Scan", "If")


class HostNodes:
    """`sizes` are those of the model's named dimensions."""

    def __init__(self, model: onnx.ModelProto, scope: Scope, sizes: Mapping[str, int]) -> None:
        self._model, self._scope, self._sizes = model, scope, sizes
        self._declared = {
            info.name: info for info in (*model.graph.value_info, *model.graph.output)
        }

    def is_valid(self, node: onnx.NodeProto) -> bool:
        model = self._alone(node)
        return model is not None and runtime.is_valid(model)

    def fold(self, node: onnx.NodeProto) -> bool:
        """Let ONNX Runtime work out shape arithmetic. False if it cannot."""
        fixed = all(self._scope[name].is_constant for name in runtime.names_read(node))
        foldable = fixed and not text(node.op_type).startswith(_UNFOLDABLE)
        if not foldable or not (model := self._alone(node)):
            return False
        shapes = [shape for shape, _ in runtime.inferred_results(model).values()]
        if sum(map(math.prod, shapes)) > MAX_FOLDED_ELEMENTS or not (arrays := runtime.fold(model)):
            return False
        for name, array in zip(filter(None, node.output), arrays, strict=True):
            self._scope.bind(name, constant(array), array.dtype.name)
        return True

    def take(self, node: onnx.NodeProto, layer: str, subgraph_macs: int | None) -> None:
        """Leave `node` to the host, and name its results."""
        scope, model = self._scope, self._alone(node)
        names = [name for name in node.output if name]
        read = [name for name in runtime.names_read(node) if not scope[name].is_constant]
        known = self._known_results(names, model)
        results = tuple(known.get(name, ((1,), "float32")) for name in names)
        types = tuple(
            scope.types[x] if reader.is_plain(scope.types[x]) else "float32" for x in read
        )
        count = self._macs(node, known) if subgraph_macs is None else subgraph_macs
        call = ops.HostCall("opaque", f"{text(node.op_type)} {layer}", types, results, macs=count)
        if len(known) < len(names):
            reason = "the shape of its result is not known before it runs"
            call = replace(call, attributes={"reason": reason})
        elif model is None or not runtime.can_run(model):
            call = replace(call, attributes={"reason": "ONNX Runtime cannot run it"})
        else:
            payload = np.frombuffer(model.SerializeToString(), np.uint8)
            call = replace(call, kind="onnx", payload=payload.view)
        for position, name in enumerate(names):
            value = Builder(layer).node(ops.Hosted(call, position), *(scope[x] for x in read))
            scope.bind(name, value, results[position][1])
            if name not in known:
                scope.shapeless.add(value)

    def _known_results(
        self, names: list[str], model: onnx.ModelProto | None
    ) -> dict[str, runtime.Result]:
        known = runtime.inferred_results(model) if model else {}
        for name in set(names).intersection(self._declared).difference(known):
            if found := runtime.static_result(self._declared[name], self._sizes):
                known[name] = found
        for name, (shape, _) in known.items():
            limits.check_shape(f"its result {text(name)!r}", shape)
        return known

    def _macs(self, node: onnx.NodeProto, known: Mapping[str, runtime.Result]) -> int:
        operands = [self._scope.values.get(name) for name in node.input]
        shapes = [None if x is None or x in self._scope.shapeless else x.shape for x in operands]
        result = known.get(next(iter(node.output), ""))
        return macs.of_node(node, shapes, result[0] if result else None)

    def _alone(self, node: onnx.NodeProto) -> onnx.ModelProto | None:
        """`node` as a model of its own, if all that it reads can be put in one."""
        scope = self._scope
        operands = {name: (scope[name], scope.types[name]) for name in runtime.names_read(node)}
        fits = all(
            reader.is_plain(dtype) and value not in scope.shapeless
            for value, dtype in operands.values()
        )
        size = sum(value.size for value, _ in operands.values() if value.is_constant)
        named = all(isinstance(name, str) for name in (*operands, *node.output))
        if not (fits and named) or size > MAX_FOLDED_ELEMENTS or reader.has_external_data(node):
            return None
        return runtime.single_node(self._model, node, operands)
