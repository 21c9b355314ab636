"""The flags that say how a model is read and where it runs."""

from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType

import diastole
from tests.machines import TINY


def test_runs_carry_state_as_litert_does(shell, shared):
    model = shared / "cases/streaming_variable.tflite"
    litert = Interpreter(str(model), experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    litert.allocate_tensors()
    (x,), (y,) = litert.get_input_details(), litert.get_output_details()
    frames = np.random.default_rng(0).integers(-128, 128, (4, *x["shape"])).astype(x["dtype"])
    np.save("x.npy", frames)
    shell.text("simulate --runs 4 --input x.npy --output y.npy", model)
    for frame, found in zip(frames, np.load("y.npy"), strict=True):
        litert.set_tensor(x["index"], frame)
        litert.invoke()
        np.testing.assert_array_equal(found, litert.get_tensor(y["index"]))
    assert "3" in shell.refusal("simulate --runs 3 --input x.npy", model)


def test_a_constant_settles_a_branch(shell, shared):
    model = shared / "cases/if_on_scalar_input.onnx"
    assert "--const" in shell.refusal("simulate", model)
    assert shell.json("simulate --const rate=16000", model)["macs"] == 4096


def test_a_signature_is_chosen_by_name(shell, shared):
    model = shared / "cases/two_signatures.tflite"
    assert "prefill" in " ".join(shell.json("simulate", model)["notes"])
    assert shell.json("simulate --signature prefill", model)["macs"] == 65536


def test_a_system_turns_on_its_knobs_and_nothing_is_written_to_flash(shell):
    run = shell.json("simulate matmul:m=8,n=32,k=32 --hw mcu16 --system mcu-flash")
    assert run["hardware"]["paced_bursts"]
    assert "paced_bursts" in shell.err + " ".join(run["notes"])
    assert run["traffic"]["flash"]["bytes_written"] == 0


@pytest.mark.verify
def test_saif_covers_the_run(shell):
    diastole.save_hardware(TINY, "tiny.toml")
    run = shell.json("simulate kernel.py --hw tiny.toml --saif run.saif")
    assert run["rtl_cycles"] == run["cycles"]
    assert "(SAIFILE" in Path("run.saif").read_text()
