"""Run a node that is left to the host on ONNX Runtime."""

import importlib

from diastole.compiler.host.ports import Array
from diastole.compiler.host.steps import Step
from diastole.dsa.errors import UserError


def run_step(step: Step, operands: list[Array]) -> list[Array]:
    """The results of a host step of the kind `onnx`."""
    runtime = importlib.import_module("onnxruntime")
    errors = importlib.import_module("onnxruntime.capi.onnxruntime_pybind11_state")
    failures = ("Fail", "InvalidArgument", "InvalidGraph", "NotImplemented", "RuntimeException")
    options = runtime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    try:
        session = runtime.InferenceSession(step.data.tobytes(), options, ["CPUExecutionProvider"])
        names = [declared.name for declared in session.get_inputs()]
        return list(session.run(None, dict(zip(names, operands, strict=True))))
    except tuple(getattr(errors, name) for name in failures) as error:
        raise UserError(f"{step.label}: ONNX Runtime cannot run it: {error}") from error
