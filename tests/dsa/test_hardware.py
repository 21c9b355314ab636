import pickle

import numpy as np
import pytest

from diastole.dsa.errors import UserError
from diastole.dsa.hardware import PRESETS, Hardware
from diastole.dsa.knobs import KNOBS, MEMORY_KNOBS, SWITCHES, Choice, parse_knob
from tests.machines import stepped


def test_banks_default_to_sixteen_or_as_many_as_stay_large_enough():
    assert Hardware().banks == 16
    assert Hardware(scratchpad_kib=4).banks == 4
    assert Hardware(scratchpad_kib=15).banks == 8
    assert Hardware(rows=128, cols=128, scratchpad_kib=128).banks == 8


def test_replace_moves_defaulted_knobs_along_and_keeps_chosen_ones():
    assert Hardware().replace(cols=4).vector_lanes == 4
    assert Hardware(vector_lanes=8).replace(cols=32).vector_lanes == 8


@pytest.mark.parametrize("name", [name for name in KNOBS if name not in SWITCHES])
def test_each_knob_is_legal_at_both_ends_and_refused_beyond(name):
    knob = KNOBS[name]
    narrow = {"rows": 4, "cols": 4, "bus_bytes": 4}
    roomy = {"vector_lanes": {"cols": 128}, "window_bytes": narrow}.get(name, {})
    for value in (knob.low, knob.high):
        assert getattr(Hardware(**roomy, **{name: value}), name) == value
    for value in (knob.low / 2, knob.high * 2):
        with pytest.raises(UserError, match=f"{name} = .* from {knob.low} to {knob.high}"):
            Hardware(**roomy, **{name: value})


@pytest.mark.parametrize("value", [12, 8.5, True, "16", None, [16], float("nan"), 10**400])
def test_a_value_of_the_wrong_kind_is_refused(value):
    with pytest.raises(UserError, match=r"rows = .*power of two"):
        Hardware(rows=value)


def test_numpy_and_float_spellings_give_the_same_machine():
    spelt = Hardware(rows=np.int64(8), cols=8.0, memory_bytes_per_cycle=16.0)
    assert spelt == Hardware(rows=8, cols=8)
    assert spelt.identity == Hardware(rows=8, cols=8).identity


def test_a_misspelt_knob_gets_a_suggestion():
    with pytest.raises(UserError, match="Did you mean 'scratchpad_kib'"):
        Hardware(scratchpad_kb=64)


@pytest.mark.parametrize(
    ("knobs", "way_out"),
    [
        ({"cols": 8, "vector_lanes": 16}, "at most 8 lanes"),
        ({"scratchpad_kib": 16, "banks": 32}, "scratchpad_kib = 32 or more, or fewer banks"),
        ({"rows": 128, "cols": 128, "scratchpad_kib": 32}, r"scratchpad_kib = 64 or more\."),
        ({"bus_bytes": 32, "window_bytes": 16}, "window_bytes = 32 or more"),
        ({"second_shadow": True, "window_bytes": 16}, "int4_weights = true or window_bytes = 32"),
        ({"weight_coding": True, "window_bytes": 16}, "window_bytes = 32 or more"),
        ({"cols": 128, "accumulator_kib": 2}, "accumulator_kib = 4 or more"),
    ],
)
def test_knobs_that_do_not_fit_together_get_the_way_out(knobs, way_out):
    with pytest.raises(UserError, match=way_out):
        Hardware(**knobs)


@pytest.mark.parametrize("name", KNOBS)
def test_identity_follows_every_knob_but_those_of_the_external_memory(name):
    changed = stepped(Hardware(cols=32), name)
    assert changed != Hardware(cols=32)
    assert (changed.identity == Hardware(cols=32).identity) == (name in MEMORY_KNOBS)


def test_uneven_banks_never_exceed_the_scratchpad():
    hardware = Hardware(scratchpad_kib=100, banks=7)
    assert 99 * 1024 < hardware.scratchpad_bytes <= 100 * 1024
    assert hardware.bank_bytes % hardware.window_bytes == 0


def test_a_machine_survives_the_trip_to_a_worker():
    copy = pickle.loads(pickle.dumps(Hardware(rows=4)))
    assert {copy} == {Hardware(rows=4)}
    assert copy.replace(cols=4).vector_lanes == 4


def test_optional_knobs_at_their_defaults_leave_the_released_ids():
    assert (PRESETS["ref16"].identity, PRESETS["mcu16"].identity) == (1536248012, 3784665945)
    spelt_out = Hardware(filter_mode=False, window_bytes=32, max_burst_beats=256)
    assert spelt_out.identity == 1536248012


@pytest.mark.parametrize("change", [{"rows": 64}, {"cols": 8, "vector_lanes": 8}])
def test_a_default_window_follows_a_change_to_the_listed_knobs(change):
    assert Hardware(**{**Hardware().knobs(), **change}) == Hardware(**change)


def test_features_are_the_switches_that_are_on():
    assert Hardware().features == ()
    assert Hardware(filter_mode=1, clock_gating=np.True_).features == (
        "clock_gating",
        "filter_mode",
    )


@pytest.mark.parametrize(
    ("text", "value"),
    [("on", True), (" True", True), ("1", True), ("OFF", False), ("false", False), ("0", False)],
)
def test_a_switch_is_read_as_people_type_it(text, value):
    assert parse_knob("filter_mode", text) is value


@pytest.mark.parametrize("value", [2, 0.5, "on", None, [True]])
def test_a_switch_takes_nothing_but_true_or_false(value):
    with pytest.raises(UserError, match=r"filter_mode = .*true or false"):
        Hardware(filter_mode=value)


def test_a_choice_offers_its_nearest_value():
    precision = Choice(("int8", "int4"), "bits of a weight")
    assert precision.parse("weights", " INT4") == "int4"
    with pytest.raises(UserError, match="Did you mean 'int8'"):
        precision.parse("weights", "uint8")
