"""Edits a Hadoop configuration file by splicing byte ranges, and renders it with secrets masked for diffs."""

from __future__ import annotations

import html
import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from ..._common.secrets import MASK, is_secret, mask_value
from .values import find_references
from .xml_reader import ElementSpan, HadoopXmlDocument, XmlProperty

EMPTY_CONFIGURATION_XML = b'<?xml version="1.0" encoding="UTF-8"?>\n<configuration>\n</configuration>\n'
INVALID_XML_CHARACTER = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")

_START_TAG = re.compile(rb"""<([^\s/>]+)[^>"']*(?:(?:"[^"]*"|'[^']*')[^>"']*)*>""")
_ATTRIBUTE = re.compile(rb"""\s(?:[^\s=:]+:)?([^\s=:]+)\s*=\s*("[^"]*"|'[^']*')""")
_CDATA_OR_COMMENT = re.compile(rb"<!\[CDATA\[.*?]]>|(<!--.*?-->|<\?.*?\?>)", re.DOTALL)
_LINE_END = re.compile(rb"\r\n|\r|\n")
_REST_OF_LINE = re.compile(rb"[ \t]*(?:\r\n|\r|\n)")
_TOKEN = re.compile(
    rb"<!--(?P<comment>.*?)-->|<!\[CDATA\[(?P<cdata>.*?)]]>|<\?(?!xml\s)(?P<instruction>.*?)\?>"
    rb"|(?P<tag>" + _START_TAG.pattern + rb"|</[^>]*>)|(?P<text>[^<]+)",
    re.DOTALL,
)
_SAFE_ELEMENT = re.compile(rb"<(?:\w+:)?(?:name|final)[\s>]")
_SAFE_ATTRIBUTES = (b"name", b"final", b"href", b"parse", b"version", b"encoding", b"standalone")
_TEXT_OF_LINE = re.compile(r"\S(?:[^\r\n]*\S)?")
_NAMESPACE = re.compile(rb"\sxmlns\b")
# XML parsers normalize literal line endings and tabs, so they are written as character references.
_TEXT_ESCAPES = {ord(char): f"&#{ord(char)};" for char in "\t\n\r\x85\u2028"} | str.maketrans(
    {"&": "&amp;", "<": "&lt;", ">": "&gt;"}
)
_ATTRIBUTE_ESCAPES = _TEXT_ESCAPES | str.maketrans({'"': "&quot;", "'": "&apos;"})


class _Splice(NamedTuple):
    start: int
    end: int
    replacement: bytes


def apply_changes(document: HadoopXmlDocument, changes: Mapping[str, str | None]) -> bytes:
    """Return the file's bytes with `changes` applied.

    None removes every entry of a key. A value updates the key's effective entry, or is appended as a new entry.
    """
    source = document.source
    removed_keys = {name for name, value in changes.items() if value is None}
    splices = [_build_removal_splice(source, entry) for entry in document.local_entries if entry.name in removed_keys]
    new_properties = {}
    for name, value in changes.items():
        entry = document.effective_entries.get(name)
        if value is not None and entry and not entry.included_from:
            splices.append(_build_value_splice(source, entry, value))
        elif value is not None:
            new_properties[name] = value
    if new_properties:
        splices.append(_build_append_splice(document, new_properties))
    text = _apply_splices(source, splices).decode()
    return document.byte_order_mark + text.encode(document.encoding, "xmlcharrefreplace")


def find_secret_variables(document: HadoopXmlDocument, changes: Mapping[str, str | None]) -> set[str]:
    """Return the keys that secret values reference through `${...}`, transitively, whatever their names."""
    references_by_key: dict[str, set[str]] = {}
    pairs = [(entry.name, entry.value) for entry in (*document.entries, *document.local_entries)]
    for name, value in (*pairs, *changes.items()):
        if value and (names := find_references(value)):
            references_by_key.setdefault(name, set()).update(names)
    secret_variables: set[str] = set()
    pending_keys = [name for name in references_by_key if is_secret(name)]
    while pending_keys:
        new_variables = references_by_key.get(pending_keys.pop(), set()) - secret_variables
        secret_variables |= new_variables
        pending_keys += new_variables
    return secret_variables


def render_masked_xml(
    document: HadoopXmlDocument, masked_keys: set[str], previous_settings: Mapping[str, str] | None = None
) -> str:
    """Return the file's text for a diff. Everything except markup, names and non-secret values is masked.

    The values of `masked_keys` are always masked. A masked value that differs from `previous_settings` is marked
    as changed.
    """
    source = document.source
    splices, safe_spans = [], []
    for entry in document.local_entries:
        name, value = entry.name, entry.value or ""
        # The value of an entry without a name may be a secret.
        if name in masked_keys or not name or mask_value(name, value) != value:
            is_changed = (
                previous_settings is not None
                and previous_settings.get(name, value) != value
                and entry is document.effective_entries.get(name)
            )
            mask = f"{MASK} (changed)" if is_changed else MASK
            splices += [_Splice(*span, mask.encode()) for span in _find_value_spans(source, entry)]
        else:
            safe_spans += [(start, end, name) for start, end in _find_value_spans(source, entry)]
    splices += _mask_other_text(source, sorted([*safe_spans, *((start, end, "") for start, end, _ in splices)]))
    return _apply_splices(source, splices).decode()


def _mask_other_text(source: bytes, value_spans: list[tuple[int, int, str]]) -> Iterator[_Splice]:
    """Yield splices that mask all remaining text that may be secret.

    `value_spans` is sorted. Each span has its entry's name, or an empty name if the caller masks the whole span.
    """
    for start, end, kind in _find_text_spans(source):
        index = bisect_left(value_spans, (start + 1,)) - 1
        name = value_spans[index][2] if index >= 0 and end <= value_spans[index][1] else None
        text = source[start:end].decode()
        if name == "" or not text.strip():
            continue
        if kind == "safe" or (name and kind == "data"):
            value = html.unescape(text.strip())
            if mask_value(name or "", value) == value:
                continue
        # Line endings are preserved, so the diff has the file's line numbers.
        yield _Splice(start, end, _TEXT_OF_LINE.sub(MASK, text).encode())


def _find_text_spans(source: bytes) -> Iterator[tuple[int, int, str]]:
    """Yield each text and attribute value's span, with its kind: `safe` (such as a name), `data` or `comment`."""
    kind = "data"
    for token in _TOKEN.finditer(source):
        if token["tag"] is None:
            group = token.lastgroup or 0
            yield (*token.span(group), kind if group in ("text", "cdata") else "comment")
            continue
        kind = "safe" if _SAFE_ELEMENT.match(token[0]) and not token[0].endswith(b"/>") else "data"
        for attribute in _ATTRIBUTE.finditer(source, *token.span()):
            if not _NAMESPACE.match(attribute[0]):
                yield (
                    attribute.start(2) + 1,
                    attribute.end(2) - 1,
                    "safe" if attribute[1] in _SAFE_ATTRIBUTES else "data",
                )


def _apply_splices(source: bytes, splices: Iterable[_Splice]) -> bytes:
    chunks, position = [], 0
    for start, end, replacement in sorted(splices):
        chunks += [source[position:start], replacement]
        position = end
    return b"".join([*chunks, source[position:]])


def _match_start_tag(source: bytes, element: ElementSpan) -> re.Match[bytes]:
    return next(_START_TAG.finditer(source, element.start))


def _find_element_end(source: bytes, element: ElementSpan) -> int:
    tag = _match_start_tag(source, element)
    return tag.end() if tag[0].endswith(b"/>") else source.index(b">", element.end_tag_start) + 1


def _get_indent(source: bytes, position: int) -> bytes | None:
    """Return the whitespace before `position`, or None if other text precedes it on its line."""
    start = position
    while source[start - 1 : start] in (b" ", b"\t"):
        start -= 1
    return source[start:position] if source[start - 1 : start] in (b"\n", b"\r") else None


def _detect_newline(source: bytes) -> bytes:
    match = _LINE_END.search(source)
    return match[0] if match else b"\n"


def _find_value_attribute_spans(source: bytes, entry: XmlProperty) -> list[tuple[int, int]]:
    attributes = _ATTRIBUTE.finditer(source, *_match_start_tag(source, entry.element).span())
    return [(match.start(2) + 1, match.end(2) - 1) for match in attributes if match[1] == b"value"]


def _find_value_spans(source: bytes, entry: XmlProperty) -> Iterator[tuple[int, int]]:
    yield from _find_value_attribute_spans(source, entry)
    for element in entry.value_elements:
        if (start := _match_start_tag(source, element).end()) < element.end_tag_start:
            yield start, element.end_tag_start


def _build_removal_splice(source: bytes, entry: XmlProperty) -> _Splice:
    start, end = entry.element.start, _find_element_end(source, entry.element)
    indent, rest_of_line = _get_indent(source, start), _REST_OF_LINE.match(source, end)
    if indent is not None and rest_of_line:
        return _Splice(start - len(indent), rest_of_line.end(), b"")
    return _Splice(start, end, b"")


def _build_value_splice(source: bytes, entry: XmlProperty, value: str) -> _Splice:
    text, attribute_text = value.translate(_TEXT_ESCAPES).encode(), value.translate(_ATTRIBUTE_ESCAPES).encode()
    if entry.value_elements:
        element = entry.value_elements[-1]
        tag = _match_start_tag(source, element)
        if tag[0].endswith(b"/>"):
            return _expand_empty_tag(tag, text)
        comments = _CDATA_OR_COMMENT.findall(source, tag.end(), element.end_tag_start)
        return _Splice(tag.end(), element.end_tag_start, text + b"".join(comments))
    if attributes := _find_value_attribute_spans(source, entry):
        return _Splice(*attributes[-1], attribute_text)
    if entry.name_element:
        end, indent = _find_element_end(source, entry.name_element), _get_indent(source, entry.name_element.start)
        return _Splice(
            end, end, (b"" if indent is None else _detect_newline(source) + indent) + b"<value>%s</value>" % text
        )
    tag = _match_start_tag(source, entry.element)
    end = tag.start() + len(tag[0].rstrip(b"/> \t\r\n"))
    return _Splice(end, end, b' value="%s"' % attribute_text)


def _expand_empty_tag(empty_tag: re.Match[bytes], content: bytes) -> _Splice:
    return _Splice(empty_tag.end() - 2, empty_tag.end(), b">%s</%s>" % (content, empty_tag[1]))


def _build_append_splice(document: HadoopXmlDocument, new_properties: Mapping[str, str]) -> _Splice:
    """Append an entry for each of `new_properties`, indented like the file's last entry."""
    source, root = document.source, document.root
    newline = _detect_newline(source)
    last_entry = document.local_entries[-1] if document.local_entries else None
    outer_indent = _get_indent(source, last_entry.element.start) if last_entry else None
    inner_indent = (
        _get_indent(source, last_entry.name_element.start) if last_entry and last_entry.name_element else None
    )
    outer_indent = b"  " if outer_indent is None else outer_indent
    inner_indent = outer_indent + (outer_indent or b"  ") if inner_indent is None else inner_indent
    lines = []
    for name, value in new_properties.items():
        lines += [
            outer_indent + b"<property>",
            inner_indent + b"<name>%s</name>" % name.translate(_TEXT_ESCAPES).encode(),
            inner_indent + b"<value>%s</value>" % value.translate(_TEXT_ESCAPES).encode(),
            outer_indent + b"</property>",
        ]
    block = newline.join([*lines, b""])
    tag = _match_start_tag(source, root)
    if tag[0].endswith(b"/>"):
        return _expand_empty_tag(tag, newline + block)
    indent = _get_indent(source, root.end_tag_start)
    if indent is None:
        return _Splice(root.end_tag_start, root.end_tag_start, newline + block)
    return _Splice(root.end_tag_start - len(indent), root.end_tag_start - len(indent), block)
