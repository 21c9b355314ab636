"""Bad files give a `UserError` with the cause, and external data stays in the model's folder."""

import contextlib
import random

import numpy as np
import onnx
import pytest
from onnx import helper

from diastole.compiler.importers import limits
from diastole.compiler.importers.onnx import fused
from diastole.compiler.importers.onnx.importer import import_onnx
from diastole.compiler.importers.onnx.translator import TRANSLATIONS
from diastole.dsa.errors import UserError
from tests.compiler.importers.onnx import cases
from tests.compiler.importers.onnx.models import Net, encoder, quantize, residual_network


@pytest.fixture
def model():
    net = Net()
    return net.model(net.MatMul(net.input(2, 40), net.weights(40, 30)))


def refusal(folder, contents):
    path = folder / "bad.onnx"
    path.write_bytes(contents if isinstance(contents, bytes) else contents.SerializeToString())
    with pytest.raises(UserError, match=r"bad\.onnx") as caught:
        import_onnx(path)
    return str(caught.value)


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (b"", "empty"),
        (b"\x1c\0\0\0TFL3" + bytes(40), "name it .tflite"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"PK\x03\x04" + bytes(40), "archive"),
        (b"\x14\0\0\0ORTM" + bytes(40), "ONNX Runtime's own format"),
        (b'{\n  "ir_version": "10"}', "ONNX as text"),
        (b"Layer, M, N, K\n", "ONNX model"),
    ],
)
def test_a_file_that_is_not_onnx_is_named_for_what_it_is(tmp_path, contents, cause):
    assert cause in refusal(tmp_path, contents)


def test_arithmetic_that_truth_values_lack_is_named(tmp_path):
    net = Net()
    shrunk = net.Shrink(net.Greater(net.weights(2, 40), net.weights(2, 40)))
    assert "constants of type bool" in refusal(
        tmp_path, net.model(net.Add(net.input(2, 40), shrunk))
    )


def test_every_truncation_is_refused(tmp_path, model):
    contents = model.SerializeToString()
    for length in (*range(1, 120), *range(120, len(contents), 97), len(contents) - 1):
        assert "truncated" in refusal(tmp_path, contents[:length])


def test_contradictions_inside_a_model_are_named(tmp_path, model):
    model.graph.initializer[0].dims[0] = 41
    assert "does not hold the data of float32[41, 30]" in refusal(tmp_path, model)
    model.graph.initializer[0].dims[0] = 40
    model.graph.node[0].input[0] = model.graph.node[0].output[0]
    assert "read before anything computes it" in refusal(tmp_path, model)
    model.opset_import[0].version = 6
    assert "opset 6" in refusal(tmp_path, model)
    model.ir_version = 2
    del model.opset_import[:]
    assert "opset 1 is older" in refusal(tmp_path, model)


def test_limits_are_refused_before_anything_is_built(tmp_path, model):
    model.graph.initializer[0].dims[0] = 1 << 40
    assert "over the limit" in refusal(tmp_path, model)
    model.graph.node.extend([onnx.NodeProto()] * limits.MAX_NODES)
    assert "100,001 nodes is over the limit" in refusal(tmp_path, model)
    net = Net()
    huge = net.Add(net.Range(0.0, 4e4, 1.0), net.Unsqueeze(net.Range(0.0, 4e4, 1.0), [1]))
    assert "the limit is" in refusal(tmp_path, net.model(net.Add(net.input(1), huge)))


def test_an_operator_on_an_empty_constant_is_refused(tmp_path):
    net = Net()
    net.input(2)
    assert "holds no numbers" in refusal(tmp_path, net.model(net.Softmax(np.zeros((2, 0)))))


def test_a_sparse_initializer_is_read_with_its_zeros(tmp_path, model):
    dense = onnx.numpy_helper.to_array(model.graph.initializer[0]) * np.eye(40, 30, dtype="f")
    model.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(dense, "c0"))
    expected = import_onnx(model).fingerprint()
    values = onnx.numpy_helper.from_array(dense.diagonal().copy(), "c0")
    places = onnx.numpy_helper.from_array(np.arange(30) * 31)
    del model.graph.initializer[:]
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, places, (40, 30)))
    assert import_onnx(model).fingerprint() == expected


def test_a_type_from_a_later_onnx_is_not_called_damage(tmp_path, model):
    model.graph.initializer[0].data_type = 99
    message = refusal(tmp_path, model)
    assert "upgrade" in message
    assert "damaged" not in message


def with_functions(model, levels, calls):
    """Function 0 is a ReLU, and each later one calls the one before, `calls` times."""
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("local", 1)]
    for level in range(levels):
        kind, domain = (f"f{level - 1}", "local") if level else ("Relu", "")
        body = [
            helper.make_node(kind, [f"v{n}"], [f"v{n + 1}"], domain=domain) for n in range(calls)
        ]
        model.functions.append(
            helper.make_function("local", f"f{level}", ["v0"], [f"v{calls}"], body, opsets)
        )
    result = model.graph.output[0]
    model.graph.node.append(
        helper.make_node(f"f{levels - 1}", [result.name], ["y"], domain="local")
    )
    model.opset_import.append(opsets[1])
    result.name = "y"
    return model


def test_local_functions_are_inlined(tmp_path, model):
    onnx.save(with_functions(model, 2, 2), tmp_path / "m.onnx")
    assert import_onnx(tmp_path / "m.onnx").macs == 2 * 40 * 30


def test_nested_functions_count_toward_the_node_limit(tmp_path, model):
    assert "nodes is over the limit" in refusal(tmp_path, with_functions(model, 30, 4))


@pytest.fixture
def external(tmp_path, model):
    """A model in its own folder with its weights beside it, and the same model in one file."""
    onnx.save(model, tmp_path / "whole.onnx")
    (tmp_path / "model").mkdir()
    onnx.save(model, tmp_path / "model/m.onnx", save_as_external_data=True, location="m.data")
    return tmp_path / "model/m.onnx"


def test_external_data_gives_the_same_workload(external, tmp_path):
    whole = import_onnx(tmp_path / "whole.onnx")
    assert import_onnx(external).fingerprint() == whole.fingerprint()


def test_a_model_in_memory_must_hold_its_weights(external):
    assert import_onnx(onnx.load(external)).macs == 2 * 40 * 30
    with pytest.raises(UserError, match="weights are in another file"):
        import_onnx(onnx.load(external, load_external_data=False))


@pytest.mark.parametrize("way", ["parent", "absolute", "link"])
def test_external_data_outside_the_folder_is_refused(external, tmp_path, way):
    outside = external.with_name("m.data").rename(tmp_path / "m.data")
    external.with_name("link.data").symlink_to(outside)
    model = onnx.load(external, load_external_data=False)
    location = {"parent": "../m.data", "absolute": str(outside), "link": "link.data"}[way]
    model.graph.initializer[0].external_data[0].value = location
    assert "outside the model's folder" in refusal(external.parent, model)


def test_a_download_cache_may_link_both_files_into_one_folder(external, tmp_path):
    (tmp_path / "snapshot").mkdir()
    for name in ("m.onnx", "m.data"):
        (tmp_path / "snapshot" / name).symlink_to(external.with_name(name))
    assert import_onnx(tmp_path / "snapshot/m.onnx").macs == 2 * 40 * 30


def test_missing_or_short_external_data_is_explained(external):
    data, contents = external.with_name("m.data"), external.read_bytes()
    data.write_bytes(data.read_bytes()[:-4])
    assert "may be truncated" in refusal(external.parent, contents)
    data.unlink()
    assert "not a file beside the model" in refusal(external.parent, contents)


EXTREMES = (-(1 << 63), -(1 << 31), -3, -1, 0, 1, 2, 3, 7, 4097, 1 << 20, 1 << 31, (1 << 63) - 1)


def with_flipped_bytes(model, chance):
    contents = bytearray(model.SerializeToString())
    for _ in range(chance.randint(1, 3)):
        contents[chance.randrange(len(contents))] = chance.randrange(256)
    return bytes(contents)


def with_changed_fields(original, chance):
    """Well-formed Protocol Buffers, which get past the parser and into the translations."""
    model = onnx.ModelProto.FromString(original.SerializeToString())
    graph = model.graph
    names = [
        "",
        *(x.name for x in (*graph.input, *graph.initializer)),
        *(n.output[0] for n in graph.node),
    ]
    for _ in range(chance.randint(1, 2)):
        node, change = chance.choice(graph.node), chance.randrange(8)
        if change == 0:
            node.op_type = chance.choice(sorted(TRANSLATIONS | fused.TRANSLATIONS))
        elif change == 1 and node.input:
            node.input[chance.randrange(len(node.input))] = chance.choice(names)
        elif change == 2:
            del node.input[chance.randrange(4) :]
        elif change in (3, 4) and node.attribute:
            attribute = chance.choice(node.attribute)
            attribute.i, attribute.f = chance.choice(EXTREMES), chance.choice((-1, 0, np.inf, 1e38))
            if attribute.ints:
                attribute.ints[chance.randrange(len(attribute.ints))] = attribute.i
                del attribute.ints[chance.randrange(8) :]
        elif change in (5, 6) and graph.initializer:
            tensor = chance.choice(graph.initializer)
            data = onnx.numpy_helper.to_array(tensor).copy()
            choices = EXTREMES + (np.nan, np.inf, 1e-40) * (data.dtype.kind == "f")
            data.flat[: chance.randint(1, 2)] = np.array(chance.choice(choices)).astype(data.dtype)
            data = chance.choice((data, data, data, data.ravel()[:0], data.ravel()[:1], data[None]))
            tensor.CopyFrom(onnx.numpy_helper.from_array(data, tensor.name))
        elif sides := chance.choice(graph.input).type.tensor_type.shape.dim:
            chance.choice(sides).dim_value = chance.choice(EXTREMES)
            del sides[chance.randrange(8) :]
    return model.SerializeToString()


def corpus(folder):
    models = []
    for build in (*cases.FLOAT.values(), residual_network):
        net = Net()
        outputs = build(net)
        models.append(net.model(outputs))
    path, samples = net.save(outputs, folder), net.samples(1)
    models += [
        onnx.load(quantize(path, samples, form, "QUInt8")) for form in ("QDQ", "QOperator")
    ] * 10
    net = Net(14)
    transformer = net.model(encoder(net))
    for info in transformer.graph.input:
        info.type.tensor_type.shape.dim[1].dim_value = 6
    return models + [transformer] * 10


@pytest.mark.parametrize("rounds", [600, pytest.param(20_000, marks=pytest.mark.verify)])
def test_mutated_models_import_or_are_refused(tmp_path, rounds):
    models, chance, path = corpus(tmp_path), random.Random(rounds), tmp_path / "mutant.onnx"
    imported = 0
    for _ in range(rounds):
        mutate = chance.choice((with_flipped_bytes, with_changed_fields))
        path.write_bytes(mutate(chance.choice(models), chance))
        with contextlib.suppress(UserError):
            imported += bool(import_onnx(path, allow_host=chance.random() < 0.5).outputs)
    assert rounds / 10 < imported < rounds * 9 / 10
