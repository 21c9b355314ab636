"""Tiny random models of each family, against their float logits in plain NumPy."""

import json
import re

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import diastole
from diastole.cli import main
from diastole.compiler.importers.language.architecture import read_architecture
from diastole.dsa.errors import UserError
from diastole.dsa.isa import Region
from diastole.sim import iss
from tests.compiler.importers.language.tiny_models import (
    CONFIGS,
    LETTERS,
    encode,
    float_logits,
    save_model,
)
from tests.machines import FEATURED, SMALL

TOKENS = np.array(encode("five dozen lazy"), np.int32)
SMOL_LM2 = {
    "model_type": "llama",
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_hidden_layers": 30,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "vocab_size": 49152,
    "tie_word_embeddings": True,
}


def calibrated(folder, **settings):
    return diastole.load_workload(folder, calibrate=folder / "text.txt", context=16, **settings)


def decoded(workload, tokens, state):
    return np.concatenate([workload.evaluate({"tokens": [t]}, state)["logits"] for t in tokens])


def config_only(folder, config):
    (folder / "config.json").write_text(json.dumps(config))
    return folder


@pytest.mark.parametrize(
    ("family", "weights", "activations", "most"),
    [
        *((family, "int8", "int16", 0.06) for family in CONFIGS),
        ("llama", "int8", "int8", 0.08),
        ("gpt2", "int8", "int8", 0.08),
        ("qwen2", "int4", "int16", 0.3),
    ],
)
def test_logits_follow_the_float_model(tmp_path, family, weights, activations, most):
    expected = float_logits(family, save_model(tmp_path, family), TOKENS)
    workload = calibrated(tmp_path, weights=weights, activations=activations)
    found = decoded(workload, TOKENS, {}) * workload.scales["logits"][0]
    assert np.linalg.norm(found - expected) < most * np.linalg.norm(expected)
    assert 0 < workload.error < most**2


@pytest.mark.parametrize(("family", "activations"), [("mistral", "int16"), ("gpt2", "int8")])
def test_decoding_goes_on_from_a_prefill_as_from_single_steps(tmp_path, family, activations):
    save_model(tmp_path, family)
    workload, state = calibrated(tmp_path, activations=activations), {}
    expected = decoded(workload, TOKENS[:10], {})
    prefill = workload.model.prefill(8)
    first = prefill.evaluate({"tokens": TOKENS[:8]}, state)
    assert first["token"] == expected[7].argmax()
    assert np.array_equal([*first["logits"], *decoded(workload, TOKENS[8:10], state)], expected[7:])


@pytest.mark.parametrize(
    ("family", "hardware", "weights", "activations"),
    [("llama", FEATURED, "int4", "int16"), ("gpt2", SMALL, "int8", "int8")],
)
def test_both_compiled_programs_give_the_dsls_values(
    tmp_path, family, hardware, weights, activations
):
    save_model(tmp_path, family)
    workload = calibrated(tmp_path, weights=weights, activations=activations)
    run = diastole.simulate(workload, hardware, inputs={"tokens": np.c_[TOKENS[:3]]}, runs=3)
    expected = decoded(workload, TOKENS[:3], {})
    assert np.array_equal(run.outputs["logits"][:, 0], expected)
    assert np.array_equal(run.outputs["token"][:, 0], expected.argmax(1))
    prefill = diastole.simulate(workload.model.prefill(3), hardware, inputs={"tokens": TOKENS[:3]})
    assert np.array_equal(prefill.outputs["logits"][0], expected[-1])


@pytest.mark.parametrize(("family", "weights"), [("llama", "int4"), ("gpt2", "int8")])
def test_the_compiled_decoding_goes_on_from_the_compiled_prefill(tmp_path, family, weights):
    save_model(tmp_path, family)
    workload = calibrated(tmp_path, weights=weights)
    prefill, decoding = (
        diastole.compile(each, FEATURED).program for each in (workload.model.prefill(9), workload)
    )
    assert prefill.constants.startswith(decoding.constants)
    session = iss.Session(prefill)
    found = [session.run({"tokens": TOKENS[:9]})]
    found += [session.run({"tokens": TOKENS[n : n + 1]}, decoding) for n in (9, 10)]
    expected = decoded(workload, TOKENS[:11], {})[8:]
    assert np.array_equal([each["logits"][0] for each in found], expected)


@pytest.mark.parametrize("weights", ["int8", "int4"])
def test_prefill_adds_no_second_copy_of_the_weights(tmp_path, weights):
    workload = diastole.load_workload(config_only(tmp_path, SMOL_LM2), weights=weights)
    hardware = diastole.Hardware(runtime_addresses=True, int4_weights=True, accumulator_kib=32)
    alone, both = (
        diastole.compile(each, hardware).program.region_bytes[Region.CONSTANTS]
        for each in (workload, workload.prefill)
    )
    assert alone < both < 1.01 * alone


def test_completion_is_the_float_models_greedy_text(tmp_path):
    weights, pieces = save_model(tmp_path, "qwen2"), []
    found = diastole.complete(
        tmp_path,
        "the q",
        FEATURED,
        tokens=3,
        on_text=pieces.append,
        context=8,
        calibrate=tmp_path / "text.txt",
    )
    tokens = encode("the q")
    for _ in range(3):
        tokens.append(int(float_logits("qwen2", weights, tokens)[-1].argmax()))
    assert found.prompt_ids + found.token_ids == tokens
    assert pieces == [(LETTERS + "0123456789")[token] for token in tokens[5:]]
    assert found.text == "".join(pieces)


def test_tokens_on_rtl_equal_the_simulator_in_values_and_cycles(tmp_path):
    save_model(tmp_path, "llama")
    settings = {"context": 8, "weights": "int4", "calibrate": tmp_path / "text.txt"}
    found = diastole.complete(tmp_path, "th", FEATURED, tokens=2, engine="rtl", **settings)
    assert found.simulation.rtl_cycles == found.simulation.model_cycles


def test_a_config_alone_is_timed_near_its_weights_bytes(tmp_path):
    hardware = diastole.Hardware(runtime_addresses=True, scratchpad_kib=128)
    run = diastole.simulate(config_only(tmp_path, SMOL_LM2), hardware, context=256)
    assert 134_000_000 / hardware.bus_bytes < run.cycles <= 9_500_000
    assert sum(moved["bytes_written"] for moved in run.traffic.values()) < 1_000_000
    assert run.tokens_per_second == pytest.approx(run.clock_mhz * 1e6 / run.cycles)
    with pytest.raises(UserError, match="mean nothing"):
        run.session()


def test_sharded_weights_give_the_same_program(tmp_path):
    save_model(tmp_path, "gpt2")
    whole = calibrated(tmp_path).fingerprint()
    tensors = load_file(tmp_path / "model.safetensors")
    (tmp_path / "model.safetensors").unlink()
    places = {name: f"part{number % 2}.safetensors" for number, name in enumerate(tensors)}
    for file in set(places.values()):
        save_file(
            {name: tensors[name] for name in tensors if places[name] == file}, tmp_path / file
        )
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    assert calibrated(tmp_path).fingerprint() == whole


def test_llama3_scaling_slows_only_long_waves():
    rope = {"rope_type": "llama3", "factor": 8, "low_freq_factor": 1, "high_freq_factor": 4}
    rope["original_max_position_embeddings"] = 100
    sizes = read_architecture(CONFIGS["llama"] | {"rope_scaling": rope})
    between = (100 * 0.1 / (2 * np.pi) - 1) / 3
    expected = [1, 0.1**0.5, 0.1 * (between + (1 - between) / 8), 0.1**1.5 / 8]
    assert sizes.frequencies == pytest.approx(expected)


@pytest.mark.parametrize(
    ("changes", "context", "message"),
    [
        ({"model_type": "mamba"}, None, "'mamba' is not one of .* ONNX"),
        ({"architectures": ["LlamaForSequenceClassification"]}, None, "does not generate text"),
        ({"rope_scaling": {"type": "yarn"}}, None, "rope_type = 'yarn' is not supported"),
        ({"hidden_size": "wide"}, None, "hidden_size must be a whole number"),
        ({"num_key_value_heads": 3}, None, "do not divide"),
        ({}, 65, "context is from 2 to 64"),
    ],
)
def test_what_cannot_be_built_is_refused_by_name(tmp_path, changes, context, message):
    with pytest.raises(UserError, match=message):
        diastole.load_workload(config_only(tmp_path, CONFIGS["llama"] | changes), context=context)


def test_files_that_do_not_suit_are_named(tmp_path):
    save_model(tmp_path, "llama")
    with pytest.raises(UserError, match="do not fit a context of 8"):
        diastole.complete(tmp_path, "the quick", tokens=2, context=8)
    config_only(tmp_path, CONFIGS["llama"] | {"intermediate_size": 48})
    with pytest.raises(UserError, match=r"gate_proj.weight is BF16\[64, 32\]"):
        calibrated(tmp_path)
    (tmp_path / "model.safetensors").unlink()
    with pytest.raises(UserError, match=r"has no model\.safetensors"):
        calibrated(tmp_path)
    (tmp_path / "text.txt").write_text("short")
    with pytest.raises(UserError, match="5 tokens are too few"):
        calibrated(tmp_path)


def test_the_commands_take_a_models_folder(tmp_path, capfd):
    save_model(tmp_path, "llama", num_hidden_layers=1)
    common = [str(tmp_path), "--context", "8", "--set", "runtime_addresses=true"]
    assert main(["simulate", *common, "--json"]) == 0
    timed = json.loads(capfd.readouterr().out)
    assert timed["cycles"] < timed["prefill_cycles"] < 4 * timed["cycles"]
    text = ["--calibrate", str(tmp_path / "text.txt"), "--prompt", "the", "--tokens", "2"]
    assert main(["complete", *common, *text]) == 0
    first, _, cycles, _ = capfd.readouterr().out.splitlines()
    assert re.fullmatch("the..", first)
    assert f"{timed['cycles']:,} a token" in cycles
