"""The static copies of the cloud options equal their definitions in `_cloud/options.py`."""

import json

import pytest
import yaml
from jsonschema import Draft202012Validator

from ansible_collections.ebbtide.trino.plugins.doc_fragments.cloud import ModuleDocFragment
from ansible_collections.ebbtide.trino.plugins.inventory import cluster
from ansible_collections.ebbtide.trino.plugins.module_utils._cloud import options
from ansible_collections.ebbtide.trino.plugins.module_utils._common.schema import SCHEMA_DIRECTORY
from ansible_collections.ebbtide.trino.plugins.modules import trino_preflight, worker_pool

SCHEMA = json.loads((SCHEMA_DIRECTORY / "pool.json").read_bytes())
DEFINITIONS = {
    "provider": options.PROVIDER_DEFINITION,
    **options.POOL_DEFINITIONS,
    **options.AWS_DEFINITIONS,
    **options.GOOGLE_DEFINITIONS,
}


def build_schema_property(option):
    if option.choices:
        constraints = {"enum": list(option.choices)}
    elif option.pattern:
        constraints = {"type": "string", "pattern": option.pattern}
    else:
        constraints = {"$ref": "#/$defs/text"}
    return {"description": option.description, **({"writeOnly": True} if option.secret else {}), **constraints}


def test_schema_properties_equal_definitions():
    Draft202012Validator.check_schema(SCHEMA)
    assert SCHEMA["properties"] == {name: build_schema_property(option) for name, option in DEFINITIONS.items()}


def test_schema_and_argument_spec_mark_same_secrets():
    expected = {"secret_key", "session_token", "service_account_contents", "access_token"}
    assert {name for name, option in SCHEMA["properties"].items() if option.get("writeOnly")} == expected
    assert {name for name, option in options.POOL_OPTIONS.items() if option["no_log"]} == expected
    assert expected.isdisjoint(options.POOL_IDENTITY_OPTIONS)


def test_typed_dict_and_argument_spec_have_every_option():
    assert list(options.CloudOptions.__annotations__) == list(options.POOL_OPTIONS) == list(DEFINITIONS)


def test_fragments_document_every_option_except_provider():
    fragments = (ModuleDocFragment.DOCUMENTATION, ModuleDocFragment.AWS, ModuleDocFragment.GOOGLE)
    documented = {name: option for text in fragments for name, option in yaml.safe_load(text)["options"].items()}
    assert ["provider", *documented] == list(DEFINITIONS)
    assert documented["region"]["aliases"] == options.POOL_OPTIONS["region"]["aliases"] == ["aws_region"]


@pytest.mark.parametrize(
    ("plugin", "expected"),
    [
        (cluster, list(options.CLOUD_PROVIDERS)),
        (trino_preflight, options.POOL_OPTIONS["provider"]["choices"]),
        (worker_pool, options.POOL_OPTIONS["provider"]["choices"]),
    ],
)
def test_plugin_documents_supported_providers(plugin, expected):
    assert yaml.safe_load(plugin.DOCUMENTATION)["options"]["provider"]["choices"] == expected
