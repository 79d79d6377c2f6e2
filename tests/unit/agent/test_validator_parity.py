"""The validator on nodes and jsonschema on the controller accept, reject and report the same settings."""

import random
from collections import Counter

import pytest

from ansible_collections.ebbtide.trino.plugins.module_utils._common.schema import (
    InvalidSettingsError,
    coerce_value,
    load_schema,
    validate_settings,
)
from ansible_collections.ebbtide.trino.plugins.module_utils._common.schema_validation import find_violations
from ansible_collections.ebbtide.trino.plugins.plugin_utils._schemas import (
    find_violations_with_jsonschema,
    validate_against_schema,
)

CASE_COUNT = 500
URL = "http://127.0.0.1:9"
POOL, POLICY = {"provider": "emr", "cluster": "j-1"}, {"max_workers": 3}
VALID_SETTINGS = {
    "watch-notices": {"platform": "none", "worker_url": URL},
    "quick-terminate": {"coordinator_url": URL, "internal_tls": {"certificate": "a.pem"}, "witnesses": {"ec2": {}}},
    "autoscale": {"coordinator_url": URL, "pool": POOL, "policy": POLICY},
    "pool": POOL,
    "scaling-policy": POLICY | {"schedules": [{"start": "8:00", "end": "17:00"}]},
    "connection": {},
}
VALUES = [
    *(None, True, False, 0, 1, 1.0, -1, 0.5, 59, 480, 10**400, float("nan"), float("inf"), [], {}, [1], {1: 2}),
    *("", "x", "on", " No", "1", "2.0", "nan", "1e999", "10m", "1ms", "2 h", "-5s", "5 minutes", "08:00", "25:00"),
    *("j-ABC", URL, f"{URL}\n", "https://user:secret@host"),
]
VALIDATORS = [find_violations, find_violations_with_jsonschema]


def mutate_value(rng, schema, value):
    """Return `value` with one random change, often at a limit of `schema` or to one of its choices."""
    if "properties" in schema and rng.random() < 0.95:
        mapping = dict(value) if isinstance(value, dict) else {}
        key = rng.choice([*schema["properties"], *mapping, "unknown"])
        return mapping | {key: mutate_value(rng, schema["properties"].get(key, {}), mapping.get(key))}
    if "items" in schema and rng.random() < 0.9:
        item = mutate_value(rng, schema["items"], value[0] if isinstance(value, list) and value else None)
        return [item] * rng.choice([0, 1, 1, 1, 2, schema["maxItems"] + 1])
    candidates = [*schema.get("enum", ()), *([schema["default"]] if "default" in schema else ())]
    for offset in (-1, 0, 1):
        candidates += [schema[key] + offset for key in ("minimum", "maximum", "exclusiveMinimum") if key in schema]
        candidates += ["a" * (schema[key] + offset) for key in ("minLength", "maxLength") if key in schema]
    return rng.choice(candidates if candidates and rng.random() < 0.6 else VALUES)


def run_validation(schema, settings, validator):
    """Return the validated settings, or the error message."""
    try:
        return validate_settings(schema, settings, validator)
    except InvalidSettingsError as error:
        return str(error)


@pytest.mark.parametrize("name", VALID_SETTINGS)
@pytest.mark.slow
def test_validators_agree_on_random_settings(name):
    rng, schema, outcome_counts = random.Random(name), load_schema(name), Counter()
    for _ in range(CASE_COUNT):
        settings = VALID_SETTINGS[name]
        for _ in range(rng.randint(1, 3)):
            settings = mutate_value(rng, schema, settings)
        if not isinstance(settings, dict):
            continue
        actual, expected = (run_validation(schema, settings, validator) for validator in VALIDATORS)
        assert actual == expected, settings
        # Here jsonschema resolves each `$ref` itself, which checks `load_schema` too.
        is_valid = not validate_against_schema(name, coerce_value(schema, settings))
        assert isinstance(actual, dict) == is_valid, settings
        outcome_counts[is_valid] += 1
    assert min(outcome_counts[True], outcome_counts[False]) >= CASE_COUNT // 20


@pytest.mark.parametrize("validator", VALIDATORS)
@pytest.mark.parametrize(
    ("name", "key", "valid_value", "expected_seconds", "invalid_value"),
    [
        ("autoscale", "interval", "1m", 60, "10m"),
        ("autoscale", "interval", "1", 1, "999ms"),
        ("autoscale", "join_timeout", 60, 60, "59s"),
        ("scaling-policy", "boot_time", "1h", 3600, 3601),
        ("scaling-policy", "boot_time", "1s", 1, 0),
        ("quick-terminate", "give_up_after", "3s", 3, "2.9s"),
        ("watch-notices", "poll_interval", "50ms", 0.05, "49ms"),
        ("watch-notices", "drain_lead", 0, 0, "inf"),
    ],
)
def test_duration_limits_come_from_the_schema(validator, name, key, valid_value, expected_seconds, invalid_value):
    schema, settings = load_schema(name), VALID_SETTINGS[name]
    assert validate_settings(schema, settings | {key: valid_value}, validator)[key] == expected_seconds
    with pytest.raises(InvalidSettingsError, match=key):
        validate_settings(schema, settings | {key: invalid_value}, validator)
