from pathlib import Path

import numpy as np
import pytest

from diastole.compiler.workloads.catalog import BUILTINS, build, build_from_spec, is_builtin
from diastole.dsa.errors import UserError

ENTRIES = [name for name in BUILTINS if name != "all"]


def test_sizes_are_set_after_a_colon_and_name_the_workload():
    workload = build_from_spec("matmul: k=3, m=256,n=2,transpose_b=true")
    assert workload.name == "matmul:n=2,k=3,transpose_b=1"
    assert [tensor.shape for tensor in workload.inputs] == [(1, 256, 3), (1, 2, 3)]
    assert is_builtin(workload.name) and not is_builtin("matmul.py")


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("resnet51", "Did you mean 'resnet50'"),
        ("heat2d:step=3", "Did you mean 'steps'"),
        ("all:size=3", "none to set"),
        ("heat2d:size", "SIZE=NUMBER"),
        ("heat2d:size=1.5", "SIZE=NUMBER"),
        ("heat2d:size=0", "from 1 to"),
        ("heat2d:size=2,size=3", "given twice"),
        ("matmul:transpose_a=2", "from 0 to 1"),
        ("heat2d:size=100000", "2 GiB"),
        ("grouped-conv:groups=5", "must divide"),
        ("conv2d:size=2,padded=0", "does not fit"),
    ],
)
def test_a_bad_spelling_is_refused(spec, message):
    with pytest.raises(UserError, match=message):
        build_from_spec(spec)


@pytest.mark.parametrize("size", [1, 3])
@pytest.mark.parametrize("name", ENTRIES)
def test_every_entry_works_at_the_smallest_sizes(name, size):
    sizes = {
        key: size for key, value in BUILTINS[name].sizes.items() if not isinstance(value, bool)
    }
    workload = build(name, **sizes)
    outputs = workload.evaluate(workload.random_inputs(0))
    assert [array.shape for array in outputs.values()] == [
        t.shape for t in workload.outputs.values()
    ]


def test_all_computes_what_each_entry_computes():
    everything = build("all")
    inputs = everything.random_inputs(0)
    outputs = everything.evaluate(inputs)
    macs = 0
    for name in ENTRIES:
        part = build(name, **BUILTINS[name].modest)
        macs += part.macs
        own = part.evaluate({t.name: inputs[f"{name}.{t.name}"] for t in part.inputs})
        for label, array in own.items():
            np.testing.assert_array_equal(outputs.pop(f"{name}.{label}"), array)
    assert (outputs, everything.macs) == ({}, macs)


def test_a_built_in_is_the_same_every_time():
    assert build("ds-cnn").fingerprint() == build("ds-cnn").fingerprint()


@pytest.mark.parametrize("name", ENTRIES)
def test_the_manual_lists_each_entry_with_its_defaults(name):
    manual = (Path(__file__).parents[3] / "docs" / "workloads.md").read_text()
    sizes = ",".join(f"{size}={int(default)}" for size, default in BUILTINS[name].sizes.items())
    assert f"| `{name}` | {BUILTINS[name].description.rstrip('.')} | `{sizes}` |" in manual
