import functools
import hashlib
import http.server
import threading

import pytest

from tests import public_data

CONTENTS = {"a.bin": b"first", "b c.bin": b"second"}


@pytest.fixture
def site(tmp_path, monkeypatch):
    """A server on loopback, the folder that it serves and a list of the files there."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    served = tmp_path / "served/someone/project/0123"
    served.mkdir(parents=True)
    entries = []
    for name, content in CONTENTS.items():
        (served / name).write_bytes(content)
        digest = hashlib.sha256(content).hexdigest()
        entries.append(f'{{ name = "models/{name}", path = "{name}", sha256 = "{digest}" }}')
    listing = tmp_path / "list.toml"
    listing.write_text(
        '[[source]]\nrepository = "someone/project"\ncommit = "0123"\n'
        f"files = [{', '.join(entries)}]\n"
    )
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "served")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{server.server_port}", served, listing
        server.shutdown()


def test_a_download_goes_on_where_it_stopped_and_is_then_found(site, tmp_path):
    server, served, listing = site
    folder = tmp_path / "data"
    (served / "b c.bin").rename(served / "away")
    with pytest.raises(public_data.DownloadError, match="404"):
        public_data.download(folder, listing, server)
    assert public_data.find([folder], listing) is None

    (served / "away").rename(served / "b c.bin")
    (served / "a.bin").unlink()
    public_data.download(folder, listing, server)
    assert {path.name: path.read_bytes() for path in (folder / "models").iterdir()} == CONTENTS
    assert public_data.find([tmp_path / "absent", folder], listing) == folder


def test_a_file_with_another_hash_is_not_kept(site, tmp_path):
    server, served, listing = site
    (served / "a.bin").write_bytes(b"changed")
    with pytest.raises(public_data.DownloadError, match="SHA-256"):
        public_data.download(tmp_path / "data", listing, server)
    assert not (tmp_path / "data").exists()


def test_the_public_data_has_the_listed_hashes(shared):
    for name, _, digest in public_data.listed():
        assert hashlib.sha256((shared / name).read_bytes()).hexdigest() == digest, name
