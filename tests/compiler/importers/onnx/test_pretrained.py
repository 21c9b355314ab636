"""Real models against ONNX Runtime. Run with `-s` to see the figures."""

from functools import partial

import numpy as np
import pytest

from diastole.compiler.importers.onnx.importer import import_onnx
from diastole.compiler.pipeline import compile_workload
from diastole.dsa.hardware import Hardware
from diastole.sim import iss
from tests.compiler.importers.onnx import pretrained
from tests.compiler.importers.onnx.models import (
    quantize,
    reference,
    relative_error,
    run,
    save_samples,
)

pytestmark = pytest.mark.verify


def timed(workload):
    compiled = compile_workload(workload, Hardware())
    print(f"{compiled.cycles:,} cycles on ref16, utilization {compiled.utilization:.1%}")
    return compiled


def assert_same_values(compiled, inputs):
    workload = compiled.workload
    simulated = run(workload, inputs, partial(iss.run, compiled.program))
    for name, expected in run(workload, inputs).items():
        np.testing.assert_array_equal(simulated[name], expected)


@pytest.mark.parametrize(
    ("weights", "activations", "least_mean"),
    [("int8", "int8", 0.97), ("int8", "int16", 0.995), ("int4", "int16", 0.95)],
)
def test_minilm_embeddings_stay_close_on_sentences_outside_the_calibration_set(
    weights, activations, least_mean, tmp_path
):
    path = pretrained.minilm()
    samples = save_samples(tmp_path, pretrained.tokenized(pretrained.CALIBRATION_SENTENCES))
    workload = import_onnx(
        path,
        shapes={"input_ids": (1, pretrained.TOKENS)},
        calibrate=samples,
        weights=weights,
        activations=activations,
    )
    assert [op.split()[0] for op in workload.host.ops] == ["Gather", "Gather", "dequantize"]
    oracle, held_out = reference(path), pretrained.tokenized(pretrained.held_out_sentences())
    cosines = [
        pretrained.embedding(run(workload, x), x) @ pretrained.embedding(oracle(x), x)
        for x in held_out
    ]
    print(
        f"\n{len(cosines)} sentences: mean cosine {np.mean(cosines):.4f}, least {min(cosines):.4f}"
    )
    print(*workload.notes, sep="\n")
    assert np.mean(cosines) >= least_mean
    compiled = timed(workload)
    if activations == "int8":  # The others take minutes to simulate.
        assert_same_values(compiled, held_out[0])


@pytest.mark.parametrize(("form", "activations"), [("QDQ", "QInt8"), ("QOperator", "QUInt8")])
def test_resnet18_quantized_by_onnx_runtime_gives_its_top_class(form, activations, tmp_path):
    photographs = pretrained.photographs()
    path = pretrained.resnet18(tmp_path)
    path = quantize(path, list(photographs.values()), form, activations, per_channel=True)
    workload, oracle = import_onnx(path), reference(path)
    assert workload.meaningful
    for name, inputs in photographs.items():
        (actual,), (expected,) = run(workload, inputs).values(), oracle(inputs).values()
        print(
            f"\n{name}: class {actual.argmax()}, off by {relative_error(actual, expected):.2%}",
            end=" ",
        )
        assert expected[0, actual.argmax()] == expected.max()  # logits are int8, and can tie
    cat = next(iter(run(workload, photographs["chelsea"]).values())).argmax()
    assert cat in range(281, 286), "ImageNet's five domestic cats"
    assert_same_values(timed(workload), photographs["chelsea"])


def test_resnet18_calibrated_here_stays_close_on_other_photographs(tmp_path):
    photographs, path = list(pretrained.photographs().values()), pretrained.resnet18(tmp_path)
    workload, oracle = (
        import_onnx(path, calibrate=save_samples(tmp_path, photographs[::2])),
        reference(path),
    )
    pairs = [(*run(workload, x).values(), *oracle(x).values()) for x in photographs[1::2]]
    error = relative_error(*zip(*pairs, strict=True))
    same = sum(actual.argmax() == expected.argmax() for actual, expected in pairs)
    print(f"\nlogits off by {error:.2%}; same top class in {same} of {len(pairs)}")
    assert error < 0.05
