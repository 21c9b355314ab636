import pytest

from diastole.loop.trends import effects


def test_a_knob_is_not_credited_with_what_its_companion_did():
    # Banks do nothing, but mostly rise together with rows.
    designs = [(4, 4), (4, 4), (4, 8), (8, 8), (8, 8), (8, 4), (16, 8), (16, 8)]
    settings = [{"rows": rows, "banks": banks, "cols": 2} for rows, banks in designs]
    fitted = effects(settings, [1600 / rows for rows, _ in designs])
    assert list(fitted) == ["rows", "banks"]
    four, eight, sixteen = (score for _, score in fitted["rows"])
    assert (four / eight, eight / sixteen) == pytest.approx((2, 2))
    assert dict(fitted["banks"])[4] == pytest.approx(dict(fitted["banks"])[8])


def test_a_sweep_of_one_knob_is_drawn_through_its_points():
    fitted = effects([{"dataflow": name} for name in ("ws", "is", "auto")], [30, 50, 20])
    assert dict(fitted["dataflow"]) == pytest.approx({"ws": 30, "is": 50, "auto": 20})


def test_knobs_that_always_move_together_share_the_effect():
    fitted = effects([{"rows": 4, "cols": 4}, {"rows": 8, "cols": 8}], [400, 100])
    assert dict(fitted["rows"]) == pytest.approx(dict(fitted["cols"]))
    assert dict(fitted["rows"])[8] < dict(fitted["rows"])[4]
