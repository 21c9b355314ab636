"""The MLPerf Tiny models on RTL: values against LiteRT's reference kernels, cycles exactly."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from diastole.compiler.importers.load import load_workload
from diastole.compiler.pipeline import compile_workload
from diastole.dsa.hardware import PRESETS
from diastole.sim.verilator.harness import Job, run_many
from tests.machines import FPGA, SMALL

MACHINES = [
    pytest.param(SMALL, id="small"),
    *(pytest.param(each, id=name, marks=pytest.mark.verify) for name, each in PRESETS.items()),
]


def reference(path):
    kernels = OpResolverType.BUILTIN_REF
    interpreter = Interpreter(model_path=str(path), experimental_op_resolver_type=kernels)
    interpreter.allocate_tensors()
    return interpreter


def run_both(path, hardware, samples):
    """The RTL's output for each sample, once it is known to be LiteRT's and on time."""
    workload, interpreter = load_workload(path), reference(path)
    assert not (workload.host and workload.host.ops)
    compiled = compile_workload(workload, hardware)
    (given,), (result,) = compiled.program.inputs, compiled.program.outputs
    runs = run_many([Job(compiled.program, {given.name: sample}) for sample in samples])
    for sample, run in zip(samples, runs, strict=True):
        interpreter.set_tensor(interpreter.get_input_details()[0]["index"], sample)
        interpreter.invoke()
        expected = interpreter.get_tensor(interpreter.get_output_details()[0]["index"])
        np.testing.assert_array_equal(run.outputs[result.name], expected, strict=True)
        assert run.cycles == compiled.cycles
    return [run.outputs[result.name] for run in runs]


@pytest.mark.parametrize("hardware", MACHINES)
@pytest.mark.parametrize("model", ["ic", "kws", "vww", "ad", "sww"])
def test_mlperf_tiny_is_exact_in_bytes_and_cycles(shared, model, hardware):
    path = shared / "models" / "mlperf-tiny" / f"{model}_int8.tflite"
    shape = reference(path).get_input_details()[0]["shape"]
    # Weak noise, because strong noise saturates a softmax and so would hide small errors.
    random = np.random.default_rng(0)
    samples = [random.integers(-12, 13, shape, np.int8)]
    if hardware != SMALL:
        samples.append(random.integers(-128, 128, shape, np.int8))
    assert len(np.unique(run_both(path, hardware, samples)[0])) > 1


@pytest.mark.verify
def test_the_fpga_machine_spots_keywords(shared):
    test_mlperf_tiny_is_exact_in_bytes_and_cycles(shared, "kws", FPGA)


@pytest.mark.parametrize("hardware", MACHINES[:2])
def test_the_wake_word_model_gets_41_of_45_real_samples_right(shared, hardware):
    folder = shared / "models" / "mlperf-tiny"
    samples, path = np.load(folder / "sww_samples.npz"), folder / "sww_int8.tflite"
    port = reference(path).get_input_details()[0]
    scale, zero_point = port["quantization"]
    quantized = np.clip(np.round(samples["specs"] / scale) + zero_point, -128, 127).astype(np.int8)
    outputs = run_both(path, hardware, quantized.reshape(-1, *port["shape"]))
    labels = samples["labels"]
    assert (
        sum(output.argmax() == label for output, label in zip(outputs, labels, strict=True)) == 41
    )
