import pytest

from ansible_collections.ebbtide.trino.plugins.module_utils._common import properties_file, secrets
from tests.unit.config.trino.helpers import get_severity_by_key, plan_edit


def test_byte_order_mark_is_skipped_by_parser_but_fails_validation():
    assert properties_file.parse_properties("\ufeffa=1".encode()) == {"a": "1"}
    assert plan_edit("\ufeffcoordinator=true").errors[0].key == "line 1"


def test_duplicate_keys_warn_only_if_values_differ():
    assert get_severity_by_key(plan_edit("a=1\na=2\nb=1\nb=1\n")) == {"a": "warning"}


@pytest.mark.parametrize(
    ("key", "old", "new", "is_changed"),
    [
        ("shutdown.grace-period", "10m", "600s", False),
        ("shutdown.grace-period", "10m", "601s", True),
        ("failure-detector.threshold", "0.10", 0.1, False),
        ("failure-detector.enabled", "TRUE", True, False),
        ("retry-policy", "query", "QUERY", False),
        ("query.max-memory", "1GB", "1024MB", False),
        ("some.name", "01", "1", True),
        ("some.password", "60s", "1m", True),
    ],
)
def test_equivalent_value_is_not_rewritten(key, old, new, is_changed):
    assert bool(plan_edit(f"{key}={old}\n", properties={key: new}).facts["changed_keys"]) == is_changed


@pytest.mark.parametrize(("engine", "after"), [("trino", b"coordinator=true \n"), ("presto", b"coordinator=true\n")])
def test_trailing_whitespace_is_significant_only_for_presto(engine, after):
    assert plan_edit("coordinator=true \n", engine=engine, properties={"coordinator": True}).content == after


def test_yaml_values_are_formatted_or_rejected():
    edit = plan_edit(properties={"a": ["PASSWORD", "JWT"], "b": False, "query": {"max-memory": "1GB"}})

    assert edit.content == b"a=PASSWORD,JWT\nb=false\n"
    assert get_severity_by_key(edit) == {"query": "error"}


@pytest.mark.parametrize(
    "line",
    [
        "http-server.https.keystore.key=hunter2",
        "connection-password : hun\\\n  hunter2",
        "s3.aws-secret-key hunter2",
        "connection-url=jdbc:mysql://db/x?user=me&password=hunter2",
        "discovery.uri=http://me:hunter2@host",
        "# internal-communication.shared-secret = hunter2",
        "#connection-url=jdbc:mysql://db/x?password=hunter2",
        "connection-url=jdbc:oracle:thin:scott/hunter2@db:1521/x",
        "exchange.base-directories=s3://AKIA:ab/hunter2@bucket",
        "exchange.azure.connection-string=AccountName=a;AccountKey=hunter2;",
        "url=https://a.example/b?sv=1&sig=hunter2",
        'sasl.jaas.config=Login required username="me" password="my hunter2";',
        'credentials.inline={"private_key": "hunter2"}',
        "http-event-listener.connect-http-headers=Accept:*/*,Authorization:Bearer hunter2",
        "internal-communication.shared-secret=abc\ndef\nhunter2==",
        "internal-communication.shared-secrethunter2",
        "ldap.bind-password\u00a0hunter2",
    ],
)
def test_diff_masks_secrets(line):
    edit = plan_edit(line + "\n", properties={"other": "1"})

    assert "hunter2" not in edit.before + edit.after + str(edit.problems) + str(edit.facts)
    assert secrets.MASK in edit.before


def test_diff_shows_references_and_paths_of_secrets():
    text = "ldap.bind-password=${ENV:LDAP}\nfile.password-file=/etc/passwords\n"
    text += "a.password-file=\nb=hdfs://name:8020/user/me@REALM\nc=abfs://box@account.example/x\n"

    assert plan_edit(text, properties={"other": "1"}).before == text
