"""The `onnx` package's node conformance cases. Run with `-s` for the counts."""

import warnings
from collections import Counter
from functools import partial

import numpy as np
import onnx
import pytest
from onnx.backend.test.case import node

from diastole.compiler.importers.onnx.importer import import_onnx
from diastole.compiler.pipeline import compile_workload
from diastole.dsa.errors import UserError
from diastole.dsa.hardware import Hardware
from diastole.sim import iss
from tests.compiler.importers.onnx.models import run

pytestmark = pytest.mark.verify
CLOSE = 0.02
ADMISSIONS = ("NaN or infinite", "ONNX's reference")


@pytest.fixture(scope="module")
def cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return node.collect_testcases(None)


def by_name(infos, values):
    arrays = [
        onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else x for x in values
    ]
    return dict(zip((info.name for info in infos), arrays, strict=False))


def error_of(actual, expected):
    """Relative RMS, where the expected values are finite. Results below 0.001 count as that."""
    assert (actual.shape, actual.dtype) == (np.shape(expected), np.asarray(expected).dtype)
    actual, expected = (
        np.asarray(x, np.float64)[np.isfinite(expected)] for x in (actual, expected)
    )
    return np.linalg.norm(actual - expected) / max(np.linalg.norm(expected), 1e-3)


def outcome(case, *, fixed, calibrated, compiled=False):
    """`fixed` makes every input but the first constant, as weights and shapes are in a model."""
    graph, (inputs, outputs) = case.model.graph, case.data_sets[0]
    given, expected = by_name(graph.input, inputs), by_name(graph.output, outputs)
    const = {name: given.pop(name) for name in list(given)[1:] if fixed}
    options = {"calibrate": [given], "activations": "int16"} if calibrated else {}
    try:
        workload = import_onnx(case.model, const=const, allow_host=True, **options)
        if not workload.meaningful:
            return "timed"
        program = compile_workload(workload, Hardware()).program if compiled else None
        sample = {port.name: given[port.name] for port in workload.host.inputs}
        actual = run(workload, sample, program and partial(iss.run, program))
    except UserError as error:
        return "called damaged" if "damaged" in str(error) else "refused"
    error = max(error_of(actual[name], expected[name]) for name in actual)
    if error < CLOSE:
        return "close"
    admitted = any(words in note for words in ADMISSIONS for note in workload.notes)
    return "reported" if admitted or (workload.error or 0) > 0.9 * error else "silently wrong"


def check(cases, least_close, **how):
    outcomes = {case.name: outcome(case, **how) for case in cases}
    counts = Counter(outcomes.values())
    print(f"\n{how}: {dict(counts)}")
    assert [name for name, x in outcomes.items() if x in ("silently wrong", "called damaged")] == []
    assert counts["close"] >= least_close
    assert counts["reported"] <= counts["close"] / 20


@pytest.mark.parametrize("fixed", [False, True], ids=["inputs", "constants"])
@pytest.mark.parametrize(("calibrated", "least_close"), [(False, 20), (True, 700)])
def test_no_case_is_silently_wrong(cases, calibrated, least_close, fixed):
    check(cases, least_close, fixed=fixed, calibrated=calibrated)


def test_no_case_is_silently_wrong_when_it_is_compiled(cases):
    whole = [case for case in cases if "_expanded" not in case.name]
    check(whole, 500, fixed=True, calibrated=True, compiled=True)
