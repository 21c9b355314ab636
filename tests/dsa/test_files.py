import errno
import os

import pytest

from diastole.dsa.errors import UserError
from diastole.dsa.files import read_bytes, read_text, read_toml, write_atomic


def test_a_write_makes_its_folders_and_leaves_only_the_file(tmp_path):
    path = tmp_path / "new folder" / "a.txt"
    write_atomic(path, "old")
    write_atomic(path, "µm²")
    assert path.read_bytes() == "µm²".encode()
    assert list(path.parent.iterdir()) == [path]


def test_a_full_disk_keeps_the_old_contents(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    path = tmp_path / "a.txt"
    path.write_text("old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(UserError, match=r"a\.txt: cannot write: No space left"):
        write_atomic(path, "new")
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]


def test_text_may_hold_a_name_that_is_not_utf8(tmp_path):
    write_atomic(tmp_path / "a.txt", os.fsdecode(b"a\xff"))
    assert (tmp_path / "a.txt").read_text() == r"a\udcff"


def test_a_write_goes_through_a_link(tmp_path):
    link, path = tmp_path / "link", tmp_path / "a.txt"
    link.symlink_to(path)
    write_atomic(link, "new")
    assert link.is_symlink() and path.read_text() == "new"


def test_a_write_goes_into_a_pipe(tmp_path):
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write_atomic(pipe, "new")
        assert pipe.is_fifo() and reader.read() == b"new"


def test_a_file_is_read_up_to_its_limit_and_refused_beyond(tmp_path):
    path = tmp_path / "a.bin"
    path.write_bytes(b"12345")
    assert read_bytes(path, 5) == b"12345"
    with pytest.raises(UserError, match="5 bytes is over the limit of 4"):
        read_bytes(path, 4)


@pytest.mark.parametrize("name", ["missing", "."])
def test_what_is_no_file_is_a_users_mistake(tmp_path, name):
    with pytest.raises(UserError, match="cannot read"):
        read_bytes(tmp_path / name, 5)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_text_reads_the_same_however_an_editor_saved_it(tmp_path, encoding, newline):
    path = tmp_path / "a.txt"
    path.write_bytes(f"# Größe in µm²{newline}b{newline}".encode(encoding))
    assert read_text(path) == "# Größe in µm²\nb\n"


@pytest.mark.parametrize(("name", "encoding"), [("第一层卷积", "gbk"), ("畳み込み層", "shift_jis")])
def test_a_layers_name_survives_an_east_asian_encoding(tmp_path, name, encoding):
    text = f"Layer, M, N, K,\n{name}, 4, 4, 4,\n"
    (tmp_path / "a.csv").write_bytes(text.encode(encoding))
    assert read_text(tmp_path / "a.csv") == text


def test_broken_toml_is_reported_with_its_line(tmp_path):
    path = tmp_path / "a.toml"
    path.write_text("a = 1\nb = = 2\n")
    with pytest.raises(UserError, match=r"a\.toml: not valid TOML: .*line 2"):
        read_toml(path)


@pytest.mark.parametrize(
    ("line", "name"),
    [("rows\xa0= 8", "NO-BREAK SPACE"), ("name = \u201cmine\u201d", "LEFT DOUBLE QUOTATION MARK")],
)
def test_a_look_alike_character_in_toml_is_named(tmp_path, line, name):
    (tmp_path / "a.toml").write_text(f"version = 1\n{line}\n", encoding="utf-8")
    with pytest.raises(UserError, match=f"line 2.*{name}"):
        read_toml(tmp_path / "a.toml")
