"""Corrupt jars give a result or `UnreadableJarError`. pytest's timeout detects a parser that does not terminate."""

import random
import tracemalloc
import zipfile

import pytest

from ansible_collections.ebbtide.trino.plugins.module_utils._config.jars.class_path import UnreadableJarError
from ansible_collections.ebbtide.trino.plugins.module_utils._config.jars.property_catalog import PropertyCatalog
from tests.lab.engines import TRINO

SERVER_CLASS_ENTRY = "io/trino/server/Server.class"
CLASS_ENTRIES = [
    SERVER_CLASS_ENTRY,
    *(f"io/trino/server/{name}.class" for name in ("ServerMainModule", "ServerConfig")),
    "io/trino/FeaturesConfig.class",
]


@pytest.fixture(scope="module")
def classes():
    with zipfile.ZipFile(TRINO.install_dir / "lib/trino-main-434.jar") as jar:
        return {name: jar.read(name) for name in CLASS_ENTRIES}


def write_jar(directory, entries, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(directory / "main.jar", "w", compression) as jar:
        for name, data in entries.items():
            jar.writestr(name, data)
    return directory / "main.jar"


def corrupt_bytes(data, generator):
    data = bytearray(data[: generator.randrange(len(data))] if generator.random() < 0.1 else data)
    for _ in range(generator.choice([1, 5, 40]) if data else 0):
        data[generator.randrange(len(data))] = generator.choice([0, 1, 0x7F, 0xFF, generator.randrange(256)])
    return bytes(data)


def classify_load_result(directory):
    try:
        return "read" if "coordinator" in PropertyCatalog(directory).bindings_by_key else "partly read"
    except UnreadableJarError:
        return "rejected"


def test_corrupt_class_file_is_read_or_rejected(tmp_path, classes):
    generator, results = random.Random(1), set()
    for name in CLASS_ENTRIES * 60:
        write_jar(tmp_path, classes | {name: corrupt_bytes(classes[name], generator)})
        results.add(classify_load_result(tmp_path))

    assert results >= {"read", "rejected"}


def test_corrupt_jar_is_read_or_rejected(tmp_path, classes):
    generator, results = random.Random(2), set()
    jar = write_jar(tmp_path, classes, zipfile.ZIP_DEFLATED)
    original = jar.read_bytes()
    for _ in range(150):
        jar.write_bytes(original[:-400] + corrupt_bytes(original[-400:], generator))
        results.add(classify_load_result(tmp_path))

    assert results >= {"read", "rejected"}


def test_oversized_class_is_rejected_with_bounded_memory(tmp_path):
    write_jar(tmp_path, {SERVER_CLASS_ENTRY: bytes(64 * 2**20)}, zipfile.ZIP_DEFLATED)
    tracemalloc.start()
    try:
        assert classify_load_result(tmp_path) == "rejected"
        assert tracemalloc.get_traced_memory()[1] < 32 * 2**20
    finally:
        tracemalloc.stop()
