"""Restores a gateway from its backup. Everything is checked before any file is put in place."""

import asyncio
import os
import shutil
import time
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import tomlkit

from sensegate_common.errors import UserError
from sensegate_common.files import exclusive, private_draft, read_toml
from sensegate_edge.config import Config
from sensegate_edge.core.timestamps import format_time
from sensegate_edge.runtime.backup import archive
from sensegate_edge.runtime.backup.rewind import rewind
from sensegate_edge.store.database import FILE_NAME
from sensegate_edge.store.journal import Journal
from sensegate_edge.store.salvage import DAMAGED_NAME, SUSPECT_NAME
from sensegate_edge.store.trimming import JournalSettings
from sensegate_edge.uplink.identity import identity_path

_KEEP_ALL = JournalSettings(max_megabytes=archive.MAX_UNPACKED_BYTES / 1e6, max_days=100 * 365)


def restore_gateway(
    source: Path,
    config_path: Path,
    state_dir: Path | None = None,
    stopped: float | None = None,
    overwrite: bool = False,
) -> archive.Manifest:
    """Write the config, the files that it names, and the state. Raises UserError.

    Args:
        state_dir: Where the state goes, if not where the config says.
        stopped: The time by which the replaced gateway had stopped. By default it is now.
        overwrite: Replace the files that exist.
    """
    folder, now = config_path.absolute().parent, time.time()
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with TemporaryDirectory(dir=folder, prefix=".") as name:
        scratch = Path(name)
        manifest = archive.unpack(source, scratch)
        if now < manifest.made - 60:
            raise UserError(
                f"The backup is from {format_time(manifest.made)}, which this machine's clock has "
                "not reached. Set the clock first."
            )
        state_dir = _choose_state_dir(scratch / archive.CONFIG, folder, state_dir)
        targets = _targets(manifest, config_path, state_dir)
        # The files of another gateway's state must not be mixed with the restored ones.
        names = (f"{FILE_NAME}-wal", f"{FILE_NAME}-shm", DAMAGED_NAME, SUSPECT_NAME)
        stale = [identity_path(state_dir), *(state_dir / name for name in names)]
        if not overwrite:
            _refuse_if_any_exists([*targets.values(), *stale])
        with closing(Journal(scratch / archive.STATE, _KEEP_ALL)) as journal:
            rewind(journal, manifest, now if stopped is None else min(stopped, now), now, folder)
            asyncio.run(journal.commit())
        with exclusive(state_dir / "lock", f"An agent is using {state_dir}. Stop it first."):
            for path in stale:
                path.unlink(missing_ok=True)
            for member, target in targets.items():
                target.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                with private_draft(target) as draft:
                    shutil.copyfile(scratch / member, draft)
            _give_to_agent([*targets.values(), state_dir / "lock"], folder, state_dir)
    return manifest


def _give_to_agent(paths: list[Path], folder: Path, state_dir: Path) -> None:
    """If root restores, the files and their subfolders go to the user who owns the state folder."""
    owner = state_dir.stat()
    if os.geteuid() == 0 and owner.st_uid != 0:
        subfolders = {one for path in paths for one in path.parents if folder in one.parents}
        for path in (*paths, *subfolders):
            os.chown(path, owner.st_uid, owner.st_gid, follow_symlinks=False)


def _choose_state_dir(config: Path, folder: Path, asked: Path | None) -> Path:
    """Only the operator can put the state outside the folder. The config is changed to match."""
    written = str(read_toml(config).get("state_dir", Config.state_dir))
    if asked is None:
        return _within(folder, os.path.expanduser(written))  # noqa: PTH111  it never raises
    document = tomlkit.parse(config.read_text(encoding="utf-8"))
    document["state_dir"] = str(asked.absolute())
    config.write_text(tomlkit.dumps(document), encoding="utf-8")
    return asked


def _targets(manifest: archive.Manifest, config_path: Path, state_dir: Path) -> dict[str, Path]:
    """Where each member goes. The config comes last, so an interrupted restore cannot be run."""
    folders = {archive.FILES: config_path.absolute().parent, archive.STATE: state_dir}
    members = (name.partition("/") for name in manifest.digests)
    targets = {f"{top}/{rest}": _within(folders[top], rest) for top, _, rest in members if rest}
    return targets | {archive.CONFIG: config_path}


def _within(folder: Path, relative: str) -> Path:
    if not (folder / relative).resolve().is_relative_to(folder.resolve()):
        raise UserError(
            f"The path {relative!r} leads out of {folder}, so nothing is restored. "
            "Restore into an empty folder, and give --state-dir if the state belongs elsewhere."
        )
    return folder / relative


def _refuse_if_any_exists(paths: list[Path]) -> None:
    if existing := sorted({str(path) for path in paths if os.path.lexists(path)}):
        raise UserError(
            f"Nothing is restored, because these exist: {', '.join(existing)}. "
            "Restore into an empty folder, or give --force to replace them."
        )
