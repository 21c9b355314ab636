"""Installing conda-forge's packages into the cache, with no conda on the machine."""

import asyncio
import os
import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from diastole.dsa.errors import UserError
from diastole.sim.verilator.cache import Log, provide


def install(prefix: Path, packages: Sequence[str], what: str, way_out: str, log: Log) -> Path:
    """`prefix`, once it holds `packages`. Messages call them `what`; a failure offers `way_out`."""
    channel = os.environ.get("DIASTOLE_CONDA_CHANNEL", "conda-forge")

    def fill(prefix: Path) -> None:
        from rattler import exceptions

        failures = tuple(
            kind
            for kind in vars(exceptions).values()
            if isinstance(kind, type) and issubclass(kind, Exception)
        )
        log(f"RTL simulation needs {what}. Asking {channel} ...")
        try:
            asyncio.run(_download(prefix, packages, channel, log))
        except failures as error:
            reason = str(error).strip().partition("\n")[0]
            raise UserError(
                f"RTL simulation needs {what}, and the installation from {channel} failed "
                f"({reason}). {way_out}"
            ) from error
        _escape_in_specs(prefix)

    return provide(prefix, fill, log)


async def _download(prefix: Path, packages: Sequence[str], channel: str, log: Log) -> None:
    import rattler

    # Beside the prefix, so that an interrupted installation keeps the packages that it has.
    downloads = prefix.with_name(f"{prefix.name}-downloads")
    records = await rattler.solve(
        [channel],
        packages,
        gateway=rattler.Gateway(cache_dir=downloads / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    chief = next(each for each in records if each.name.normalized == packages[0].split()[0])
    download_mb = sum(each.size or 0 for each in records) / 1e6
    log(
        f"Installing {chief.name.normalized} {chief.version} and {len(records) - 1} more packages "
        f"into {prefix}, once: {download_mb:.0f} MB to download ..."
    )
    await rattler.install(records, prefix, downloads / "packages", show_progress=False)
    shutil.rmtree(downloads, ignore_errors=True)


def _escape_in_specs(prefix: Path) -> None:
    """conda's gcc names its own folder in files of options, where a space would split it."""
    plain = os.fsencode(prefix)
    escaped = re.sub(rb"([^\w/.-])", rb"\\\1", plain)
    for specs in prefix.glob("lib/gcc/*/*/*specs"):
        specs.write_bytes(specs.read_bytes().replace(plain, escaped))
