import string
from xml.sax.saxutils import escape

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ebbtide
from ansible_collections.ebbtide.trino.plugins.module_utils._common.problems import Problem
from ansible_collections.ebbtide.trino.plugins.module_utils._common.secrets import mask_text, mask_value
from ansible_collections.ebbtide.trino.plugins.module_utils._config.emrfs import emrfs_planner
from ansible_collections.ebbtide.trino.plugins.plugin_utils._requests.emrfs_compiler import compile_request
from tests.unit.config.trino.helpers import plan_edit

MARKER = "Zq7x"
URL_TEMPLATES = [
    "https://%s@host/path",
    "https://user:%s@host:8443/path?ssl=true",
    "https://%s:x-oauth-basic@host",
    "s3://AKIA:%s@bucket/exchange",
    "s3://first/a,s3://user:%s@second/b",
    "mongodb://user:%s@a:27017,b:27017/?replicaSet=main",
    "redis://:%s@cache",
    "jdbc:oracle:thin:scott/%s@db:1521/sales",
    "jdbc:mysql://db/sales?user=me&pass=%s&ssl=true",
    "jdbc:postgresql://db/sales?unheardOf=%s",
    "jdbc:sqlserver://db;user=me;password={%s};encrypt=true",
    "jdbc:db2://db:50000/sales:user=me;passwort=%s;",
    "jdbc:teradata://db/USER=me,LOGDATA=%s",
    "jdbc:mysql://(host=db,user=me,password1=%s)/sales",
    "jdbc:h2:mem:sales;CIPHER=%s",
    "https://host/path#%s",
    "https://host/path?code=%s",
    "https://hooks.example/services/9%s",
    "Server=db;Database=sales;Pwd=%s;Encrypt=true",
    "DefaultEndpointsProtocol=https;AccountName=a;Unknown=%s",
]
OTHER_TEMPLATES = [
    "host=db user=me password='%s' port=5432",
    "user:%s@db:5432/sales",
    'Login required username="me" password="%s";',
    '{"client_secret": "%s"}',
    "Bearer %s",
    "1GB # the old password is %s",
    "-----BEGIN PRIVATE KEY-----\n%s",
]
COMMENT_TEMPLATES = ["old password: %s", "%s", "was %s until May", "connection-password=%s", "db.login = %s", "me / %s"]
# Delimiters and parameter names between markers, so that any unmasked part of a secret is detected.
secret_values = st.lists(
    st.sampled_from([*string.punctuation, " ", "é", "&user=", ";ssl=", "://", "@host/", "&ssl=true&"]), max_size=4
).map(lambda separators: MARKER + "".join(separator + MARKER for separator in separators))


def render_properties_output(text, **properties):
    edit = plan_edit(text, properties={"other": "1", **properties})
    return edit.before + edit.after + str(edit.problems) + str(edit.facts)


def render_xml_diff(body):
    request = compile_request({"properties": {"fs.s3.maxRetries": 1}}) | {"diff": True}
    edit = emrfs_planner.plan_emrfs_edit(f"<configuration>{body}</configuration>".encode(), None, request)
    return edit.before + edit.after


@pytest.mark.parametrize("template", URL_TEMPLATES + OTHER_TEMPLATES)
@settings(max_examples=60)
@given(secret=secret_values)
@pytest.mark.slow
def test_secret_in_value_is_fully_masked(template, secret):
    value = template % secret
    assert MARKER not in mask_value("connection-url", value)
    assert MARKER not in str(Problem("connection-url", value, "invalid", "Change it."))
    assert MARKER not in render_properties_output("", **{"connection-url": value})
    assert MARKER not in render_xml_diff(f"<property><name>url</name><value>{escape(value)}</value></property>")


@given(template=st.sampled_from(COMMENT_TEMPLATES), secret=secret_values, prefix=st.sampled_from(["#", " ! ", "## "]))
def test_secret_in_comment_is_fully_masked(template, secret, prefix):
    comment = template % secret
    assert MARKER not in render_properties_output(f"a.b=1\n{prefix}{comment}\nc.d=2\n")
    assert MARKER not in render_xml_diff(
        f"<!-- {comment} --><?note {comment}?>{escape(comment)}"
        f"<property><name>a</name><value>1<!-- {comment} --></value>"
        f"<description>{escape(comment)}</description><source><![CDATA[{comment}]]></source></property>"
    )


@pytest.mark.parametrize(
    "text",
    [
        "// old password %s",
        "; old password %s",
        "old password: %s",
        "https://%s@host",
        "connection-url=jdbc:mysql://db/sales?user=me\n  &pass%s",
        "connection-url=jdbc:mysql://db/sales?password=a\n%s",
        "http-event-listener.connect-http-headers=Accept:*/*,X-Custom:%s",
        "kafka.basic.auth.user.info=me:%s",
    ],
)
def test_secret_on_malformed_line_is_masked(text):
    assert MARKER not in render_properties_output(text % MARKER + "\n")


@pytest.mark.parametrize(
    "template",
    [
        'Could not connect to the endpoint URL: "https://user:%s@host/"',
        "GET https://host/v1/info?pass=%s failed",
        "Invalid header value b'%s'",
        "The driver refused password=%s",
    ],
)
@given(secret=secret_values)
def test_secret_in_message_is_fully_masked(template, secret):
    assert MARKER not in mask_text(template % secret)


@pytest.mark.parametrize(
    "value",
    [
        "http://ip-10-0-0-1.ec2.internal:8889",
        "http://[fd00::1]:8080/",
        "http://${ENV:HOST}:${ENV:PORT}",
        "https://login.example/oauth2/v2.0/.well-known/openid-configuration",
        "s3://bucket-1/Exchange_2024,s3://bucket-2/x",
        "abfss://box@account.example/a,abfss://box@other.example/b",
        "thrift://a:9083,thrift://b:9083",
        "file:///mnt/exchange",
        "jdbc:postgresql://db:5432/sales?user=me&sslmode=require&tcpKeepAlive=true",
        "jdbc:mysql://db/sales?user=me&password=${ENV:PASSWORD}",
        "jdbc:sqlserver://db:1433;databaseName=sales;encrypt=false;",
        "jdbc:oracle:thin:@db:1521:sales",
        "jdbc:oracle:thin:@//db:1521/sales",
        "https://me:${ENV:PASSWORD}@host",
        "uid=${USER},ou=people,dc=example,dc=com",
        "(&(objectClass=person)(uid=${USER}))",
        "trino/_HOST@EXAMPLE.COM",
        "arn:aws:secretsmanager:us-east-1:123456789012:secret:name",
        "PASSWORD, JWT",
        "(.*)@example.com",
    ],
)
def test_value_without_secret_is_not_masked(value):
    assert mask_value("some.setting", value) == value


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("https://token@host:8443/path", "https://********@host:8443/path"),
        ("jdbc:mysql://db/sales?user=me&pass=a&b c", "jdbc:mysql://db/sales?user=me&pass=********"),
        ("jdbc:sqlserver://db;password={a;b};encrypt=true", "jdbc:sqlserver://db;password=********"),
    ],
)
def test_host_of_url_with_secret_is_not_masked(value, expected):
    assert mask_value("connection-url", value) == expected


def test_tenant_id_is_shown_only_in_identity_provider_url():
    url = "https://login.example/72f988bf-86f1-41af-91ab-2d7cd011db47/v2.0"
    assert mask_value("http-server.authentication.oauth2.issuer", url) == url
    assert mask_value("http-event-listener.connect-ingest-uri", url) == "https://login.example/********"


def test_message_without_credentials_is_unchanged():
    message = "GET http://10.0.0.1:8080/v1/task/2027_01_ab3de.0?state=RUNNING failed: target=3, active=2; ask me@host."
    assert mask_text(message) == message


def test_commented_out_setting_and_xml_markup_are_not_masked(tmp_path):
    text = "# -----\n#query.max-memory = 10GB\n"
    assert plan_edit(text, properties={"other": "1"}).before == text
    xml = (
        '<?xml version="1.0"?>\n<configuration xmlns:xi="http://www.w3.org/2001/XInclude">\n'
        "<property><name>a</name><value>http://h/?ssl=true&amp;user=me</value><final>true</final></property>\n"
        "<property name='b' value='2'/>\n</configuration>"
    )
    (path := tmp_path / "emrfs-site.xml").write_text(xml)
    assert "*" not in ebbtide.edit_emrfs_site(path, {"b": "3", "fs.s3.maxRetries": 1}, diff=True).diff
