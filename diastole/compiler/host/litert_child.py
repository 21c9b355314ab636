"""The program behind `litert.py`: a pickled reply on stdout for each pickled request on stdin."""

import base64
import pickle
import sys
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import flatbuffers
import numpy.typing as npt
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

Arrays = list[npt.NDArray[Any]]


def _run(contents: bytes, attributes: Mapping[str, Any], operands: Arrays) -> Arrays | str:
    """The operator's results and then its variables, or why there are none.

    After its operands may come the values that its variables start from.
    """
    variables = attributes.get("variables", [])
    try:
        interpreter = Interpreter(
            model_content=_alone(contents, attributes, operands),
            experimental_op_resolver_type=OpResolverType.BUILTIN_REF,
        )
        interpreter.allocate_tensors()
        interpreter.reset_all_variables()
        for index, values in zip([*attributes["operands"], *variables], operands, strict=False):
            interpreter.set_tensor(index, values)
        interpreter.invoke()
        return [interpreter.get_tensor(index) for index in (*attributes["results"], *variables)]
    except (RuntimeError, ValueError) as error:
        return str(error).split("\n")[0].rstrip(".")


def _alone(contents: bytes, attributes: Mapping[str, Any], operands: Arrays) -> bytes:
    """The file with the operator alone in its first graph."""
    model = schema.ModelT.InitFromPackedBuf(contents)
    graph = model.subgraphs[0] = model.subgraphs[attributes.get("subgraph", 0)]
    graph.operators = [graph.operators[attributes["operator"]]]
    graph.inputs, graph.outputs = attributes["operands"], attributes["results"]
    for index, values in zip(graph.inputs, operands, strict=False):
        graph.tensors[index].shape = list(values.shape)
    for index, shape, stored in attributes.get("constants", []):
        tensor = graph.tensors[index]
        tensor.shape, tensor.buffer, tensor.externalBuffer = shape, len(model.buffers), 0
        model.buffers.append(schema.BufferT())
        model.buffers[-1].data = bytearray(base64.b64decode(stored))
    for buffer in model.buffers:
        if buffer.offset > 1:
            buffer.data = bytearray(contents[buffer.offset : buffer.offset + buffer.size])
            buffer.offset = buffer.size = 0
    model.signatureDefs = model.metadata = None
    builder = flatbuffers.Builder(len(contents))
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


if __name__ == "__main__":
    with suppress(EOFError):
        while True:
            pickle.dump(_run(*pickle.load(sys.stdin.buffer)), sys.stdout.buffer)
            sys.stdout.buffer.flush()
