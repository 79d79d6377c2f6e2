"""Any input gives a result or `MalformedPropertiesError`. pytest's timeout detects a parser that is too slow."""

import contextlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ansible_collections.ebbtide.trino.plugins.module_utils._common.properties_file import MalformedPropertiesError
from ansible_collections.ebbtide.trino.plugins.module_utils._config.trino.properties_planner import plan_properties_edit
from ansible_collections.ebbtide.trino.plugins.plugin_utils._requests.properties_compiler import (
    compile_request,
    compile_rules,
)
from tests.unit.config.trino.helpers import plan_edit

TOKENS = [
    *compile_rules()["properties"],
    *"=:\\ #\n\r",
    "\\u",
    "\\uD83D",
    "${ENV:",
    "}",
    "9" * 30,
    "1e999",
    "s",
    "secret",
]
FRAGMENT_STRATEGY = st.sampled_from(TOKENS).map(str.encode) | st.binary(max_size=4)


@settings(max_examples=300)
@given(st.lists(FRAGMENT_STRATEGY, max_size=20).map(b"".join), st.sampled_from([None, "trino", "presto"]))
def test_any_bytes_are_edited_or_rejected_as_malformed(content, engine):
    request = compile_request({"engine": engine, "properties": {"added": "1"}}) | {"diff": True}
    with contextlib.suppress(MalformedPropertiesError):
        edit = plan_properties_edit(content, None, request)

        assert edit.content.startswith(content)
        assert edit.content.rstrip().endswith(b"added=1")
        assert all(str(problem).isprintable() for problem in edit.problems)


@pytest.mark.parametrize("unit", ["\\\\", "\\\n", "a.", " ", "#", "1", "://a:", "${a:", "secret", "# a ", "1 "])
@pytest.mark.parametrize("start", ["", "failure-detector.threshold=", "http-server.authentication.type="])
@pytest.mark.slow
def test_long_repetition_causes_no_regex_backtracking(start, unit):
    text = start + unit * (200_000 // len(unit)) + "x\n"

    assert plan_edit(text, properties={"added": "1"}).after.endswith("added=1\n")
