import pytest

from ansible_collections.ebbtide.trino.plugins.module_utils._common import properties_file
from ansible_collections.ebbtide.trino.plugins.module_utils._common.properties_file import (
    MalformedPropertiesError,
    PropertiesDocument,
)


@pytest.mark.parametrize(
    ("before", "changes", "after"),
    [
        (b"# caf\xe9\n  a : 1\n\n! end", {"a": "2"}, b"# caf\xe9\n  a : 2\n\n! end"),
        (b"a=1\r\n", {"b": "2"}, b"a=1\r\nb=2\r\n"),
        (b"a=1\r", {"b": "2"}, b"a=1\rb=2\r"),
        (b"a=1", {"b": "2"}, b"a=1\nb=2\n"),
        (b"a=1\nb=2\na=3\n", {"a": "4"}, b"a=1\nb=2\na=4\n"),
        (b"a=1\n# keep\na=x\\\n  y\nb=2\n", {"a": None}, b"# keep\nb=2\n"),
        (b"", {"a": "x\nb=2 <é>"}, b"a=x\\nb=2 <\\u00E9>\n"),
        (b"", {"uri": "http://host:8080/#a=b"}, b"uri=http://host:8080/#a=b\n"),
    ],
)
def test_edit_preserves_all_other_bytes(before, changes, after):
    assert PropertiesDocument(before).apply_changes(changes) == after


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("a=1\n".encode("utf-16"), "UTF-16"),
        (b"a=1\npath=C:\\users\n", "Line 2"),
        (b"\n" * (properties_file.MAX_LINE_COUNT + 1), "250,000"),
    ],
    ids=["utf-16", "escape", "lines"],
)
def test_content_that_java_cannot_load_is_rejected(content, cause):
    with pytest.raises(MalformedPropertiesError, match=cause):
        PropertiesDocument(content)
