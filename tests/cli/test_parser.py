import os
import shlex
import subprocess
import sys

import pytest

from diastole.cli import main
from diastole.cli.parser import COMMANDS, parse


@pytest.mark.parametrize("name", COMMANDS)
def test_help_shows_examples_that_parse(name, capsys):
    with pytest.raises(SystemExit) as stop:
        main([name, "--help"])
    assert stop.value.code == 0
    examples = capsys.readouterr().out.partition("examples:\n")[2].splitlines()
    assert {parse(shlex.split(line)[1:]).command for line in examples} == {name}


def test_help_imports_no_third_party_library():
    listing = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "diastole", "explore", "--help"],
        capture_output=True,
        text=True,
        check=True,
    ).stderr
    imported = {line.rpartition("|")[2].strip() for line in listing.splitlines()}
    assert "diastole.cli.parser" in imported
    assert not imported & {"numpy", "rich", "amaranth", "sklearn", "plotly", "jinja2"}


def test_workloads_may_stand_on_both_sides_of_options():
    assert parse(["explore", "a", "--out", "study", "b"]).workloads == ["a", "b"]


def test_one_option_may_list_several_values_before_the_workload():
    line = "sweep --vary rows=4,8 cols=4,8 heat2d:size=8 --set banks=4 bus_bytes=8 fir"
    sweep = parse(line.split())
    assert (sweep.vary, sweep.set) == (["rows=4,8", "cols=4,8"], ["banks=4", "bus_bytes=8"])
    assert sweep.workloads == ["heat2d:size=8", "fir"]
    assert parse(["simulate", "--input", "a.npy", "b.npy", "k.py"]).input == ["a.npy", "b.npy"]


def test_the_word_after_waves_is_its_file_unless_it_must_be_the_workload():
    assert parse(["simulate", "--waves", "fir"]).waves == "waves.fst"
    assert parse(["simulate", "--waves", "mine.fst", "fir"]).waves == "mine.fst"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "Name a command"),
        ("simulte", "Did you mean 'simulate'"),
        ("simulate kernel.py --efort 1", "Did you mean '--effort'"),
        ("simulate kernel.py other.py", "'other.py' is one argument too many"),
        ("simulate kernel.py --effort 3", "--effort"),
        ("simulate kernel.py --rows 8", "Write --set rows=VALUE"),
        ("simulate kernel.py --budget 8", "It is an option of explore"),
        ("compile kernel.py", "--out"),
        ("simulate kernel.py --set row=8", "--set row=8: There is no knob 'row'. Did you mean"),
        ("simulate kernel.py --set rows", "KNOB=VALUE"),
        ("simulate kernel.py --set rows=4,8", "KNOB=VALUE"),
        ("simulate kernel.py --set rows=12", "rows = 12: it must be a power of two"),
        ("simulate kernel.py --set rows=nan", "rows = nan"),
        ("simulate kernel.py --set dataflow=os", "auto, ws, is"),
        ("simulate kernel.py --hw mcu61", "Did you mean 'mcu16'"),
        ("simulate kernel.py --hw .", "recommended.toml"),
        ("simulate kernel.py --hw missing.toml", "missing.toml: cannot read"),
        ("inspect kernel.py --shape a=1x-2", "--shape a=1x-2"),
        ("inspect kernel.py --shape 1x128", "input_ids=1x128"),
    ],
)
def test_a_mistake_gets_one_message_and_exit_2(shell, line, message):
    assert message in shell.refusal(line)
    assert shell.out == ""


def test_a_bug_is_not_mistaken_for_a_mismatch_or_a_users_mistake(shell, monkeypatch):
    monkeypatch.setattr("diastole.api.studies.init", lambda path: 1 / 0)
    assert shell.status("init") == 70
    assert "ZeroDivisionError" in shell.err


def test_an_ascii_terminal_and_a_closed_pipe_cause_no_traceback(shell):
    command = [sys.executable, "-m", "diastole", "simulate", "kernel.py"]
    environment = {**os.environ, "PYTHONIOENCODING": "ascii"}
    assert b" mm\\xb2 " in subprocess.check_output(command, env=environment)
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert b"Error" not in process.stderr.read()
    assert process.returncode == 141
