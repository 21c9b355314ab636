from unittest.mock import Mock

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import diastole
from diastole.api.studies import as_study
from diastole.loop import problem


def test_a_limit_given_by_keyword_joins_the_studys_others():
    study = diastole.Study(["fir"], limits=diastole.Limits(max_area_mm2=9, max_power_mw=50))
    changed = as_study(study, max_power_mw=20, hardware="mcu16")
    assert changed.limits == diastole.Limits(max_area_mm2=9, max_power_mw=20)
    assert changed.hardware.scratchpad_kib == 128


def test_a_misspelt_setting_gets_a_suggestion(tmp_path):
    with pytest.raises(diastole.UserError, match="Did you mean 'max_area_mm2'"):
        diastole.explore("fir", tmp_path, max_area=9)


def test_a_study_needs_no_folder_and_shows_in_a_notebook(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    entry = diastole.StudyWorkload("matmul:m=8,n=8,k=8", name="<b>")
    result = diastole.sweep([entry, entry], vary={"rows": [2, 4, 8]}, verify=0, jobs=1)
    assert list(tmp_path.iterdir()) == []
    assert isinstance(result, diastole.Result)
    cycles = [point.cycles for point in result.points]
    frame = result.to_frame()
    assert frame["cycles"].tolist() == cycles
    assert frame[frame["recommended"]]["point"].tolist() == [result.recommendation.index]
    assert {y for trace in result.plot().data for y in trace.y} == set(cycles)
    html = result._repr_html_()
    assert html.count("<tr>") == len(result.front) + 1
    assert "<b>" not in html
    result.write_report("page.html")
    assert "--set rows=" in (tmp_path / "page.html").read_text()


@pytest.fixture(scope="module")
def float_model():
    """A dense layer in memory, with samples to calibrate it on."""
    rng = np.random.default_rng(0)
    weights = numpy_helper.from_array(rng.normal(size=(64, 32)).astype(np.float32), "w")
    ports = [
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, size])]
        for name, size in (("x", 64), ("y", 32))
    ]
    graph = helper.make_graph(
        [helper.make_node("MatMul", ["x", "w"], ["y"])], "d", *ports, [weights]
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
    return model, rng.normal(size=(32, 1, 64)).astype(np.float32)


def test_precisions_vary_like_knobs_and_are_quantized_once_each(float_model, monkeypatch):
    model, samples = float_model
    errors = {
        weights: diastole.load_workload(model, calibrate=samples, weights=weights).error
        for weights in ("int8", "int4")
    }
    assert errors["int4"] > 2 * errors["int8"]
    loading = Mock(wraps=problem.load_workload)
    monkeypatch.setattr(problem, "load_workload", loading)
    vary = {"weights": ["int8", "int4"], "rows": [4, 8, 16]}
    settings = {"calibrate": samples, "vary": vary, "verify": 0, "jobs": 1}
    result = diastole.sweep(model, **settings)
    assert loading.call_count == 2
    assert [point.error for point in result.points] == [errors["int8"]] * 3 + [errors["int4"]] * 3
    limited = diastole.sweep(model, max_error=2 * errors["int8"], **settings)
    assert {point.design.weights for point in limited.front} == {"int8"}
    with pytest.raises(diastole.UserError, match="the error binds"):
        diastole.sweep(model, max_error=errors["int8"] / 2, **settings)


def test_a_limit_on_the_error_lets_the_default_space_choose_the_precision(float_model):
    model, samples = float_model
    assert "weights" not in as_study(model, calibrate=samples).space().vary
    axes = as_study(model, calibrate=samples, max_error=0.1, activations="int8").space().vary
    assert "weights" in axes
    assert "activations" not in axes
    with pytest.raises(diastole.UserError, match="No workload has a measured error"):
        diastole.explore("fir", max_error=0.1)
