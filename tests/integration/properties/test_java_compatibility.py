"""Compare parsing and editing with `java.util.Properties`, on the JDK that runs Trino."""

import base64
import subprocess
from pathlib import Path

import pytest
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st

from ansible_collections.ebbtide.trino.plugins.module_utils._common.properties_file import (
    MalformedPropertiesError,
    PropertiesDocument,
)
from ansible_collections.ebbtide.trino.plugins.module_utils._config.trino.properties_planner import plan_properties_edit
from ansible_collections.ebbtide.trino.plugins.plugin_utils._requests.properties_compiler import compile_request
from tests.lab.engines import TRINO

FRAGMENTS = [
    *"abc =:#!\t\f\\\\\n\n\r\xe9\xa0\x85",
    "\r\n",
    "\\\n",
    "\\\r\n",
    "\\u0061",
    "\\u",
    "\\t",
    "a=1\n",
    "b : 2\r\n",
]
FILE_STRATEGY = st.lists(st.sampled_from(FRAGMENTS), max_size=30).map(lambda pieces: "".join(pieces).encode("latin-1"))
TEXT_STRATEGY = st.text(st.sampled_from("ab =:#!\\\n\r\t\fu$<é€😀\0") | st.characters(codec="utf-8"), max_size=8)
CHANGES_STRATEGY = st.dictionaries(
    st.sampled_from("abc") | TEXT_STRATEGY.filter(bool), st.none() | TEXT_STRATEGY, max_size=4
)


@pytest.fixture(scope="module")
def load_with_java():
    command = [TRINO.java, "-XX:TieredStopAtLevel=1", Path(__file__).with_name("ReadProperties.java")]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

        def load_properties(content):
            print(base64.b64encode(content).decode(), file=process.stdin, flush=True)
            response = process.stdout.readline()
            assert response, "Java has exited"
            if response == "malformed\n":
                return None
            return drop_empty_key(
                dict([bytes.fromhex(part).decode("utf-16-be") for part in pair.split("=")] for pair in response.split())
            )

        yield load_properties


def drop_empty_key(values):
    """Whether a lone backslash at the end of a file creates an empty key differs between Java versions."""
    return {key: value for key, value in values.items() if key}


@settings(max_examples=600)
@given(FILE_STRATEGY)
def test_parser_agrees_with_java(load_with_java, content):
    try:
        parsed = drop_empty_key(PropertiesDocument(content).values)
    except MalformedPropertiesError:
        parsed = None

    assert parsed == load_with_java(content)


@settings(max_examples=600)
@given(FILE_STRATEGY, CHANGES_STRATEGY)
@example(b"a=1\\", {"b": "2"})
@example(b"x=0\na=1\\\r", {"b": "2"})
@example(b"a=1\\\n", {"a": None, "b": "2"})
@example(b"a\n", {"a": "=x"})
def test_java_reads_requested_changes_and_other_keys_unchanged(load_with_java, content, changes):
    before = load_with_java(content)
    assume(before is not None)

    edited = plan_properties_edit(content, None, compile_request({"properties": changes})).content

    assert load_with_java(edited) == {key: value for key, value in (before | changes).items() if value is not None}
    assert plan_properties_edit(edited, None, compile_request({"properties": changes})).content == edited
