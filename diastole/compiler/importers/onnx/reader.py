"""Read an .onnx file, its tensors and its inputs' shapes, within the limits of an import."""

import math
import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import onnx
import onnx.inliner
from google.protobuf.message import DecodeError
from onnx import TensorProto, helper, numpy_helper

from diastole.compiler.importers import limits
from diastole.compiler.importers.floating.ops import Array, InvalidError, require
from diastole.dsa.errors import UserError
from diastole.dsa.files import read_bytes

OLDEST_OPSET = 7
"""Before it, broadcasting had other rules."""
MAX_EXTERNAL_BYTES = 16 << 30
WIDENED = {"int4": "int8", "uint4": "uint8", "int2": "int8", "uint2": "uint8"}


def read_model(path: Path) -> onnx.ModelProto:
    """The model with its local functions inlined. External data stays where it is."""
    contents = read_bytes(path, limits.MAX_FILE_BYTES)
    if not contents:
        raise UserError(f"{path}: the file is empty. Export or download the model again.")
    model = onnx.ModelProto()
    try:
        model.ParseFromString(contents)
    except (DecodeError, UnicodeDecodeError) as error:
        raise UserError(f"{path}: not a readable ONNX model. {_diagnosis(contents)}") from error
    if model.graph.output and not model.opset_import and 0 < model.ir_version < 3:
        model.opset_import.append(helper.make_opsetid("", 1))  # It was implied then.
    if not model.graph.output or not model.opset_import:
        lacking = "a graph with outputs" if not model.graph.output else "an operator set"
        raise UserError(
            f"{path}: not a whole ONNX model: it lacks {lacking}. {_diagnosis(contents)}"
        )
    return _inlined(path, model)


def from_memory(path: Path, model: onnx.ModelProto) -> onnx.ModelProto:
    """As `read_model`, for a model that has no file. `path` is what messages call it."""
    graph = model.graph
    if not graph.output or not model.opset_import:
        raise UserError(f"{path}: not a whole ONNX model: it lacks outputs or an operator set.")
    stored = [*graph.initializer, *(tensor.values for tensor in graph.sparse_initializer)]
    if any(tensor.external_data for tensor in stored) or any(map(has_external_data, graph.node)):
        raise UserError(
            f"{path}: its weights are in another file. Give the model's path, or read it with "
            "onnx.load(path, load_external_data=True)."
        )
    return _inlined(path, model)


def _inlined(path: Path, model: onnx.ModelProto) -> onnx.ModelProto:
    limits.check_node_count(str(path), _inlined_node_count(path, model))
    if opset(model) < OLDEST_OPSET:
        raise UserError(
            f"{path}: opset {opset(model)} is older than {OLDEST_OPSET}. Convert the model with "
            "onnx.version_converter, or export it again."
        )
    if not model.functions:
        return model
    try:
        return onnx.inliner.inline_local_functions(model)
    except (RuntimeError, ValueError, onnx.checker.ValidationError) as error:
        raise UserError(
            f"{path}: its functions cannot be inlined ({error}). Export it without functions."
        ) from error


def damaged(path: Path, cause: str) -> UserError:
    return UserError(f"{path}: {cause}. The model is damaged: export or download it again.")


def opset(model: onnx.ModelProto) -> int:
    versions = [entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")]
    return max(versions, default=onnx.defs.onnx_opset_version())


def _diagnosis(contents: bytes) -> str:
    if contents[4:8] == b"TFL3":
        return "It is a TFLite model: name it .tflite."
    if contents[4:8] == b"ORTM":
        return "It is in ONNX Runtime's own format: give the .onnx file that it was made from."
    if re.match(rb'\s*(\{\s*"ir_?[vV]ersion"|<?\s*ir_version\s*:)', contents):
        return "It is ONNX as text: read it with onnx.load(path, format=...) and save it again."
    if contents.startswith(b"version https://git-lfs"):
        return "It is a Git LFS pointer: run `git lfs pull`."
    if contents.startswith((b"PK\x03\x04", b"\x1f\x8b")):
        return "It is an archive or a PyTorch checkpoint: unpack it, or export it to ONNX."
    return "It may be truncated: export or download it again."


def _inlined_node_count(path: Path, model: onnx.ModelProto) -> int:
    """Counted before inlining, since nested functions can multiply without bound."""
    bodies = {(function.domain, function.name): function.node for function in model.functions}
    counts: dict[tuple[str, str], int] = {}

    def count(nodes: Iterable[onnx.NodeProto], depth: int) -> int:
        if depth > 64:
            raise UserError(f"{path}: its functions and subgraphs nest over the limit of 64 deep.")
        total = 0
        for node in nodes:
            key = node.domain, node.op_type
            if key in bodies and key not in counts:
                counts[key] = count(bodies[key], depth + 1)
            total += counts.get(key, 1)
            total += sum(count(graph.node, depth + 1) for graph in subgraphs(node))
        return total

    return count(model.graph.node, 0)


def subgraphs(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def text(name: str | bytes) -> str:
    """A name from the file, fit for a message. Protobuf gives bytes for what is not UTF-8."""
    shown = name.decode(errors="replace") if isinstance(name, bytes) else name
    return shown if shown.isprintable() else "".join(c if c.isprintable() else "?" for c in shown)


def element_type(code: int) -> str:
    """NumPy's name for an element type, which need not be one that NumPy has."""
    try:
        return np.dtype(helper.tensor_dtype_to_np_dtype(code)).name
    except KeyError:
        raise UserError(
            f"element type {code} is unknown to onnx {onnx.__version__}. If the model is newer, "
            "upgrade that package."
        ) from None


def is_plain(dtype: str) -> bool:
    """Whether arrays of this type hold ordinary real numbers."""
    return (
        dtype in np.sctypeDict and np.dtype(dtype).kind in "biuf" and np.dtype(dtype).isbuiltin == 1
    )


def read_tensor(tensor: TensorProto, path: Path) -> Array:
    """A tensor's values, in a type that NumPy can compute with."""
    place, shape = f"tensor {text(tensor.name)!r}", tuple(tensor.dims)
    require(min(shape, default=0) >= 0, f"{place} has a negative size")
    limits.check_shape(place, shape)
    dtype = element_type(tensor.data_type)
    if tensor.data_location == TensorProto.EXTERNAL:
        raw = _external_bytes(tensor, path, place)
        if is_plain(dtype):
            size_bytes = math.prod(shape) * np.dtype(dtype).itemsize
            require(raw.size >= size_bytes, f"{place} needs {size_bytes:,} bytes of external data")
            return raw[:size_bytes].view(dtype).reshape(shape)
        needed = raw[: 16 * math.prod(shape)].tobytes()
        tensor = TensorProto(dims=shape, data_type=tensor.data_type, raw_data=needed)
    try:
        array = numpy_helper.to_array(tensor)
    except (ValueError, TypeError, IndexError, OverflowError) as error:
        raise InvalidError(f"{place} does not hold the data of {dtype}{list(shape)}") from error
    if is_plain(dtype) or array.dtype.kind in "Oc":
        return array
    return array.astype(WIDENED.get(dtype, "float32"))


def read_sparse(tensor: onnx.SparseTensorProto, path: Path) -> Array:
    """A sparse tensor with its zeros filled in."""
    place, shape = f"tensor {text(tensor.values.name)!r}", tuple(tensor.dims)
    require(min(shape, default=0) >= 0, f"{place} has a negative size")
    limits.check_shape(place, shape)
    values, indices = read_tensor(tensor.values, path), read_tensor(tensor.indices, path)
    dense = np.zeros(shape, values.dtype)
    try:
        dense.flat[np.ravel_multi_index(indices.T, shape) if indices.ndim > 1 else indices] = values
    except (IndexError, TypeError, ValueError) as error:
        raise InvalidError(f"the indices of {place} do not fit it") from error
    return dense


def _external_bytes(tensor: TensorProto, path: Path, place: str) -> Array:
    fields = {entry.key: text(entry.value) for entry in tensor.external_data}
    location = fields.get("location", "")
    try:
        file = (path.parent / location).resolve()
        if Path(location).is_absolute() or not _is_inside(path, location, file):
            raise UserError(
                f"{place} keeps its data in {location!r}, outside the model's folder. "
                "Move that file beside the model and save the model again."
            )
        if not file.is_file():
            raise UserError(
                f"{place} keeps its data in {location!r}, which is not a file beside the model. "
                "Copy it there."
            )
        size_bytes = file.stat().st_size
        if size_bytes > MAX_EXTERNAL_BYTES:
            raise UserError(f"{location!r} is over the limit of 16 GiB. Save it as several files.")
        start = int(fields.get("offset") or 0)
        length = int(fields.get("length") or size_bytes - start)
        require(
            min(start, length) >= 0 and start + length <= size_bytes,
            f"{place} lies beyond the end of {location!r}, which may be truncated",
        )
        if not length:
            return np.empty(0, np.uint8)
        return np.asarray(np.memmap(file, np.uint8, "r", start, length))
    except (OSError, ValueError, RuntimeError) as error:
        raise InvalidError(f"the external data of {place} cannot be read ({error})") from error


def _is_inside(model: Path, location: str, file: Path) -> bool:
    """Links count where they lead. A download cache links the model and its data to one folder."""
    beside = file.is_relative_to(model.parent.resolve()) or file.parent == model.resolve().parent
    return beside and ".." not in Path(location).parts


def has_external_data(node: onnx.NodeProto) -> bool:
    """Whether a tensor inside `node` names a file, which no other library should then open."""
    tensors = [tensor for a in node.attribute for tensor in (a.t, *a.tensors)]
    tensors += [tensor for graph in subgraphs(node) for tensor in graph.initializer]
    inner = (inner for graph in subgraphs(node) for inner in graph.node)
    return any(tensor.external_data for tensor in tensors) or any(map(has_external_data, inner))


def declared_shape(info: onnx.ValueInfoProto) -> list[int | str] | None:
    """Each size, or the name of one that is dynamic; None if even the rank is unknown."""
    if not info.type.tensor_type.HasField("shape"):
        return None
    dimensions = info.type.tensor_type.shape.dim
    sides = [d.dim_value if d.HasField("dim_value") else -1 for d in dimensions]
    # Some exporters write a dynamic batch as 0. Anywhere else, that is an empty dimension.
    return [
        side if side > 0 or (side == 0 and (axis or len(sides) == 1)) else text(d.dim_param)
        for axis, (side, d) in enumerate(zip(sides, dimensions, strict=True))
    ]
