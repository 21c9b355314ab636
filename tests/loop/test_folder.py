"""A study's folder may hold a user's files, and its store may be damaged."""

import shutil
import sqlite3
from pathlib import Path

import pytest

import diastole
from diastole.dsa.errors import UserError
from diastole.loop.summary import load_result
from tests.loop.synthetic import study

RELEASED = Path(__file__).parents[1] / "released/fe9e114"
NAMES = ["layers.csv", "report.html", "result.json", "recommended.toml", "hardware/point-0000.toml"]


def keep(path, text="mine"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


@pytest.mark.parametrize("name", NAMES)
def test_a_users_file_is_refused_before_any_work(run, tmp_path, name):
    mine = keep(tmp_path / "study" / name)
    with pytest.raises(UserError, match=f"{name}: it was not written by Diastole"):
        run(study())
    assert (mine.read_text(), run.journal) == ("mine", [])
    assert not (tmp_path / "study/study.db").exists()


def test_files_of_other_names_stay_as_the_front_changes(run, tmp_path):
    mine = [keep(tmp_path / "study" / name) for name in ("hardware/point-mine.toml", ".lock")]
    run(study())
    result = run(study(seed=1, budget=2))
    assert [path.read_text() for path in mine] == ["mine", "mine"]
    assert len(list(tmp_path.glob("study/hardware/*"))) == len(result.front) + 1


def test_an_edited_result_is_not_replaced(run, tmp_path):
    run(study())
    edited = tmp_path / "study/recommended.toml"
    keep(edited, edited.read_text() + "# mine\n")
    with pytest.raises(UserError, match="it was edited"):
        run(study(budget=13))


def test_a_released_folder_is_told_from_a_users_edits_to_it(tmp_path):
    folder = shutil.copytree(RELEASED / "study", tmp_path / "study")
    edited = folder / "recommended.toml"
    keep(edited, edited.read_text().replace("queue_depth = 8", "queue_depth = 4"))
    with pytest.raises(UserError, match=r"recommended\.toml"):
        diastole.explore(RELEASED / "study.toml", folder)
    keep(folder / "report.html", "<!doctype html>\n<title>Mine</title>")
    with pytest.raises(UserError, match=r"report\.html"):
        diastole.report(folder)


def test_a_users_own_database_is_left_alone(run, tmp_path):
    (tmp_path / "study").mkdir()
    connection = sqlite3.connect(tmp_path / "study/study.db")
    connection.execute("CREATE TABLE mine (x)")
    connection.close()
    before = (tmp_path / "study/study.db").read_bytes()
    with pytest.raises(UserError, match="not a Diastole study"):
        run(study())
    assert (tmp_path / "study/study.db").read_bytes() == before


@pytest.mark.parametrize("cut_bytes", [1, 100, 4096, 10_000])
def test_a_store_that_is_cut_short_is_called_damaged(run, tmp_path, cut_bytes):
    run(study())
    path = tmp_path / "study/study.db"
    path.write_bytes(path.read_bytes()[:-cut_bytes])
    for opening in (lambda: load_result(path.parent), lambda: run(study())):
        with pytest.raises(UserError, match=r"study\.db: it is damaged"):
            opening()


def test_a_record_that_cannot_be_read_is_called_damaged(run, tmp_path):
    run(study())
    connection = sqlite3.connect(tmp_path / "study/study.db")
    with connection:
        connection.execute("UPDATE trials SET json = substr(json, 1, 20)")
    connection.close()
    with pytest.raises(UserError, match="a record cannot be read"):
        load_result(tmp_path / "study")
