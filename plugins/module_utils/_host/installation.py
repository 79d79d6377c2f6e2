"""Find the engine that is installed on this host, and determine its version from its files."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from .._common.errors import EbbtideError
from .processes import list_engine_processes

ENGINES = {"trino": "Trino", "presto": "Presto", "prestosql": "PrestoSQL"}
DISTRIBUTIONS = ("stock", "emr", "dataproc")

# Packages (EMR, Dataproc, RPM, container image) take precedence over the common tarball locations.
_INSTALL_DIRECTORY_PATTERNS = (
    ("usr/lib/trino", "usr/lib/presto"),
    ("opt/trino", "opt/presto", "opt/trino-server", "opt/presto-server", "usr/local/trino", "usr/local/presto"),
    ("opt/*-server-*", "opt/trino/*", "opt/presto/*", "usr/local/*-server*"),
)
# Recent versions prefix the Maven group: io.trino_trino-main-476.jar.
_MAIN_JAR = re.compile(r"(?:[a-z.]+_)?(trino|presto)-main-(\d[\w.-]*)\.jar")


class AmbiguousEngineError(EbbtideError):
    """More than one installation or process matches the options."""


@dataclass(frozen=True)
class Installation:
    install_dir: Path
    engine: str
    """A key of ENGINES; `presto` is PrestoDB."""
    version: str
    """The vendor's version string: `434`, `0.284` or `426-amzn-0`."""
    distribution: str
    config_path: Path
    """The location of config.properties in this layout. The file may not exist yet."""

    @property
    def lib_dir(self) -> Path:
        return self.install_dir / "lib"


def parse_version_number(version: str) -> int:
    """Return the number that orders the versions of one engine: 426 for `426-amzn-0`, and 284 for `0.284.1`."""
    match = re.match(r"0\.(\d{1,3})(?!\d)|(\d{3,4})(?!\d)", version)
    if match is None:
        raise EbbtideError(f"{version!r} is not an engine version. Write it as in '434' or '0.284'.")
    # YAML reads an unquoted 0.280 as 0.28.
    return int((match[1] or match[2]).ljust(3, "0"))


def find_installation(
    install_dir: str | Path | None = None,
    config_path: str | Path | None = None,
    engine: str | None = None,
    root: Path = Path("/"),
) -> Installation | None:
    """Return the engine in `install_dir`, else the one that reads `config_path`, else the one in a default location."""
    if install_dir:
        installation = _inspect_install_directory(Path(os.path.expanduser(install_dir)), root)
        if installation is None:
            raise EbbtideError(
                f"{install_dir} has no lib/trino-main-*.jar or lib/presto-main-*.jar that this user can access. "
                "Set install_dir to the parent of the engine's lib and plugin directories."
            )
        return installation
    for directory in _list_candidate_directories(config_path) if config_path else ():
        if installation := _inspect_install_directory(directory, root):
            return installation
    for patterns in _INSTALL_DIRECTORY_PATTERNS:
        directories = {
            directory.resolve(): directory for pattern in patterns for directory in sorted(root.glob(pattern))
        }
        inspected = (_inspect_install_directory(directory, root) for directory in directories.values())
        candidates = [
            installation for installation in inspected if installation and engine in (None, installation.engine)
        ]
        if candidates:
            return _select_installation(candidates, config_path)
    return None


def _list_candidate_directories(config_path: str | Path) -> Iterator[Path]:
    """Yield the parent of the file's directory, then the install directory of each process configured from it."""
    yield Path(os.path.abspath(config_path)).parent.parent
    directory = os.path.dirname(os.path.realpath(config_path))
    yield Path(directory).parent
    for process in list_engine_processes():
        if process.install_dir and os.path.dirname(os.path.realpath(process.config_path)) == directory:
            yield Path(process.install_dir)


def _select_installation(candidates: list[Installation], config_path: str | Path | None) -> Installation:
    config_owners = [
        installation
        for installation in candidates
        if config_path and installation.config_path.resolve() == Path(config_path).resolve()
    ]
    selected, *others = config_owners or candidates
    if others:
        directories = " and ".join(str(installation.install_dir) for installation in (selected, *others))
        raise AmbiguousEngineError(f"Multiple engines are installed: {directories}. Set install_dir to select one.")
    return selected


def _inspect_install_directory(install_dir: Path, root: Path) -> Installation | None:
    try:
        jar_names = sorted(os.listdir(install_dir / "lib"))
    except OSError:
        return None
    match = next(filter(None, map(_MAIN_JAR.fullmatch, jar_names)), None)
    if match is None:
        return None
    family, version = match.groups()
    engine = "prestosql" if family == "presto" and not version.startswith("0.") else family
    return Installation(
        install_dir, engine, version, _detect_distribution(version, root), _find_config_path(install_dir, family, root)
    )


def _detect_distribution(version: str, root: Path) -> str:
    if "amzn" in version:
        return "emr"
    return "dataproc" if (root / "etc/google-dataproc").is_dir() else "stock"


def _find_config_path(install_dir: Path, family: str, root: Path) -> Path:
    bundled_path = install_dir / "etc/config.properties"
    system_paths = [root / "etc" / family / "conf/config.properties", root / "etc" / family / "config.properties"]
    is_packaged = install_dir == root / "usr/lib" / family
    candidates = [*system_paths, bundled_path] if is_packaged else [bundled_path, *system_paths]
    return next((path for path in candidates if os.path.exists(path)), bundled_path)
