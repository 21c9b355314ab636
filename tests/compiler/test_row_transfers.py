"""Gathers and updates whose rows the transfers address."""

import random

import numpy as np
import pytest

from diastole import dsl
from diastole.compiler.pipeline import compile_workload
from diastole.dsa import isa
from diastole.dsa.hardware import PRESETS
from diastole.sim import iss
from tests.machines import SMALL, TINY

REF16 = PRESETS["ref16"]


def random_case(seed):
    pick, rng = random.Random(seed), np.random.default_rng(seed)
    hardware = pick.choice([REF16, SMALL, TINY]).replace(runtime_addresses=True)
    dtype = pick.choice([dsl.i8, dsl.i16, dsl.i32])
    shape = pick.choice([1, 1, 3, 20]), pick.choice([40, 75]), pick.choice([1, 5, 32, 33, 300])
    table = rng.integers(dtype.low, dtype.high, shape, dtype.value)
    return pick, rng, hardware, table, dsl.input("table", shape, dtype)


def run(result, hardware, **inputs):
    compiled = compile_workload(dsl.Workload(result), hardware)
    (values,) = iss.run(compiled.program, inputs).values()
    return values, compiled


@pytest.mark.parametrize("seed", range(12))
def test_a_gather_at_run_time_equals_numpy(seed):
    pick, rng, hardware, table, x = random_case(seed)
    at = rng.integers(-3, 80, pick.choice([1, 2, 17]), np.int32)
    result = dsl.gather(x, dsl.input("at", at.shape, dsl.i32), 1)
    values, _ = run(result, hardware, table=table, at=at)
    np.testing.assert_array_equal(values, np.take(table, at, 1, mode="clip"))


@pytest.mark.parametrize("seed", range(12))
def test_a_gather_at_known_positions_equals_numpy_on_any_machine(seed):
    _, rng, hardware, table, x = random_case(seed)
    at = np.concatenate([rng.integers(0, 40, 9), [7, 7, 7], np.arange(30, 20, -2)])
    result = dsl.gather(x, dsl.constant(at, dsl.i32), 1)
    values, _ = run(result, hardware.replace(runtime_addresses=False), table=table)
    np.testing.assert_array_equal(values, table[:, at])


@pytest.mark.parametrize("seed", range(12))
def test_an_update_at_run_time_equals_numpy(seed):
    pick, rng, hardware, table, x = random_case(seed)
    part, at = table[:, : pick.choice([1, 6])] // 3, rng.integers(0, 34, (1,), np.int32)
    result = dsl.update(
        x, dsl.input("part", part.shape, x.dtype), dsl.input("at", (1,), dsl.i32), 1
    )
    values, _ = run(result, hardware, table=table, part=part, at=at)
    table[:, at[0] : at[0] + part.shape[1]] = part
    np.testing.assert_array_equal(values, table)


def test_an_embedding_loads_only_its_rows():
    table = np.random.default_rng(0).integers(-128, 128, (5000, 256), np.int8)
    at = np.arange(64, dtype=np.int32) * 71
    result = dsl.gather(dsl.constant(table, dsl.i8), dsl.input("at", at.shape, dsl.i32))
    values, compiled = run(result, REF16.replace(runtime_addresses=True), at=at)
    np.testing.assert_array_equal(values, table[at])
    assert any(isinstance(made, isa.SetRegister) for made in compiled.program.instructions)
    assert sum(layer.bytes_loaded for layer in compiled.layers) <= 1.1 * values.size
    assert compiled.cycles <= 90 * len(at)
