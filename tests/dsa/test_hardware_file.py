from pathlib import Path

import pytest

from diastole.dsa.errors import UserError
from diastole.dsa.hardware import PRESETS, Hardware
from diastole.dsa.hardware_file import format_hardware, load_hardware

CONFIGS = Path(__file__).parents[2] / "configs"


@pytest.fixture
def saved(tmp_path):
    def save(text):
        path = tmp_path / "chip.toml"
        path.write_text(text)
        return path

    return save


@pytest.mark.parametrize("name", PRESETS)
def test_the_shipped_files_describe_the_presets(name):
    assert load_hardware(CONFIGS / f"{name}.toml") == PRESETS[name]


def test_a_formatted_machine_reads_back(saved):
    hardware = Hardware(rows=4, cols=32, banks=7, memory_bytes_per_cycle=0.125)
    assert load_hardware(saved(format_hardware(hardware))) == hardware


def test_a_plain_table_needs_no_version(saved):
    assert load_hardware(saved("[hardware]\ncols = 8\n")) == Hardware(cols=8, vector_lanes=8)


def test_a_number_in_quotes_is_that_number(saved):
    path = saved('version = "1"\n[hardware]\nrows = "8"\nmemory_bytes_per_cycle = "0.5"\n')
    assert load_hardware(path) == Hardware(rows=8, memory_bytes_per_cycle=0.5)


def test_a_switch_is_true_or_false_however_it_is_spelt(saved):
    path = saved('[hardware]\nfilter_mode = true\nclock_gating = "on"\nint4_weights = 0\n')
    hardware = load_hardware(path)
    assert hardware.features == ("clock_gating", "filter_mode")
    assert "filter_mode = true" in format_hardware(hardware)


def test_a_saved_window_follows_a_wider_array_unless_it_was_chosen(saved):
    assert load_hardware(saved(format_hardware(Hardware())), {"rows": 64}).window_bytes == 64
    narrow = Hardware(window_bytes=16)
    assert load_hardware(saved(format_hardware(narrow))) == narrow


def test_changes_apply_before_knobs_are_checked_together(saved):
    path = saved("[hardware]\nvector_lanes = 32\n")
    assert load_hardware(path, {"cols": 32}) == Hardware(cols=32)
    with pytest.raises(UserError, match=r"chip\.toml with cols=8: vector_lanes = 32"):
        load_hardware(path, {"cols": 8})


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", r"no \[hardware\] table"),
        ("hardware = 3", r"no \[hardware\] table"),
        ("rows = 8", r"Put a line \[hardware\] above it"),
        ("[hardwear]\nrows = 8", "Did you mean 'hardware'"),
        ("[hardware]\nrow = 8", "Did you mean 'rows'"),
        ("[hardware]\nrows = 12", "rows = 12: it must be a power of two"),
        ("[hardware]\nfilter_mode = 'maybe'", "filter_mode = 'maybe': it must be true or false"),
        ("[hardware]\nrows = ", "not valid TOML"),
        ("[hardware]\nrows = '8 rows'", "rows = '8 rows'"),
        ("[hardware]\ndataflow = 'ws'", "Use --dataflow"),
        ("[hardware]\narray = '8x32'", "rows = 8 and cols = 32"),
        ("[[workload]]\nsource = 'fir'", "this is a study file"),
        ("version = 2\n[hardware]", "version = 2"),
    ],
)
def test_a_bad_file_is_named_with_the_cause(saved, text, cause):
    with pytest.raises(UserError, match=rf"chip\.toml: .*{cause}"):
        load_hardware(saved(text))
