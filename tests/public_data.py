"""Finds the public data that tests read. As a script, downloads it: this is `make data`."""

import hashlib
import sys
import tomllib
import urllib.parse
import urllib.request
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
DOWNLOADS = ROOT / "data"
LIST = Path(__file__).with_suffix(".toml")
SERVER = "https://raw.githubusercontent.com"


class DownloadError(Exception):
    pass


def listed(path=LIST):
    """Each file's name here, its path on the server and its SHA-256."""
    return [
        (file["name"], f"{source['repository']}/{source['commit']}/{file['path']}", file["sha256"])
        for source in tomllib.loads(path.read_text())["source"]
        for file in source["files"]
    ]


def find(folders=(ROOT.parent / "shared", DOWNLOADS), path=LIST):
    """The first of `folders` that holds every file, or None."""
    names = [name for name, _, _ in listed(path)]
    return next((each for each in folders if all((each / n).is_file() for n in names)), None)


def download(folder=DOWNLOADS, path=LIST, server=SERVER):
    """Get each file that `folder` lacks or holds damaged."""
    for name, remote, digest in listed(path):
        target = folder / name
        if target.is_file() and hashlib.sha256(target.read_bytes()).hexdigest() == digest:
            continue
        address = f"{server}/{urllib.parse.quote(remote)}"
        print(name)
        try:
            with urllib.request.urlopen(address, timeout=60) as response:
                content = response.read()
        except OSError as error:
            raise DownloadError(f"{address}: {error}. Run `make data` again to go on.") from error
        if hashlib.sha256(content).hexdigest() != digest:
            raise DownloadError(f"{address}: its SHA-256 is not the one in {path.name}.")
        target.parent.mkdir(parents=True, exist_ok=True)
        partial = target.with_name(f"{target.name}.partial")
        partial.write_bytes(content)
        partial.replace(target)


if __name__ == "__main__":
    try:
        download()
    except DownloadError as error:
        sys.exit(str(error))
