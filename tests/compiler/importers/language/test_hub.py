"""Pretrained models by name. These download them."""

import pytest

import diastole

pytestmark = pytest.mark.verify
HARDWARE = diastole.Hardware(runtime_addresses=True, int4_weights=True, second_shadow=True)
SMOL_LM2 = "hf:HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.mark.parametrize(("weights", "most_error"), [("int8", 0.03), ("int4", 0.2)])
def test_smollm2_knows_a_capital(weights, most_error):
    prompt = "The capital of France is"
    found = diastole.complete(SMOL_LM2, prompt, HARDWARE, tokens=1, weights=weights)
    assert found.text == " Paris"
    assert found.simulation.error < most_error


def test_distilgpt2_finishes_a_name_on_rtl():
    prompt = "The United States of"
    found = diastole.complete("hf:distilbert/distilgpt2", prompt, HARDWARE, tokens=1, engine="rtl")
    assert found.text == " America"
    assert found.simulation.rtl_cycles == found.simulation.model_cycles
