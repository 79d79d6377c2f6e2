import pytest

from ansible_collections.ebbtide.trino.plugins.module_utils._common.errors import EbbtideError
from ansible_collections.ebbtide.trino.plugins.module_utils._host.installation import (
    AmbiguousEngineError,
    find_installation,
)


def create_files(root, *paths):
    for path in paths:
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).touch()


@pytest.mark.parametrize(
    ("jar", "config", "other_files", "expected"),
    [
        ("usr/lib/trino/lib/trino-main-426-amzn-0.jar", "etc/trino/conf", [], ("trino", "426-amzn-0", "emr")),
        ("usr/lib/presto/lib/presto-main-0.284-amzn-1.jar", "etc/presto/conf", [], ("presto", "0.284-amzn-1", "emr")),
        ("usr/lib/presto/lib/presto-main-343-amzn-0.jar", "etc/presto/conf", [], ("prestosql", "343-amzn-0", "emr")),
        (
            "usr/lib/trino/lib/trino-main-432.jar",
            "usr/lib/trino/etc",
            ["etc/google-dataproc/x"],
            ("trino", "432", "dataproc"),
        ),
        ("usr/lib/trino/lib/io.trino_trino-main-476.jar", "etc/trino", [], ("trino", "476", "stock")),
        (
            "opt/presto-server-0.292/lib/presto-main-0.292.jar",
            "opt/presto-server-0.292/etc",
            [],
            ("presto", "0.292", "stock"),
        ),
    ],
)
def test_installation_is_found_in_default_location(tmp_path, jar, config, other_files, expected):
    create_files(tmp_path, jar, f"{config}/config.properties", *other_files)

    installation = find_installation(root=tmp_path)

    assert (installation.engine, installation.version, installation.distribution) == expected
    assert installation.config_path == tmp_path / config / "config.properties"


def test_missing_installation_is_none_unless_install_dir_is_set(tmp_path):
    assert find_installation(root=tmp_path) is None
    with pytest.raises(EbbtideError, match="install_dir"):
        find_installation(tmp_path)


def test_config_path_or_engine_selects_one_of_two_installations(tmp_path):
    create_files(tmp_path, "usr/lib/trino/lib/trino-main-434.jar", "usr/lib/presto/lib/presto-main-0.284.jar")
    create_files(tmp_path, "etc/presto/conf/config.properties")

    assert (
        find_installation(config_path=tmp_path / "etc/presto/conf/config.properties", root=tmp_path).engine == "presto"
    )
    assert find_installation(engine="trino", root=tmp_path).engine == "trino"
    with pytest.raises(AmbiguousEngineError):
        find_installation(root=tmp_path)


def test_tarball_next_to_config_file_takes_precedence_over_package(tmp_path):
    create_files(tmp_path, "usr/lib/trino/lib/trino-main-434.jar", "srv/new/lib/trino-main-476.jar")

    assert find_installation(config_path=tmp_path / "srv/new/etc/config.properties", root=tmp_path).version == "476"
