"""Parses a configuration file with the semantics of Hadoop's `Configuration`, and records each entry's byte offsets."""

from __future__ import annotations

import codecs
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple
from urllib.parse import unquote
from xml.parsers import expat

from ..._common.errors import EbbtideError
from ..._common.files import MAX_FILE_BYTES, read_file
from ..._common.problems import Problem
from ..._common.properties_file import trim_whitespace

MAX_DEPTH = 100
MAX_INCLUDES = 50

_MAX_QUOTED_LENGTH = 200
_PROPERTY_FIELD_TAGS = frozenset({"name", "value", "final", "source", "tag"})
_KNOWN_TAGS = _PROPERTY_FIELD_TAGS | {"configuration", "property", "description", "include", "fallback"}
_BYTE_ORDER_MARKS = {codecs.BOM_UTF8: "utf-8", codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}
_DECLARED_ENCODING = re.compile(r"""<\?xml\s[^>]*?encoding\s*=\s*["']([^"']*)""")
_ASCII_COMPATIBLE_ENCODING = re.compile(
    r"utf-?8|(us-)?ascii|iso-8859-([1-9]|13|15)|latin1|(windows-|cp)125[0-8]", re.IGNORECASE
)
_URL = re.compile(r"[a-zA-Z][\w+.-]*:")


class MalformedXmlError(EbbtideError):
    """The file is one that Hadoop would reject, or that cannot be edited safely."""


class ElementSpan(NamedTuple):
    """Offsets in `HadoopXmlDocument.source` of an element's start tag, and of its end tag if it has one."""

    start: int
    end_tag_start: int


@dataclass
class XmlProperty:
    """One `<property>` entry. An entry without a value sets nothing, but can still make its key final."""

    name: str
    value: str | None
    final: bool
    line_number: int
    element: ElementSpan
    name_element: ElementSpan | None = None
    value_elements: list[ElementSpan] = field(default_factory=list)
    """The effective `<value>` element is last."""
    included_from: str | None = None

    @property
    def location(self) -> str:
        return f"line {self.line_number}" + (f" of {self.included_from}" if self.included_from else "")


class HadoopXmlDocument:
    """A parsed configuration file. XInclude is followed only if `path` is given."""

    def __init__(self, content: bytes | str, path: str | None = None) -> None:
        label = path or "The input"
        self.byte_order_mark, self.encoding, self.source = _transcode_to_utf8(content, label)
        reader = _XmlReader(self.source, label, _IncludeResolver(path), is_included=False)
        self.root = reader.root
        self.entries = reader.entries
        """The entries that Hadoop loads from this file and its includes, in order."""
        self.local_entries = reader.local_entries
        """Every entry in this file, including those that Hadoop does not load."""
        self.warnings = reader.includes.warnings
        self.settings: dict[str, str] = {}
        self.effective_entries: dict[str, XmlProperty] = {}
        """For each key, the entry to edit: the first final entry, or else the last entry that has a value."""
        for entry in self.entries:
            self._load_entry(entry)

    def _load_entry(self, entry: XmlProperty) -> None:
        previous_entry = self.effective_entries.get(entry.name)
        if previous_entry and previous_entry.final:
            return
        if entry.value is not None:
            self.settings[entry.name] = entry.value
        if entry.value is not None or entry.final or not previous_entry:
            self.effective_entries[entry.name] = entry


def _transcode_to_utf8(content: bytes | str, label: str) -> tuple[bytes, str, bytes]:
    """Return the byte-order mark, the encoding according to XML's rules, and the remaining content as UTF-8."""
    if len(content) > MAX_FILE_BYTES:
        raise MalformedXmlError(f"{label} is larger than the limit of {MAX_FILE_BYTES // 2**20} MB.")
    if isinstance(content, str):
        return b"", "utf-8", content.removeprefix("\ufeff").encode(errors="surrogatepass")
    byte_order_mark = next(
        (byte_order_mark for byte_order_mark in _BYTE_ORDER_MARKS if content.startswith(byte_order_mark)), b""
    )
    body, encoding = content[len(byte_order_mark) :], _BYTE_ORDER_MARKS.get(byte_order_mark, "utf-8")
    if declaration := _DECLARED_ENCODING.match(body[:400].decode(encoding, "replace")):
        declared_encoding = declaration[1]
        if encoding == "utf-8" and _ASCII_COMPATIBLE_ENCODING.fullmatch(declared_encoding):
            encoding = declared_encoding
        elif encoding == "utf-8" or not declared_encoding.lower().startswith("utf-16"):
            raise MalformedXmlError(
                f"{label} declares the encoding {declared_encoding!r}, which is unsupported or incorrect. "
                'Save it as UTF-8, with encoding="UTF-8".'
            )
    try:
        source = body.decode(encoding).encode()
    except UnicodeDecodeError as error:
        line_number = body.count(b"\n", 0, error.start) + 1
        raise MalformedXmlError(
            f"{label} is not valid {encoding} on line {line_number}. Save it in that encoding."
        ) from None
    if b"\0" in source:
        raise MalformedXmlError(f"{label} contains NUL bytes: it is binary, or UTF-16 without a BOM. Save it as UTF-8.")
    return byte_order_mark, encoding, source


class _IncludeResolver:
    """Reads included local files. `MAX_INCLUDES` and `MAX_FILE_BYTES` limit their total."""

    def __init__(self, path: str | None) -> None:
        self.path = path
        self.warnings: list[Problem] = []
        self.file_count = 0
        self.byte_count = 0

    def read_entries(self, href: str) -> list[XmlProperty] | None:
        """Return the entries of the file `href`, or None if it does not exist."""
        if href.startswith("file:"):
            href = unquote(re.sub(r"^file:(//(localhost)?(?=/))?", "", href))
        if self.path is None or _URL.match(href):
            cause = "the included file was not read, and it may set or override any key"
            self.warnings.append(Problem("xi:include", href, cause, "Check that file separately.", "warning"))
            return []
        # Hadoop resolves every include against the outermost file, however deeply it is nested.
        path = os.path.join(os.path.dirname(self.path), href)
        content = read_file(path)
        if content is None:
            return None
        self.file_count += 1
        self.byte_count += len(content)
        if self.file_count > MAX_INCLUDES or self.byte_count > MAX_FILE_BYTES:
            raise MalformedXmlError(
                f"{self.path} includes more than {MAX_INCLUDES} files or {MAX_FILE_BYTES // 2**20} MB. "
                f"Check whether {path} includes itself."
            )
        return _XmlReader(_transcode_to_utf8(content, path)[2], path, self, is_included=True).entries


class _XmlReader:
    """Collects the entries of one file. Like Hadoop, it matches elements by local name, at any depth."""

    def __init__(self, source: bytes, label: str, includes: _IncludeResolver, *, is_included: bool) -> None:
        self.label, self.includes, self.is_included = label, includes, is_included
        self.entries: list[XmlProperty] = []
        self.local_entries: list[XmlProperty] = []
        self.root = ElementSpan(0, 0)
        self._start_offsets: list[int] = []
        self._text: list[str] = []
        self._entry: XmlProperty | None = None
        self._field: str | None = None
        self._missing_include: str | None = None
        self._in_fallback = False
        self._parser = parser = expat.ParserCreate("utf-8", namespace_separator=" ")
        parser.buffer_text = True
        parser.StartElementHandler = self._handle_start_tag
        parser.EndElementHandler = self._handle_end_tag
        parser.CharacterDataHandler = self._text.append
        parser.XmlDeclHandler = self._handle_xml_declaration
        parser.StartDoctypeDeclHandler = self._handle_doctype
        try:
            parser.Parse(source, True)
        except expat.ExpatError as error:
            fix = "Fix the syntax at that position. In a value, write & as &amp; and < as &lt;."
            raise MalformedXmlError(f"{label} is not well-formed XML ({error}). {fix}") from None

    def _create_error(self, description: str, fix: str) -> MalformedXmlError:
        return MalformedXmlError(f"{self.label} has {description} on line {self._parser.CurrentLineNumber}. {fix}")

    def _warn_ignored_element(self, element: str, cause: str, fix: str) -> None:
        location = f"line {self._parser.CurrentLineNumber}" + (f" of {self.label}" if self.is_included else "")
        self.includes.warnings.append(Problem(f"<{element}> on {location}", None, cause, fix, "warning"))

    def _handle_xml_declaration(self, version: str, encoding: str | None, standalone: int) -> None:
        if version not in ("1.0", "1.1"):
            raise self._create_error("an XML version that Hadoop does not support", 'Write version="1.0".')

    def _handle_doctype(self, name: str, system_id: str | None, public_id: str | None, has_declarations: bool) -> None:
        if system_id or has_declarations:
            raise self._create_error(
                "a DOCTYPE that can define entities",
                "Entities are not supported, because they can exhaust memory or read other files. "
                "Remove the DOCTYPE, and use ${...} or XInclude instead.",
            )

    def _handle_start_tag(self, tag: str, attributes: Mapping[str, str]) -> None:
        tag = tag.rpartition(" ")[2][:_MAX_QUOTED_LENGTH]
        self._start_offsets.append(self._parser.CurrentByteIndex)
        if self._field:
            raise self._create_error(f"<{tag}> inside <{self._field}>", "For a literal <, write &lt;.")
        if len(self._start_offsets) == 1 and tag != "configuration" and not self.is_included:
            raise self._create_error(f"<{tag}> as its root element instead of <configuration>", "Check the path.")
        if len(self._start_offsets) > MAX_DEPTH:
            raise self._create_error(f"elements nested more than {MAX_DEPTH} levels deep", "Check the path.")
        if tag in _PROPERTY_FIELD_TAGS:
            self._field = tag
            self._text.clear()
        elif tag == "property":
            self._start_property(_strip_namespaces(attributes))
        elif tag == "include":
            self._process_include(_strip_namespaces(attributes).get("href"))
        elif tag == "fallback":
            self._in_fallback = True
        elif tag not in _KNOWN_TAGS and (tag.lower() in _KNOWN_TAGS or len(self._start_offsets) == 2):
            self._warn_ignored_element(
                tag, "Hadoop ignores this element", "Use <property>, <name> and <value>, in lower case."
            )

    def _start_property(self, attributes: Mapping[str, str]) -> None:
        if self._entry:
            raise self._create_error("a nested <property>", "Close the outer <property> first.")
        name, value, final = attributes.get("name", ""), attributes.get("value"), attributes.get("final") == "true"
        self._entry = XmlProperty(name, value, final, self._parser.CurrentLineNumber, self.root)
        if self.is_included:
            self._entry.included_from = self.label

    def _process_include(self, href: str | None) -> None:
        if self._entry:
            raise self._create_error("an include inside a <property>", "Move it out of the property.")
        if href is not None:
            entries = self.includes.read_entries(href)
            if entries is None:
                self._missing_include = href
            self.entries += entries or ()

    def _handle_end_tag(self, tag: str) -> None:
        tag = tag.rpartition(" ")[2]
        element = self.root = ElementSpan(self._start_offsets.pop(), self._parser.CurrentByteIndex)
        if self._field:
            self._field = None
            if self._entry:
                _read_field(self._entry, tag, "".join(self._text), element)
            else:
                self._warn_ignored_element(tag, "Hadoop ignores it outside a <property>", "Move it into a <property>.")
        elif tag == "property" and self._entry:
            entry, self._entry = self._entry, None
            entry.element = element
            self.local_entries.append(entry)
            if not entry.name:
                self._warn_ignored_element(
                    tag, "Hadoop ignores an entry without a name", "Add a <name>, or remove the entry."
                )
            elif self._missing_include is not None or not self._in_fallback:
                self.entries.append(entry)
        elif tag == "include":
            if self._missing_include is not None and not self._in_fallback:
                fix = "Hadoop would fail to load it. Create the file, use its absolute path, or add <xi:fallback/>."
                raise self._create_error(
                    f"an include of {self._missing_include[:_MAX_QUOTED_LENGTH]}, which does not exist,", fix
                )
            self._missing_include, self._in_fallback = None, False


def _read_field(entry: XmlProperty, tag: str, text: str, element: ElementSpan) -> None:
    if tag == "name" and text:
        entry.name, entry.name_element = trim_whitespace(text), element
    elif tag == "value" and text:
        entry.value = text
        entry.value_elements.append(element)
    elif tag == "value" and not entry.value_elements:
        entry.value_elements.append(element)
    elif tag == "final":
        entry.final = text == "true"


def _strip_namespaces(attributes: Mapping[str, str]) -> Mapping[str, str]:
    return attributes and {name.rpartition(" ")[2]: value for name, value in attributes.items()}
