import pickle

import pytest
import tomli_w

from diastole.dsa.cost import area
from diastole.dsa.cost.devices import DEVICES, device
from diastole.dsa.cost.technology import FEATURES
from diastole.dsa.cost.technology_file import (
    SHIPPED,
    format_technology,
    load_technology,
    shipped_names,
)
from diastole.dsa.errors import UserError
from diastole.dsa.files import read_toml
from diastole.dsa.hardware import Hardware
from tests.machines import stepped


def edited(folder, keys, value):
    """The default technology's file with one value replaced, or removed if it is None."""
    table = document = read_toml(SHIPPED / "ihp-sg13g2.toml")
    for key in keys[:-1]:
        table = table[key]
    if value is None:
        del table[keys[-1]]
    else:
        table[keys[-1]] = value
    path = folder / "my process.toml"
    path.write_text(tomli_w.dumps(document))
    return path


@pytest.mark.parametrize("name", shipped_names())
def test_a_technology_survives_its_file_and_a_pickle(name, tmp_path):
    technology = load_technology(name)
    (tmp_path / "copy.toml").write_text(format_technology(technology))
    assert technology.name == name
    assert load_technology(tmp_path / "copy.toml").fingerprint == technology.fingerprint
    assert area(Hardware(), pickle.loads(pickle.dumps(technology))) == area(Hardware(), technology)


def test_an_edit_reaches_the_area_and_the_fingerprint(tmp_path):
    formula = {"rows * cols": 1000, "log_rows": 10, "1": 5}
    technology = load_technology(edited(tmp_path, ("logic_um2", "array"), formula))
    blocks = area(Hardware(rows=8, cols=32), technology).blocks
    assert blocks["array"] == pytest.approx(256_035e-6)
    assert technology.fingerprint != load_technology().fingerprint


@pytest.mark.parametrize(
    ("keys", "value", "message"),
    [
        (("version",), 3, "version = 3: only versions 1 and 2"),
        (("name",), "two\nlines", "name = .* one line"),
        (("energy",), 3, "energy = 3: it must be a table"),
        (("energy", "external_byte_pj"), None, "energy.external_byte_pj is missing"),
        (("energy", "external_byte_pj"), -1, "energy.external_byte_pj = -1: it must be a number"),
        (("energy", "external_byte_pj"), float("nan"), "energy.external_byte_pj = nan"),
        (("energy", "external_byte_pj"), True, "energy.external_byte_pj = True"),
        (
            ("energy", "external_byte_pJ"),
            1,
            "no key 'energy.external_byte_pJ'. Did you mean 'external_byte_pj'",
        ),
        (("energy", "idle_clock_fraction"), 5, "from 0 to 1"),
        (("logic_um2", "array", "row*cols"), 1, "no variable 'row'. Did you mean 'rows'"),
        (("energy", "event_pj", "array", "rows"), 1, "a term must name one of"),
        (("energy", "event_pj", "lanes"), {}, "no key 'energy.event_pj.lanes'"),
        (("features",), ["flying"], "features: it must be a list of some of"),
        (("clock", "logic_ns"), {}, "clock.logic_ns: it needs a term"),
        (("sram",), [], "one or more"),
        (("sram", 2, "words"), 0, r"sram\[3\].words = 0: it must be more than zero"),
        (("sram", 0, "bits"), 1.5, "whole number"),
    ],
)
def test_a_mistake_is_named_with_its_file_and_key(tmp_path, keys, value, message):
    with pytest.raises(UserError, match=f"my process.toml: .*{message}"):
        load_technology(edited(tmp_path, keys, value))


def test_a_technology_without_the_ports_that_a_memory_needs_says_so(tmp_path):
    single = [each for each in read_toml(SHIPPED / "ihp-sg13g2.toml")["sram"] if each["ports"] == 1]
    technology = load_technology(edited(tmp_path, ("sram",), single))
    with pytest.raises(UserError, match="no SRAM with 2 ports"):
        area(Hardware(), technology)


def test_unknown_names_get_a_suggestion():
    with pytest.raises(UserError, match="Did you mean 'ihp-sg13g2'"):
        load_technology("sg13g2")
    with pytest.raises(UserError, match=r"missing\.toml: cannot read"):
        load_technology("missing.toml")
    with pytest.raises(UserError, match="Did you mean 'ecp5-85f'"):
        device("ecp5-85")


@pytest.mark.parametrize("name", ["ecp5-85f", "ECP5-85F", "LFE5U-85F", "LFE5U-85F-6BG381C"])
def test_a_device_answers_to_its_part_number(name):
    assert device(name) is DEVICES["ecp5-85f"]


@pytest.mark.parametrize("name", DEVICES)
def test_each_device_has_a_technology(name):
    assert load_technology(name).fabric.family == device(name).family


@pytest.mark.parametrize("knob", FEATURES)
def test_a_feature_without_a_price_is_refused(tmp_path, knob):
    technology = load_technology(edited(tmp_path, ("features",), []))
    assert area(Hardware(), technology) == area(Hardware(), load_technology())
    with pytest.raises(UserError, match=f"no price for {knob}.*diastole calibrate"):
        area(stepped(Hardware(), knob), technology)
