import hashlib
import os
import zipfile

import pytest
from packaging.requirements import Requirement

from ansible_collections.ebbtide.trino.plugins.module_utils._install.deployment import ALL_REQUIREMENTS
from ansible_collections.ebbtide.trino.plugins.module_utils._install.release import TargetPlatform
from ansible_collections.ebbtide.trino.plugins.plugin_utils._packaging import wheels

EMR_ON_ARM = TargetPlatform("3.9.20", "aarch64", "2.34")


def add_wheel(directory, name, version, tag="py3-none-any", dependencies=(), requires_python=">=3"):
    """Write a wheel with no code, and return its line for a lock file."""
    path = directory / f"{name}-{version}-{tag}.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}", f"Requires-Python: {requires_python}"]
        lines += [f"Requires-Dist: {dependency}" for dependency in dependencies]
        wheel.writestr(f"{name}-{version}.dist-info/METADATA", "\n".join(lines) + "\n")
        wheel.writestr(f"{name}-{version}.dist-info/WHEEL", f"Wheel-Version: 1.0\nTag: {tag}\n")
    return f"{name}=={version} \\\n    --hash=sha256:{hashlib.sha256(path.read_bytes()).hexdigest()}\n"


def fetch_wheel_names(requirement, output_directory, wheelhouse=None, target=EMR_ON_ARM):
    return [wheel.name for wheel in wheels.fetch_wheels([requirement], target, output_directory, wheelhouse)]


@pytest.fixture
def lock_file(tmp_path, monkeypatch):
    """An empty lock file. pip's only source is `tmp_path`."""
    environment = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(tmp_path), "PIP_CONFIG_FILE": os.devnull}
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(wheels, "LOCK_FILE", tmp_path / "test.lock")
    wheels.LOCK_FILE.touch()
    return wheels.LOCK_FILE


def test_wheels_are_selected_for_the_node_and_not_the_controller(tmp_path):
    dependencies = [
        'backport; python_version < "3.10"',
        'modern; python_version >= "3.10"',
        'shared<2; python_version < "3.10"',
        "shared",
        'native; extra == "fast"',
    ]
    add_wheel(tmp_path, "sdk", "1", dependencies=dependencies)
    add_wheel(tmp_path, "sdk", "2", requires_python=">=3.10")
    for name, version in (("backport", "1"), ("shared", "1"), ("shared", "2")):
        add_wheel(tmp_path, name, version)
    for version, platform in (("1", "2_28_aarch64"), ("2", "2_39_aarch64"), ("3", "2_28_x86_64")):
        add_wheel(tmp_path, "native", version, f"cp38-abi3-manylinux_{platform}")
    assert fetch_wheel_names("sdk[fast]", tmp_path / "out", wheelhouse=tmp_path) == [
        "backport-1-py3-none-any.whl",
        "native-1-cp38-abi3-manylinux_2_28_aarch64.whl",
        "sdk-1-py3-none-any.whl",
        "shared-1-py3-none-any.whl",
    ]


def test_missing_wheel_error_names_the_package_node_and_wheelhouse(tmp_path):
    with pytest.raises(wheels.WheelDownloadError, match=rf"sdk .*3\.9 .*aarch64.*{tmp_path}"):
        fetch_wheel_names("sdk", tmp_path / "out", wheelhouse=tmp_path)


@pytest.mark.parametrize(("python_version", "expected_version"), [("3.9.20", 1), ("3.12", 2)])
@pytest.mark.slow
def test_download_uses_the_version_locked_for_the_node(tmp_path, lock_file, python_version, expected_version):
    lock_file.write_text(
        "# A comment\n"
        + add_wheel(tmp_path, "sdk", "1", dependencies=["core"])
        + add_wheel(tmp_path, "core", "1").replace(" ", " ; python_full_version < '3.10' ", 1)
        + add_wheel(tmp_path, "core", "2").replace(" ", " ; python_full_version >= '3.10' ", 1)
        + add_wheel(tmp_path, "unrelated", "1")
    )
    add_wheel(tmp_path, "sdk", "2")
    add_wheel(tmp_path, "core", "3")
    names = fetch_wheel_names("sdk", tmp_path / "out", target=EMR_ON_ARM._replace(python_version=python_version))
    assert names == [f"core-{expected_version}-py3-none-any.whl", "sdk-1-py3-none-any.whl"]


def test_version_without_patch_number_means_a_late_patch_release(tmp_path, lock_file):
    lock_file.write_text(
        add_wheel(tmp_path, "sdk", "1").replace(" ", " ; python_full_version < '3.9.2' ", 1)
        + add_wheel(tmp_path, "sdk", "2", requires_python=">=3.9.2").replace(
            " ", " ; python_full_version >= '3.9.2' ", 1
        )
    )
    names = fetch_wheel_names("sdk", tmp_path / "out", target=EMR_ON_ARM._replace(python_version="3.9"))
    assert names == ["sdk-2-py3-none-any.whl"]


def test_download_rejects_a_wheel_with_another_hash(tmp_path, lock_file):
    lock_file.write_text(add_wheel(tmp_path, "sdk", "1"))
    add_wheel(tmp_path, "sdk", "1", requires_python=">=3.1")
    with pytest.raises(wheels.WheelDownloadError, match="HASHES"):
        fetch_wheel_names("sdk", tmp_path / "out")


@pytest.mark.parametrize("requirement", ["sdk>=2", "unlocked"])
def test_download_rejects_a_requirement_that_is_not_locked(tmp_path, lock_file, requirement):
    lock_file.write_text(add_wheel(tmp_path, "sdk", "1"))
    add_wheel(tmp_path, "sdk", "2")
    add_wheel(tmp_path, "unlocked", "1")
    with pytest.raises(wheels.WheelDownloadError, match=f"{lock_file}.*{requirement}"):
        fetch_wheel_names(requirement, tmp_path / "out")


def test_lock_change_affects_only_agents_that_use_the_lock(tmp_path, lock_file):
    cases = [(["sdk"], None), (["sdk"], tmp_path), ([], None)]
    before = [wheels.list_wheel_identifiers(*case) for case in cases]
    lock_file.write_text("sdk==2\n")
    after = [wheels.list_wheel_identifiers(*case) for case in cases]
    assert [old != new for old, new in zip(before, after, strict=True)] == [True, False, False]


@pytest.mark.parametrize("python_version", ["3.9", "3.9.0", "3.9.20", *(f"3.{minor}.1" for minor in range(10, 16))])
def test_committed_lock_satisfies_every_requirement_with_hashes_and_no_url(python_version):
    packages = wheels.read_locked_packages(EMR_ON_ARM._replace(python_version=python_version))
    for requirement in map(Requirement, ALL_REQUIREMENTS):
        assert packages[requirement.name].version in requirement.specifier
    assert all(package.hashes for package in packages.values())
    assert "://" not in wheels.LOCK_FILE.read_text()
