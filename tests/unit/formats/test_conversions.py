"""The `to_` and `from_` functions of the filters and the library."""

import json
import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

import ebbtide

pytestmark = pytest.mark.filterwarnings("ignore::ebbtide.SettingsWarning")

AWS_GUIDE_PROPERTIES = {
    "fs.s3.consistent": "true",
    "fs.s3.consistent.throwExceptionOnInconsistency": "false",
    "fs.s3.consistent.retryPolicyType": "fixed",
}
SHORTHAND = (
    "Consistent=true,Args=[fs.s3.consistent.throwExceptionOnInconsistency=false,fs.s3.consistent.retryPolicyType=fixed]"
)
FRAGMENTS = [*",=[]{}'\"\\ \n#^|;~@<>&", "é", "😀", "--x", "a:b=c", "1"]
VALUES = st.lists(st.sampled_from(FRAGMENTS), max_size=6).map(lambda fragments: "v" + "".join(fragments) + "v")
SETTINGS = st.dictionaries(st.sampled_from(["a", "b.c", "d-e"]), VALUES)


@given(SETTINGS)
def test_every_format_round_trips(settings):
    assert ebbtide.from_trino_properties(ebbtide.to_trino_properties(settings)) == settings
    assert ebbtide.from_emrfs_site(ebbtide.to_emrfs_site(settings)) == settings
    argument = ebbtide.to_emrfs_args(settings)
    assert ebbtide.from_emrfs_args(argument) == settings
    assert ebbtide.from_emrfs_args(f"aws emr create-cluster --emrfs {shlex.quote(argument)} --name x") == settings
    files = {"core": {"k": "v", **settings}}
    assert ebbtide.from_dataproc_properties(ebbtide.to_dataproc_properties(files)) == files
    nested = {"hadoop-env": {"export": settings, **settings}}
    assert ebbtide.from_emr_configurations(json.dumps(ebbtide.to_emr_configurations(nested))) == nested


@pytest.mark.parametrize(
    "text",
    [
        SHORTHAND,
        SHORTHAND.replace(",", ", "),
        SHORTHAND.replace(",", " ,\r\n  "),
        SHORTHAND.replace(",", ",\\\n").replace("]", "\\\n]"),
        SHORTHAND.replace("Consistent=true", "consistent = True"),
        f"\ufeff'{SHORTHAND}'\n",
        f"aws emr create-cluster \\\n  --emrfs {SHORTHAND.replace(',', ', ')} \\\n  --instance-count 1",
        json.dumps(
            {"Consistent": True, "Args": [f"{key}={value}" for key, value in list(AWS_GUIDE_PROPERTIES.items())[1:]]}
        ),
    ],
)
def test_shorthand_parser_accepts_formatting_variants(text):
    assert ebbtide.from_emrfs_args(text) == AWS_GUIDE_PROPERTIES


def test_shorthand_renders_like_aws_guide():
    assert ebbtide.to_emrfs_args(AWS_GUIDE_PROPERTIES) == SHORTHAND
    assert ebbtide.to_emrfs_args({}, consistent_view={"retry_count": 2}) == "Args=[fs.s3.consistent.retryCount=2]"


def test_shorthand_options_map_to_keys_and_args_take_precedence():
    assert ebbtide.from_emrfs_args(
        "Encryption=clientside,ProviderType=kms,KMSKeyId=k,Args=[fs.s3.cse.kms.keyId=j]"
    ) == {
        "fs.s3.cse.enabled": "true",
        "fs.s3.cse.encryptionMaterialsProvider": "com.amazon.ws.emr.hadoop.fs.cse.KMSEncryptionMaterialsProvider",
        "fs.s3.cse.kms.keyId": "j",
    }


@pytest.mark.parametrize(
    ("convert", "value", "expected_pattern"),
    [
        (ebbtide.from_emrfs_args, "RetryCount=3", "^RetryCount=3: .*Consistent"),
        (ebbtide.from_emrfs_args, "Consistant=true", "^Consistant: .*Consistent"),
        (ebbtide.from_emrfs_args, "Consistent=true,Consistent=false", "^Consistent: "),
        (ebbtide.from_emrfs_args, "SSE=true,Encryption=ServerSide", "^SSE=true: .*Encryption"),
        (ebbtide.from_emrfs_args, "Encryption=ClientSide", "ProviderType"),
        (ebbtide.from_emrfs_args, "Args=[a=1,hunter]", "item 2 of Args"),
        (ebbtide.from_emrfs_args, "Args=[a=hunter", "] at character 15"),
        (ebbtide.from_emrfs_args, "Args=[" + "a=b," * 40_000, "128 kB"),
        (ebbtide.from_emrfs_args, None, "string.*null"),
        (ebbtide.from_dataproc_properties, "trino:a=1,hunter", r"item 2 .*\^#\^"),
        (ebbtide.from_dataproc_properties, "a=1", "PREFIX:KEY=VALUE"),
        (ebbtide.from_emr_configurations, "[{", "JSON.*line 1 column"),
        (ebbtide.from_emr_configurations, "[" * 100_000, "nested"),
        (ebbtide.from_emr_configurations, [{"Properties": {}}], "^Item 1 .*Classification"),
        (ebbtide.from_emr_configurations, [{"Classification": "a", "Propertes": {}}], "^Item 1 .*Propertes"),
        (
            ebbtide.from_emr_configurations,
            [{"Classification": "a", "Properties": {"k": v}} for v in "12"],
            r"^a .*\bk\b",
        ),
        (ebbtide.from_emr_configurations, '[{"Classification": "a", "Properties": {"k": 1, "k": 2}}]', "'k'"),
        (
            ebbtide.to_emr_configurations,
            {"node_failure": {"retries": 1}},
            "^node_failure: .*emrfs-site or trino-config",
        ),
        (ebbtide.to_emr_configurations, {"trino": {"a": 1}}, "^trino: .*trino-config"),
        (ebbtide.to_emr_configurations, {"trino-log": {"io.trino": False}}, "^io.trino=false: "),
        (ebbtide.to_emr_configurations, {"core-site": {"a": [{"b": "hunter"}]}}, r"core-site.*\ba\b.*scalar"),
        (ebbtide.to_dataproc_properties, {"core": {"a": [{"b": "hunter"}]}}, "^core:a: "),
        (ebbtide.to_dataproc_properties, {"trino-config": {"a": 1}}, r"^trino-config: .* trino\?"),
        (ebbtide.to_trino_properties, {"properties": {"a": 1}, "a": 2}, "^a .*properties"),
        (ebbtide.to_emr_configurations, {"emrfs_site": {}}, "^emrfs_site: .*emrfs-site"),
        (ebbtide.to_emr_configurations, {"fs.s3.maxRetries": 5}, "^fs.s3.maxRetries: .*emrfs-site"),
        (
            ebbtide.to_emr_configurations,
            {"trino-config": {"failure-detector.threshold": 0.2}},
            "^failure-detector.threshold=0.2: .*coordinator",
        ),
        (ebbtide.to_dataproc_properties, {"trino": {"shutdown.grace-period": "5"}}, "shutdown.grace-period=5"),
        (ebbtide.to_dataproc_properties, {"core": {"a=b": "c"}}, "^core:a=b: "),
        (ebbtide.to_emrfs_args, {"fs.s3.consistent": "yes"}, "^fs.s3.consistent=yes: "),
        (ebbtide.to_emrfs_site, "text", "mapping.*string"),
    ],
    ids=lambda value: getattr(value, "__name__", str(value)[:30]),
)
def test_invalid_input_error_identifies_cause_without_secret(convert, value, expected_pattern):
    with pytest.raises(ebbtide.EbbtideError, match=expected_pattern) as raised:
        convert(value)
    assert "hunter" not in str(raised.value)


def test_emr_configurations_support_both_key_cases_and_nesting():
    settings = {"emrfs-site": {"region": {"retry_count": 3}}, "hadoop-env": {"export": {"A": True, "B": None}}}
    lower_case_list = ebbtide.to_emr_configurations(settings, key_case="lower")
    assert lower_case_list == [
        {"classification": "emrfs-site", "properties": {"fs.s3.region.retryCount": "3"}},
        {
            "classification": "hadoop-env",
            "properties": {},
            "configurations": [{"classification": "export", "properties": {"A": "true"}}],
        },
    ]
    expected = {"emrfs-site": {"fs.s3.region.retryCount": "3"}, "hadoop-env": {"export": {"A": "true"}}}
    assert ebbtide.from_emr_configurations(lower_case_list) == expected
    assert ebbtide.from_emr_configurations({"Cluster": {"Id": "j-1", "Configurations": lower_case_list}}) == expected
    assert (
        ebbtide.from_emr_configurations({"Configurations": ebbtide.to_emr_configurations(lower_case_list)}) == expected
    )


def test_emr_specific_keys_are_rendered_only_for_emr():
    settings = {"node_failure": {"quick_terminate": True}}
    (presto,) = ebbtide.to_emr_configurations({"presto-config": settings})
    assert presto["Properties"] == {"query.remote-task.quick-terminate-node-failure": "true"}
    with pytest.warns(ebbtide.SettingsWarning, match="quick_terminate"):
        assert ebbtide.to_dataproc_properties({"trino": settings}) == ""


def test_exchange_manager_classification_enables_retries():
    settings = {"trino-config": {"node_failure": {"retries": 2}}}
    with pytest.raises(ebbtide.InvalidSettings, match=r"exchange.manager"):
        ebbtide.to_emr_configurations(settings)
    exchange = {"trino-exchange-manager": {"exchange.base-directories": "s3://spool"}}
    assert ebbtide.to_emr_configurations(settings | exchange)[0]["Properties"]["query-retry-attempts"] == "2"


def test_dataproc_uses_custom_delimiter_only_for_commas():
    assert ebbtide.to_dataproc_properties({"core": {"a": 1, "b": False}}) == "core:a=1,core:b=false"
    assert ebbtide.to_dataproc_properties({"core": {"a": [1, 2], "b": "#"}}) == "^|^core:a=1,2|core:b=#"
    for argument in ("core:a=1, core:b=2,\n", "core:a=1\r\ncore:b=2", {"core:a": 1, "core:b": 2}):
        assert ebbtide.from_dataproc_properties(argument) == {"core": {"a": "1", "b": "2"}}


@pytest.mark.parametrize(
    "arguments",
    [
        "core:a='x y',core:b=\"2\" my-cluster --region r",
        "'core:a=x y,core:b=2' | tee log",
        "core:a=x\\ y, \\\r  core:b=2 \\\r  --region r",
    ],
)
def test_command_is_split_with_shell_rules(arguments):
    command = f"gcloud dataproc clusters create --properties {arguments}"
    assert ebbtide.from_dataproc_properties(command) == {"core": {"a": "x y", "b": "2"}}


def test_properties_string_preserves_non_latin_characters():
    assert ebbtide.from_trino_properties("\ufeffa=é日😀\\日\\\\日") == {"a": "é日😀日\\日"}


def test_unknown_option_is_rejected():
    with pytest.raises(ebbtide.InvalidSettings, match="node_failure") as raised:
        ebbtide.to_trino_properties({}, node_faliure={})
    assert [problem.key for problem in raised.value.problems] == ["node_faliure"]
