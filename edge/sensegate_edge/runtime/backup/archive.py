"""The format of a gateway's backup: a ZIP file with a manifest, the config's files and the state.

The manifest lists every other member with its SHA-256, and nothing else is ever unpacked.
"""

import hashlib
import shutil
import zlib
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path, PurePosixPath
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile

import orjson
from cattrs import BaseValidationError, structure

from sensegate_common.errors import UserError
from sensegate_common.files import private_draft

FORMAT = 1
MAX_UNPACKED_BYTES = 4 * 10**9
MAX_MANIFEST_BYTES = 10**7
CONFIG = "config.toml"
FILES = "files"  # the folder of the files that the config names, by their paths from the config
STATE = "state"  # the folder of what goes into `state_dir`
_MANIFEST = "manifest.json"
_DAMAGE = (
    *(BadZipFile, zlib.error, KeyError, EOFError, ValueError, TypeError, RuntimeError),
    BaseValidationError,
)


@dataclass(frozen=True)
class Manifest:
    """What a restore needs to know besides the files."""

    made: float  # Unix seconds
    folder: str  # where the config was
    epsilons: dict[str, float | None]  # of each training task
    digests: dict[str, str] = field(default_factory=dict)  # by member
    format: int = FORMAT


def write_archive(path: Path, manifest: Manifest, members: Mapping[str, Path]) -> None:
    """Write the archive whole or not at all, for its owner alone."""
    if sum(source.stat().st_size for source in members.values()) > MAX_UNPACKED_BYTES:
        raise UserError(f"A backup may hold {MAX_UNPACKED_BYTES / 1e9:g} GB, and this has more.")
    digests = {}
    with (
        private_draft(path) as draft,
        ZipFile(draft, "w", ZIP_DEFLATED, strict_timestamps=False) as archive,
    ):
        for name, source in members.items():
            archive.write(source, name)
            digests[name] = _digest(source)
        archive.writestr(_MANIFEST, orjson.dumps(asdict(replace(manifest, digests=digests))))


def unpack(path: Path, folder: Path) -> Manifest:
    """Check the archive, and write its members into an empty folder. Raises UserError."""
    try:
        with ZipFile(path) as archive:
            manifest = _read_manifest(archive, path)
            for name in archive.namelist() + list(manifest.digests):
                _check_name(name, path)
            if sum(one.file_size for one in archive.infolist()) > MAX_UNPACKED_BYTES:
                raise UserError(f"{path} unpacks to over {MAX_UNPACKED_BYTES / 1e9:g} GB.")
            for name, digest in manifest.digests.items():
                (target := folder / name).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                target.touch(mode=0o600)
                with archive.open(name) as source, target.open("wb") as file:
                    shutil.copyfileobj(source, file)
                if _digest(target) != digest:
                    raise ValueError(f"{name} has changed")
    except _DAMAGE as error:
        raise UserError(
            f"{path} is damaged, or is not from `sensegate-edge backup` ({error}). "
            "Use another backup."
        ) from None
    return manifest


def _read_manifest(archive: ZipFile, path: Path) -> Manifest:
    with archive.open(_MANIFEST) as file:
        saved = orjson.loads(file.read(MAX_MANIFEST_BYTES))
    if saved["format"] > FORMAT:
        raise UserError(f"{path} was written by a newer SenseGate. Upgrade this one to restore it.")
    manifest = structure(saved, Manifest)
    if missing := {CONFIG, f"{STATE}/secret", f"{STATE}/journal.sqlite"} - manifest.digests.keys():
        raise ValueError(f"it lacks {min(missing)}")
    return manifest


def _check_name(name: str, path: Path) -> None:
    parts = PurePosixPath(name).parts
    is_inside = len(parts) > 1 and parts[0] in (FILES, STATE) and ".." not in parts
    if not (is_inside or name in (CONFIG, _MANIFEST)):
        raise UserError(f"{path} has the path {name!r}, which leaves its folder. It is refused.")


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
