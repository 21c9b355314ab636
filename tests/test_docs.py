"""The README and the pages on the command line and the API say what the product does."""

import inspect
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import diastole
from diastole.cli.parser import COMMANDS, command_parser, option_names, parse

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.M | re.S)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_commands_parse(page):
    text = page.read_text().replace("\\\n", "")
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", text, flags=re.S)
    links = re.findall(r"\]\((?!https?:)([^)#]+)", prose)
    assert [link for link in links if not (page.parent / link).exists()] == []
    for link, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#([^)]+)", prose):
        assert anchor in anchors(page.parent / link if link else page), link
    for line in re.findall(r"^ *(?:\$ )?diastole (\w+ [^\n|>&]*)", text, re.M):
        if "[" not in line and "..." not in line:
            assert parse(shlex.split(line, comments=True)).command in COMMANDS


def test_the_guide_to_extending_names_files_and_tables_that_exist():
    files = [
        *ROOT.glob("diastole/**/*"),
        *ROOT.glob("tests/**/*.py"),
        *ROOT.glob("benchmarks/*.py"),
    ]
    source = "".join(path.read_text() for path in ROOT.glob("diastole/**/*.py"))
    quoted = re.findall(r"`([^`\s]+)`", (DOCS / "extending.md").read_text())
    paths = [word for word in quoted if re.fullmatch(r"\w[\w/*]*\.py", word)]
    assert [word for word in paths if not any(path.match(word) for path in files)] == []
    tables = [word for word in quoted if re.fullmatch(r"[A-Z_]+", word)]
    assert [word for word in tables if not re.search(rf"^{word}\b", source, re.M)] == []


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_and_option_is_documented(name):
    words = set(re.findall(r"[\w-]+", (DOCS / "cli.md").read_text()))
    assert {name, *option_names(command_parser(name))} - words == set()


@pytest.mark.parametrize("name", diastole.__all__)
def test_every_public_name_is_documented_with_its_parameters(name):
    text, thing = (DOCS / "api.md").read_text(), getattr(diastole, name)
    if name in ("Compiled", "Result", "Simulation", "UserError", "MismatchError"):
        assert f"`{name}`" in text
    else:
        documented = re.findall(r"\w+", re.search(rf"`{name}\((.*?)\)`", text)[1])
        assert documented == list(inspect.signature(thing).parameters)


def test_the_api_pages_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for block in blocks(DOCS / "api.md", "python"):
        exec(block, names)
    assert names["result"].recommendation


@pytest.mark.verify
def test_the_tutorials_commands_run(tmp_path, shared):
    shutil.copy(shared / "models/mlperf-tiny/kws_int8.tflite", tmp_path / "kws.tflite")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    script = "".join(blocks(DOCS / "tutorial.md", "sh"))
    subprocess.run(
        ["sh", "-exc", script], cwd=tmp_path, env={**os.environ, "PATH": path}, check=True
    )
    assert (tmp_path / "chip" / "diastole_top.v").is_file()
