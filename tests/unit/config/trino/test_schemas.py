"""The schemas agree with the real jars, with the rules compiled from them, and with the documentation."""

import re
from pathlib import Path

import pytest
import yaml

from ansible_collections.ebbtide.trino.plugins.module_utils._common.problems import find_closest_match
from ansible_collections.ebbtide.trino.plugins.module_utils._common.secrets import is_secret
from ansible_collections.ebbtide.trino.plugins.module_utils._config.declaration import Dialect, PropertyDeclaration
from ansible_collections.ebbtide.trino.plugins.module_utils._config.jars.property_catalog import PropertyCatalog
from ansible_collections.ebbtide.trino.plugins.module_utils._config.trino.value_validation import parse_value
from ansible_collections.ebbtide.trino.plugins.module_utils._host.installation import ENGINES as ENGINE_NAMES
from ansible_collections.ebbtide.trino.plugins.module_utils._host.installation import parse_version_number
from ansible_collections.ebbtide.trino.plugins.modules import trino_properties
from ansible_collections.ebbtide.trino.plugins.plugin_utils._requests.properties_compiler import compile_rules
from ansible_collections.ebbtide.trino.plugins.plugin_utils._schemas import load_schema, validate_against_schema
from tests.lab.engines import ENGINES

RULES = compile_rules()
DOCS_PATH = Path(__file__).parents[4] / "docs/properties.md"


@pytest.fixture(scope="module", params=ENGINES, ids=str)
def engine_and_catalog(request):
    return request.param, PropertyCatalog(request.param.install_dir / "lib")


def test_schema_matches_declarations_in_jars(engine_and_catalog):
    engine, catalog = engine_and_catalog
    for key, entry in RULES["properties"].items():
        versions, bindings = entry["engines"].get(engine.name), catalog.get_bindings(key)
        assert bool(bindings) == (versions is not None and not entry["distribution"]), key
        if not bindings:
            continue
        from_schema, from_jars = PropertyDeclaration(**entry["declaration"]), bindings[0].declaration
        assert from_jars.defunct == (parse_version_number(engine.version) >= versions.get("defunct_since", 10**9)), key
        if not from_jars.defunct:
            assert (from_schema.type, from_schema.minimum, from_schema.maximum) == (
                from_jars.type,
                from_jars.minimum,
                from_jars.maximum,
            ), key
            assert set(from_schema.choices) == set(from_jars.choices), key
            assert all(binding.role for binding in bindings) == (entry["nodes"] == "coordinator only"), key


def test_every_conditional_key_has_a_rule(engine_and_catalog):
    _, catalog = engine_and_catalog
    conditional = [
        key for key, bindings in catalog.bindings_by_key.items() if all(binding.conditional for binding in bindings)
    ]

    assert conditional
    assert [key for key in conditional if not any(re.fullmatch(rule["keys"], key) for rule in RULES["features"])] == []


def test_no_valid_key_is_reported_as_typo_without_jars(engine_and_catalog):
    others = engine_and_catalog[1].bindings_by_key.keys() - RULES["properties"].keys()

    assert [key for key in others if find_closest_match(key, RULES["properties"], cutoff=0.94)] == []


def test_every_sensitive_key_is_masked_without_jars(engine_and_catalog):
    sensitive = [
        key for key, bindings in engine_and_catalog[1].bindings_by_key.items() if bindings[0].declaration.secret
    ]

    assert sensitive
    assert [key for key in sensitive if not is_secret(key)] == []


@pytest.mark.parametrize(
    "text", ["true", "FALSE", "yes", "7", "-7", "0.5", "1e3", "5m", "1.5 s", "5M", "2GB", "2G", ""]
)
def test_jsonschema_and_compiled_rules_accept_same_values(text):
    for value_type in load_schema("trino-properties")["$defs"].keys() - {"enum"}:
        is_rejected = bool(validate_against_schema(f"trino-properties#/$defs/{value_type}", text))
        assert is_rejected == (parse_value(PropertyDeclaration(value_type), text, Dialect()) is None), value_type


def format_reference_row(key, entry):
    def format_versions(engine, span):
        since = f" from {'0.' * (engine == 'presto')}{span['since']}" if "since" in span else ""
        return ENGINE_NAMES[engine] + since + (f" before {span['defunct_since']}" if "defunct_since" in span else "")

    engines = [format_versions(*pair) for pair in entry["x-engines"].items() if pair[1].get("defunct_since") != 0]
    availability = (
        "EMR" if "x-distribution" in entry else "all" if engines == list(ENGINE_NAMES.values()) else ", ".join(engines)
    )
    limits = [f"{word} {entry[name]}" for word, name in (("from", "x-minimum"), ("to", "x-maximum")) if name in entry]
    value_type = ", ".join(entry.get("x-choices", ())) or " ".join([entry["$ref"].rpartition("/")[2], *limits])
    cells = [
        f"`{key}`",
        value_type,
        entry.get("default", ""),
        availability or "none",
        entry["x-nodes"],
        entry["description"],
    ]
    return f"| {' | '.join(cells)} |"


def test_reference_table_matches_schema():
    rows = [format_reference_row(*pair) for pair in load_schema("trino-properties")["properties"].items()]

    assert "\n".join(rows) in DOCS_PATH.read_text()


def test_module_and_docs_describe_every_option():
    documented = yaml.safe_load(trino_properties.DOCUMENTATION)["options"]
    node_failure_options = load_schema("node-failure")["properties"]

    assert {name: {**option, "description": ""} for name, option in documented.items()} == {
        name: {**option, "description": ""} for name, option in trino_properties.OPTIONS.items()
    }
    assert documented["node_failure"]["description"][1:] == [
        f"C({name}) - {option['description']}" for name, option in node_failure_options.items()
    ]
    assert [name for name in [*documented, *node_failure_options] if f"`{name}`" not in DOCS_PATH.read_text()] == []
