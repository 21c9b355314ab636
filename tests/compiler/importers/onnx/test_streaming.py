"""Public audio models on their own state, against ONNX Runtime. Run with `-s` for the figures."""

from functools import partial

import numpy as np
import pytest

from diastole.compiler.importers.onnx.importer import import_onnx
from diastole.dsa.hardware import Hardware
from tests.compiler.importers.onnx import speech
from tests.compiler.importers.onnx.models import (
    assert_simulator_agrees,
    only,
    reference,
    relative_error,
    run,
)

pytestmark = pytest.mark.verify


def both_streams(
    path, name, prepare, state, folder, noise, const=None, stretch=slice(None), **options
):
    """Our outputs and ONNX Runtime's, on speech that the calibration has not heard."""
    heard = prepare(speech.stream(speech.CALIBRATION, folder, noise, seed=0))[stretch]
    unheard = prepare(speech.stream(speech.HELD_OUT, folder, noise, seed=1))[stretch]
    workload = import_onnx(
        path, state=state, const=const, calibrate=heard, activations="int16", **options
    )
    print("", *workload.notes, sep="\n")
    assert all("quantize" in op for op in workload.host.ops)
    oracle, accelerator = reference(path), partial(workload.evaluate, state={})
    given = {x.name: np.zeros(x.shape, np.float32) for x in workload.updates}
    given |= {key: np.array(value) for key, value in (const or {}).items()}
    actual, expected = [], []
    for frame in unheard:
        outputs = oracle({name: frame, **given})
        given |= {new: outputs.pop(old) for old, new in state.items()}
        expected.append(only(outputs))
        actual.append(only(run(workload, {name: frame}, accelerator)))
    print(f"{len(actual)} frames: {relative_error(actual, expected):.2%} RMS")
    assert_simulator_agrees(workload, [{name: frame} for frame in unheard[40:42]], Hardware())
    return np.array(actual), np.array(expected)


def test_silero_decides_as_onnx_runtime_does(shared, tmp_path):
    actual, expected = both_streams(
        shared / "models/silero-vad/silero_vad.onnx",
        "input",
        lambda audio: speech.frames(audio, 576, 512)[:, None].copy(),
        {"stateN": "state"},
        tmp_path,
        noise=0.003,
        const={"sr": speech.RATE},
        shapes={"input": (1, 576), "state": (2, 1, 128)},
    )
    spoken, agreement = (expected > 0.5).mean(), ((actual > 0.5) == (expected > 0.5)).mean()
    print(f"{len(actual)} frames, {spoken:.0%} speech: {agreement:.1%} of decisions agree")
    assert 0.3 < spoken < 0.85
    assert agreement >= 0.97


def test_dtln_mask_is_within_five_percent(shared, tmp_path):
    def magnitudes(audio):
        spectra = np.fft.rfft(speech.frames(audio, 512, 128))
        return np.abs(spectra).astype(np.float32)[:, None, None]

    path, state = shared / "models/dtln/model_1.onnx", {"tf_op_layer_stack_2": "input_3"}
    actual, expected = both_streams(path, "input_2", magnitudes, state, tmp_path, noise=0.02)
    assert relative_error(actual, expected) < 0.05


def test_gtcrn_spectrum_is_within_five_percent(shared, tmp_path):
    def spectra(audio):
        found = np.fft.rfft(speech.frames(audio, 512, 256) * np.sqrt(np.hanning(513)[:-1]))
        return np.stack([found.real, found.imag], -1).astype(np.float32)[:, None, :, None]

    state = {f"{name}_cache_out": f"{name}_cache" for name in ("conv", "tra", "inter")}
    path = shared / "models/gtcrn/gtcrn_simple.onnx"
    # Its many small loops are slow in NumPy, so it gets two seconds: a pause's end, and speech.
    actual, expected = both_streams(
        path, "mix", spectra, state, tmp_path, noise=0.02, stretch=slice(24, 144)
    )
    assert relative_error(actual, expected) < 0.05
