"""Load classes from a directory of jars on demand, without a JVM."""

from __future__ import annotations

import contextlib
import os
import struct
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

from ..._common.errors import EbbtideError
from .class_file import CLASS_PARSE_ERRORS, ClassFile

THIRD_PARTY_PACKAGES = ("java/", "javax/", "jakarta/", "com/google/", "com/fasterxml/", "org/")

_MAX_CLASS_BYTES = 8 * 1024 * 1024
_MAX_ZIP_TRAILER_BYTES = 22 + 0xFFFF
_JAR_READ_ERRORS = (OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error, *CLASS_PARSE_ERRORS)


class UnreadableJarError(EbbtideError):
    """The jars are corrupt or unreadable, so settings cannot be validated against them."""


class ClassPath(contextlib.ExitStack):
    """Searches each jar's raw central directory first, because opening every jar with `zipfile` takes almost 1 s."""

    def __init__(self, lib_dir: Path, jar_pattern: str = "*.jar") -> None:
        super().__init__()
        self._lib_dir = lib_dir
        self._open_jars: dict[Path, zipfile.ZipFile] = {}
        self._classes: dict[str, ClassFile | None] = {}
        with self.translate_read_errors():
            self._central_directories = {jar: _read_central_directory(jar) for jar in sorted(lib_dir.glob(jar_pattern))}

    @contextlib.contextmanager
    def translate_read_errors(self) -> Iterator[None]:
        """Convert parse errors to `UnreadableJarError`. Parsing is lazy, so use classes only inside this block."""
        try:
            yield
        except _JAR_READ_ERRORS as error:
            raise UnreadableJarError(f"a jar in {self._lib_dir} is corrupt or unreadable ({error})") from error

    def load_class(self, name: str) -> ClassFile | None:
        if name not in self._classes:
            entry = f"{name}.class"
            encoded_entry = entry.encode()
            candidate_jars = (
                self._open_jar(jar)
                for jar, central_directory in self._central_directories.items()
                if encoded_entry in central_directory
            )
            jar = next(
                (
                    jar
                    for group in (self._open_jars.values(), candidate_jars)
                    for jar in group
                    if entry in jar.NameToInfo
                ),
                None,
            )
            self._classes[name] = ClassFile(_read_jar_entry(jar, entry)) if jar else None
        return self._classes[name]

    def get_class_hierarchy(self, name: str) -> list[ClassFile]:
        """Return the class and its superclasses, up to the first third-party class."""
        hierarchy: list[ClassFile] = []
        while name and not name.startswith(THIRD_PARTY_PACKAGES) and "airlift/configuration/" not in name:
            class_file = self.load_class(name)
            if class_file is None or class_file in hierarchy:
                break
            hierarchy.append(class_file)
            name = class_file.superclass_name
        return hierarchy

    def list_config_classes(self) -> Iterator[ClassFile]:
        """Yield every class with `Config` in its name and a `@Config` annotation, whether or not it is bound."""
        for jar in (
            self._open_jar(path)
            for path, central_directory in self._central_directories.items()
            if b"Config" in central_directory
        ):
            for entry in jar.namelist():
                if entry.endswith(".class") and "Config" in entry.rpartition("/")[2]:
                    data = _read_jar_entry(jar, entry)
                    if b"/configuration/Config;" in data:
                        yield ClassFile(data)

    def _open_jar(self, path: Path) -> zipfile.ZipFile:
        if path not in self._open_jars:
            self._open_jars[path] = self.enter_context(zipfile.ZipFile(path))
        return self._open_jars[path]


def _read_central_directory(jar: Path) -> bytes:
    """Return the zip's central directory, which contains each entry's name uncompressed."""
    with jar.open("rb") as file:
        size = file.seek(0, os.SEEK_END)
        file.seek(max(0, size - _MAX_ZIP_TRAILER_BYTES))
        trailer = file.read()
        end_record = trailer.rfind(b"PK\x05\x06")
        if end_record < 0:
            raise zipfile.BadZipFile(f"{jar.name} is not a zip file")
        (directory_size,) = struct.unpack_from("<I", trailer, end_record + 12)
        zip64_record_bytes = 76
        file.seek(max(0, size - len(trailer) + end_record - directory_size - zip64_record_bytes))
        return file.read()


def _read_jar_entry(jar: zipfile.ZipFile, entry: str) -> bytes:
    with jar.open(entry) as file:
        data = file.read(_MAX_CLASS_BYTES + 1)
    if len(data) > _MAX_CLASS_BYTES:
        raise ValueError(f"{entry} is larger than {_MAX_CLASS_BYTES} bytes")
    return data
