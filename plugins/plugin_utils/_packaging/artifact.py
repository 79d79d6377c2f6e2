"""The zip file with the agents' code and wheels. It is reproducible: the same files give the same bytes."""

import hashlib
import zipfile
from collections.abc import Iterable
from pathlib import Path

from ...module_utils._install.release import WHEEL_DIRECTORY_NAME

COLLECTION_ROOT = Path(__file__).parents[3]
_PACKAGE_PATH = "ansible_collections/ebbtide/trino"
_MAIN_SOURCE = b"""\
import sys

if sys.version_info >= (3, 15) and sys.argv[1:2] == ["watch-notices"]:
    # Keeps the worker's agent below 30 MB. Only the standard library's own imports become lazy.
    sys.set_lazy_imports_filter(lambda importer, *_: str(importer).partition(".")[0] in sys.stdlib_module_names)
    sys.set_lazy_imports("all")

from ansible_collections.ebbtide.trino.plugins.module_utils._cli.dispatch import dispatch_command

sys.exit(dispatch_command())
"""


def collect_agent_files(collection: Path = COLLECTION_ROOT) -> dict[str, bytes]:
    source_paths = (
        path for path in (collection / "plugins" / "module_utils").rglob("*.py") if path.parent.name != "_ansible"
    )
    paths = sorted([*source_paths, *(collection / "schemas").glob("*.json")])
    return {"__main__.py": _MAIN_SOURCE} | {
        f"{_PACKAGE_PATH}/{path.relative_to(collection)}": path.read_bytes() for path in paths
    }


def compute_revision(files: dict[str, bytes], wheel_identifiers: Iterable[str] = ()) -> str:
    digest = hashlib.sha256()
    for name, content in {**files, **dict.fromkeys(sorted(wheel_identifiers), b"")}.items():
        digest.update(f"{name}\0{len(content)}\0".encode() + content)
    return digest.hexdigest()


def write_artifact(path: Path, files: dict[str, bytes], wheels: Iterable[Path] = ()) -> None:
    """Write the zip file uncompressed, because zlib's output differs between its builds."""
    entries = {**files, **{f"{WHEEL_DIRECTORY_NAME}/{wheel.name}": wheel.read_bytes() for wheel in wheels}}
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in entries.items():
            entry = zipfile.ZipInfo(name)
            entry.external_attr = 0o644 << 16
            archive.writestr(entry, content)
