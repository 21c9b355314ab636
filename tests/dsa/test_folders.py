import pytest

from diastole.dsa import folders
from diastole.dsa.errors import UserError
from diastole.dsa.folders import OutputFolder


def test_its_own_files_are_replaced_and_removed(tmp_path):
    OutputFolder(tmp_path).write({"a.txt": "old", "deep/b\nc": b"\0"})
    folder = OutputFolder(tmp_path)
    folder.write({"a.txt": "new"})
    folder.remove(["deep/b\nc", "missing"])
    assert (tmp_path / "a.txt").read_text() == "new"
    assert list((tmp_path / "deep").iterdir()) == []


@pytest.mark.parametrize("cause", ["was edited", "was not written by Diastole"])
def test_a_users_file_stops_the_whole_write_and_is_never_removed(tmp_path, cause):
    folder = OutputFolder(tmp_path)
    if cause == "was edited":
        folder.write({"b.txt": "ours"})
    (tmp_path / "b.txt").write_text("mine")
    with pytest.raises(UserError, match=rf"b\.txt: it {cause}"):
        folder.write({"a.txt": "new", "b.txt": "new"})
    folder.remove(["b.txt"])
    assert (tmp_path / "b.txt").read_text() == "mine"
    assert not (tmp_path / "a.txt").exists()


def test_a_users_file_that_already_holds_the_text_stays_the_users(tmp_path):
    (tmp_path / "a.txt").write_text("same")
    OutputFolder(tmp_path).write({"a.txt": "same"})
    with pytest.raises(UserError, match="not written by Diastole"):
        OutputFolder(tmp_path).write({"a.txt": "other"})


def test_a_link_to_nowhere_is_not_written_through(tmp_path):
    (tmp_path / "a.txt").symlink_to(tmp_path / "elsewhere")
    with pytest.raises(UserError, match="not written by Diastole"):
        OutputFolder(tmp_path).write({"a.txt": "new"})


def test_an_interrupted_write_into_a_folder_without_a_record_can_be_repeated(tmp_path, monkeypatch):
    def interrupt(path, data):
        raise KeyboardInterrupt

    (tmp_path / "a.txt").write_text("# generated")
    folder = OutputFolder(tmp_path, lambda name, content: content.startswith(b"# generated"))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(folders, "write_atomic", interrupt)
        folder.write({"a.txt": "new"})
    folder.write({"a.txt": "newer"})
    assert (tmp_path / "a.txt").read_text() == "newer"
