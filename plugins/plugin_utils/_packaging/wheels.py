"""Download, on the controller, the wheels that are compatible with a node's Python and CPU architecture."""

import email
import hashlib
import importlib.util
import shutil
import sys
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name, parse_wheel_filename

from ...module_utils._common.errors import EbbtideError
from ...module_utils._common.process import CommandError, run_command
from ...module_utils._common.secrets import mask_text
from ...module_utils._install.release import TargetPlatform
from .artifact import COLLECTION_ROOT

LOCK_FILE = COLLECTION_ROOT / "meta" / "agent-requirements.lock"
_MIN_GLIBC_MINOR_VERSION = 17
_PIP_TIMEOUT_SECONDS = 600
_MAX_RESOLUTION_ROUNDS = 12


class WheelDownloadError(EbbtideError):
    """A required wheel is unavailable for the node, or does not match the lock file."""


class LockedPackage(NamedTuple):
    version: str
    hashes: list[str]


def fetch_wheels(
    requirements: Sequence[str], target: TargetPlatform, output_directory: Path, wheelhouse: Path | None
) -> list[Path]:
    """Download the wheels of `requirements` and their dependencies into `output_directory`, and return their paths.

    With `wheelhouse`, use the newest compatible wheels in it. Otherwise use the versions and hashes in `LOCK_FILE`,
    from the index that the controller's pip is configured for.

    pip evaluates markers such as `python_version < "3.10"` for the controller's Python, whatever the target.
    So it only selects and downloads wheels, and their dependencies are resolved here, one level per round.
    """
    wheels: dict[str, Path] = {}
    for round_index in range(_MAX_RESOLUTION_ROUNDS):
        resolved = _resolve_requirements(requirements, wheels, target)
        missing_names = {_get_package_name(text) for text, wheel in resolved.items() if wheel is None}
        if not missing_names:
            return sorted({wheel for wheel in resolved.values() if wheel}, key=lambda wheel: wheel.name)
        pending = [text for text in resolved if _get_package_name(text) in missing_names]
        round_directory = output_directory / str(round_index)
        _download_wheels(pending, target, round_directory, wheelhouse)
        wheels.update({parse_wheel_filename(path.name)[0]: path for path in round_directory.glob("*.whl")})
    raise WheelDownloadError(
        f"Cannot resolve compatible versions of {', '.join(sorted(missing_names))} in {wheelhouse or LOCK_FILE}."
    )


def list_wheel_identifiers(requirements: Sequence[str], wheelhouse: Path | None) -> list[str]:
    """Return strings for `compute_revision` that change when `fetch_wheels` could select other wheels."""
    if not requirements:
        return []
    if wheelhouse:
        return [wheel.name for wheel in wheelhouse.glob("*.whl")]
    return [hashlib.sha256(LOCK_FILE.read_bytes()).hexdigest()]


def read_locked_packages(target: TargetPlatform) -> dict[str, LockedPackage]:
    """Return the entries of `LOCK_FILE` whose markers match `target`, by canonical name."""
    packages = {}
    for line in LOCK_FILE.read_text().replace("\\\n", "").splitlines():
        text, *hashes = map(str.strip, line.partition("#")[0].split("--hash="))
        if not text:
            continue
        requirement = Requirement(text)
        if requirement.marker is None or requirement.marker.evaluate(_build_marker_environment(target)):
            [specifier] = requirement.specifier
            packages[_get_package_name(text)] = LockedPackage(specifier.version, hashes)
    return packages


def _get_package_name(requirement: str) -> str:
    return canonicalize_name(Requirement(requirement).name)


def _resolve_requirements(
    requirements: Sequence[str], wheels: dict[str, Path], target: TargetPlatform
) -> dict[str, Path | None]:
    """Map each direct or transitive requirement to the wheel in `wheels` that satisfies it, or to None."""
    resolved: dict[str, Path | None] = {}
    queue = list(map(Requirement, requirements))
    while queue:
        requirement = queue.pop()
        if str(requirement) in resolved:
            continue
        wheel = wheels.get(canonicalize_name(requirement.name))
        if wheel and not requirement.specifier.contains(parse_wheel_filename(wheel.name)[1], prereleases=True):
            wheel = None
        resolved[str(requirement)] = wheel
        queue += _read_dependencies(wheel, requirement.extras, target) if wheel else ()
    return resolved


def _read_dependencies(wheel: Path, extras: set[str], target: TargetPlatform) -> Iterator[Requirement]:
    environment = _build_marker_environment(target)
    with zipfile.ZipFile(wheel) as archive:
        name = min((name for name in archive.namelist() if name.endswith(".dist-info/METADATA")), key=len)
        metadata = email.message_from_bytes(archive.read(name))
    for requirement in map(Requirement, metadata.get_all("Requires-Dist", [])):
        marker, requirement.marker = requirement.marker, None
        if marker is None or any(marker.evaluate({**environment, "extra": extra}) for extra in ("", *extras)):
            yield requirement


def _build_marker_environment(target: TargetPlatform) -> dict[str, str]:
    return {
        "python_version": _get_python_minor_version(target),
        "python_full_version": _get_python_full_version(target),
        "platform_machine": target.architecture,
        "sys_platform": "linux",
        "platform_system": "Linux",
    }


def _get_python_minor_version(target: TargetPlatform) -> str:
    return ".".join(target.python_version.split(".")[:2])


def _get_python_full_version(target: TargetPlatform) -> str:
    """Treat a version without a patch number as its latest patch release. pip would assume patch 0."""
    return f"{target.python_version}.99" if target.python_version.count(".") == 1 else target.python_version


def _list_platform_tags(target: TargetPlatform) -> list[str]:
    if not target.glibc_version:
        return [f"musllinux_1_{minor}_{target.architecture}" for minor in (2, 1)]
    minors = range(int(target.glibc_version.split(".")[1]), _MIN_GLIBC_MINOR_VERSION - 1, -1)
    return [*(f"manylinux_2_{minor}_{target.architecture}" for minor in minors), f"manylinux2014_{target.architecture}"]


def _find_pip_command() -> list[str]:
    """Return the command of any Python's pip, because uv installs Ansible without one."""
    if importlib.util.find_spec("pip"):
        return [sys.executable, "-m", "pip"]
    if program := shutil.which("pip3") or shutil.which("pip"):
        return [program]
    raise EbbtideError("The controller needs pip to download this agent's wheels. Install it, for any Python.")


def _format_locked_requirements(requirements: Iterable[str], target: TargetPlatform) -> str:
    """Return a requirements file that pins each of `requirements` to its locked version and hashes."""
    packages, lines = read_locked_packages(target), {}
    for text in requirements:
        name = _get_package_name(text)
        package = packages.get(name)
        if package is None or not Requirement(text).specifier.contains(package.version, prereleases=True):
            raise WheelDownloadError(
                f"{LOCK_FILE} has no version that satisfies {text} on Python {target.python_version}. "
                "Regenerate it, or set ebbtide_wheelhouse."
            )
        lines[name] = " --hash=".join([f"{name}=={package.version}", *package.hashes])
    return "\n".join(lines.values())


def _download_wheels(
    requirements: Sequence[str], target: TargetPlatform, output_directory: Path, wheelhouse: Path | None
) -> None:
    if wheelhouse:
        source_arguments = ["--no-index", f"--find-links={wheelhouse}", *requirements]
    else:
        output_directory.mkdir(parents=True, exist_ok=True)
        requirements_file = output_directory / "requirements.txt"
        requirements_file.write_text(_format_locked_requirements(requirements, target))
        source_arguments = ["--retries=2", "--require-hashes", f"--requirement={requirements_file}"]
    command = [
        *(*_find_pip_command(), "download", "--no-deps", "--quiet", "--disable-pip-version-check", "--no-input"),
        *("--only-binary=:all:", "--implementation=cp", f"--python-version={_get_python_full_version(target)}"),
        *(f"--platform={platform}" for platform in _list_platform_tags(target)),
        f"--dest={output_directory}",
        *source_arguments,
    ]
    try:
        result = run_command(command, _PIP_TIMEOUT_SECONDS, check=False)
    except CommandError as error:
        cause = str(error)
    else:
        if not result.returncode:
            return
        cause = _summarize_pip_error(result.stderr)
    hint = f"Add them to {wheelhouse}." if wheelhouse else "If the index cannot serve them, set ebbtide_wheelhouse."
    node = f"Python {_get_python_minor_version(target)} on {target.architecture}"
    raise WheelDownloadError(f"Cannot download wheels of {', '.join(requirements)} for {node}. {hint} {cause}")


def _summarize_pip_error(stderr: str) -> str:
    """Return pip's last two ERROR lines, or else its last two lines. A hash mismatch ends in a list of digests."""
    lines = stderr.strip().splitlines()
    return mask_text(" ".join(([line for line in lines if line.startswith("ERROR:")] or lines)[-2:]))
