import pickle

import pytest
import tomli_w

from diastole.dsa.cost import area
from diastole.dsa.cost.devices import DEVICES, device
from diastole.dsa.cost.technology_file import (
    SHIPPED,
    format_technology,
    load_technology,
    shipped_names,
)
from diastole.dsa.errors import UserError
from diastole.dsa.files import read_toml
from diastole.dsa.hardware import Hardware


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
        (("version",), 2, "version = 2: only version 1"),
        (("name",), "two\nlines", "name = .* one line"),
        (("energy",), 3, "energy = 3: it must be a table"),
        (("energy", "mac_pj"), None, "energy.mac_pj is missing"),
        (("energy", "mac_pj"), -1, "energy.mac_pj = -1: it must be a number"),
        (("energy", "mac_pj"), float("nan"), "energy.mac_pj = nan"),
        (("energy", "mac_pj"), True, "energy.mac_pj = True"),
        (("energy", "mac_pJ"), 1, "no key 'energy.mac_pJ'. Did you mean 'mac_pj'"),
        (("energy", "idle_clock_fraction"), 5, "from 0 to 1"),
        (("logic_um2", "array", "row*cols"), 1, "no variable 'row'. Did you mean 'rows'"),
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
