"""Byte-exact edits of emrfs-site.xml."""

import pytest

import ebbtide
from ansible_collections.ebbtide.trino.plugins.module_utils._common.files import FileError
from ansible_collections.ebbtide.trino.plugins.module_utils._config.emrfs.xml_reader import MalformedXmlError

XINCLUDE_NAMESPACE = 'xmlns:xi="http://www.w3.org/2001/XInclude"'
VENDOR_XML = """<?xml version="1.0"?>
<?xml-stylesheet type="text/xsl" href="configuration.xsl"?>
<!-- café -->
<configuration>
\t<property>
\t\t<name>fs.s3.maxRetries</name>
\t\t<value>15</value>
\t\t<description>Retries</description>
\t</property>

\t<property><name>fs.s3.consistent</name><value>false</value></property>
\t<property>
\t\t<name>fs.s3.maxConnections</name>
\t\t<value>50<!-- was 10 --></value>
\t\t<final>true</final>
\t</property>
</configuration>
<!-- end -->"""


@pytest.fixture
def site_path(tmp_path):
    return tmp_path / "emrfs-site.xml"


def build_configuration_xml(body):
    return f"<configuration {XINCLUDE_NAMESPACE}>{body}</configuration>"


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_edit_preserves_unrelated_bytes(site_path, newline, encoding):
    site_path.write_bytes(VENDOR_XML.replace("\n", newline).encode(encoding))
    changes = {"fs.s3.maxRetries": 20, "fs.s3.consistent": None, "fs.s3.maxConnections": 500, "fs.s3.buffer.dir": "/é"}
    ebbtide.edit_emrfs_site(site_path, changes)
    new_entry = "\t<property>\n\t\t<name>fs.s3.buffer.dir</name>\n\t\t<value>/é</value>\n\t</property>\n"
    expected = (
        VENDOR_XML.replace(">15<", ">20<")
        .replace(">50<", ">500<")
        .replace("\t<property><name>fs.s3.consistent</name><value>false</value></property>\n", "")
        .replace("</configuration>", new_entry + "</configuration>")
    )
    assert site_path.read_bytes() == expected.replace("\n", newline).encode(encoding)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("<property name='k' value = '1' />", "<property name='k' value = '&lt;&apos;&#10;' />"),
        ("<property name='k'/>", "<property name='k' value=\"&lt;&apos;&#10;\"/>"),
        ("<property><name>k</name><value/></property>", "<property><name>k</name><value>&lt;'&#10;</value></property>"),
        ("<property><name>k</name></property>", "<property><name>k</name><value>&lt;'&#10;</value></property>"),
    ],
)
def test_edit_preserves_entry_syntax(site_path, before, after):
    site_path.write_text(build_configuration_xml(before))
    ebbtide.edit_emrfs_site(site_path, {"k": "<'\n"})
    assert site_path.read_text() == build_configuration_xml(after)


@pytest.mark.parametrize(
    ("key", "file_value", "requested_value", "is_equivalent"),
    [
        ("fs.s3.maxRetries", " 0x10\n", 16, True),
        ("fs.s3.bucket.my.data.maxRetries", "016", 16, True),
        ("fs.s3.consistent", "FALSE", False, True),
        ("fs.s3.aimd.minRate", "0.50", 0.5, True),
        ("fs.s3.buffer.dir", " /tmp", "/tmp", False),
        ("other", "010", 10, False),
    ],
)
def test_equivalent_value_is_not_rewritten(site_path, key, file_value, requested_value, is_equivalent):
    site_path.write_text(build_configuration_xml(f"<property><name>{key}</name><value>{file_value}</value></property>"))
    assert ebbtide.edit_emrfs_site(site_path, {key: requested_value}).changed is not is_equivalent


def test_update_changes_effective_duplicate_and_removal_deletes_all(site_path):
    entries = "<property name='k' value='1'/><property name='k' value='{}' final='true'/><property name='k' value='3'/>"
    site_path.write_text(build_configuration_xml(entries.format(2)))
    report = ebbtide.edit_emrfs_site(site_path, {"k": 9})
    assert site_path.read_text() == build_configuration_xml(entries.format(9))
    assert sum("line 1" in problem.cause and "final" in problem.cause for problem in report.problems) == 2
    ebbtide.edit_emrfs_site(site_path, {"k": None})
    assert site_path.read_text() == build_configuration_xml("")


@pytest.mark.parametrize("value", ["2", None])
def test_change_blocked_by_included_file_is_error(site_path, value):
    site_path.with_name("base.xml").write_text(build_configuration_xml("<property name='k' value='1' final='true'/>"))
    site_path.write_text(build_configuration_xml("<xi:include href='base.xml'/>"))
    assert not ebbtide.edit_emrfs_site(site_path, {"k": "1"}).changed
    with pytest.raises(ebbtide.InvalidSettings, match=r"line 1 of .*base\.xml") as raised:
        ebbtide.edit_emrfs_site(site_path, {"k": value})
    (error,) = (problem for problem in raised.value.problems if problem.is_error)
    assert (error.key, "final" in error.cause) == ("k", value is not None)


def test_include_by_url_is_not_fetched(site_path):
    site_path.write_text(build_configuration_xml("<xi:include href='http://127.0.0.1:9/site.xml'/>"))
    (problem,) = ebbtide.check_file(site_path).problems
    assert (problem.severity, problem.key) == ("warning", "xi:include")


ENTITY_EXPANSION_DECLARATIONS = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(9))


@pytest.mark.parametrize(
    ("text", "expected_pattern"),
    [
        (
            f'<!DOCTYPE c [<!ENTITY e0 "x">{ENTITY_EXPANSION_DECLARATIONS}]><configuration>&e9;</configuration>',
            "DOCTYPE",
        ),
        ('<!DOCTYPE c [<!ENTITY e SYSTEM "other.txt">]><configuration>&e;</configuration>', "DOCTYPE"),
        ('<!DOCTYPE c SYSTEM "other.dtd"><configuration/>', "DOCTYPE"),
        ("<configuration>\n<property></configuration>", "mismatched tag: line 2"),
        ("\n<?xml version='1.0'?><configuration/>", "not at start"),
        ("<project/>", "<project>.*<configuration>"),
        ("fs.s3.maxRetries=5", "line 1, column 16"),
        (build_configuration_xml("<a>" * 200 + "</a>" * 200), "100 levels"),
        (build_configuration_xml(" " * 8 * 2**20), "8 MB"),
        (build_configuration_xml("<xi:include href='emrfs-site.xml'/>"), "50 files"),
        (build_configuration_xml("<xi:include href='absent.xml'/>"), "absent.xml"),
        (build_configuration_xml("<property><name>k</name><value>a<b/></value></property>"), "<b>.*<value>"),
        ("<?xml version='1.0' encoding='rot13'?><configuration/>", "rot13"),
    ],
    ids=lambda text: text[:30],
)
def test_malformed_file_is_rejected_and_unchanged(site_path, text, expected_pattern):
    site_path.write_text(text)
    with pytest.raises((MalformedXmlError, FileError), match=expected_pattern):
        ebbtide.edit_emrfs_site(site_path, {"fs.s3.maxRetries": 5})
    assert site_path.read_text() == text


@pytest.mark.parametrize(
    ("body", "expected_tag"),
    [
        ("<Property><name>k</name><value>1</value></Property>", "<Property>"),
        ("<property><Name>k</Name><value>1</value></property>", "<Name>"),
        ("<name>k</name><value>1</value>", "<name>"),
        ("<propety name='k' value='1'/>", "<propety>"),
    ],
)
def test_element_ignored_by_hadoop_is_warning(site_path, body, expected_tag):
    site_path.write_text(build_configuration_xml(body))
    problem = ebbtide.check_file(site_path).problems[0]
    assert (problem.severity, problem.key) == ("warning", f"{expected_tag} on line 1")


def test_missing_file_is_created_only_when_a_value_is_set(site_path):
    assert not ebbtide.edit_emrfs_site(site_path, {"fs.s3.maxRetries": None}).changed
    assert not site_path.exists()
    ebbtide.edit_emrfs_site(site_path, {"fs.s3.maxRetries": 5})
    assert ebbtide.from_emrfs_site(site_path.read_bytes()) == {"fs.s3.maxRetries": "5"}


def test_secrets_are_masked_in_diff_and_report(site_path):
    site_path.write_text(
        build_configuration_xml(
            "<property><name>fs.s3.awsSecretAccessKey</name><value>${mine}</value></property>"
            "<property name='mine' value='hunter1'/>"
            "<property><value><![CDATA[hunter2]]></value><name>fs.s3.consistent.metadata.secretKey</name></property>"
            "<!-- <property><name>fs.s3n.awsSecretAccessKey</name><value>hunter3</value></property> -->"
            "<property name='url' value='https://me:hunter4@example.com'/>"
            "<property><Name>fs.s3n.awsSecretAccessKey</Name><value>hunter5</value></property>"
            "<Property><name>fs.s3n.awsSecretAccessKey</name><value>hunter6</value></Property>"
            "<property><name>fs.s3n.awsSecretAccessKey</name><Value>hunter7</Value></property>"
        )
    )
    report = ebbtide.edit_emrfs_site(
        site_path, {"fs.s3.consistent.metadata.secretKey": "hunter8", "mine": "hunter9"}, diff=True
    )
    assert report.diff.count("******** (changed)") == 2
    assert "hunter" not in repr(report)
    typo_report = ebbtide.validate_emrfs_site(
        {"fs.s3.awsSecretAccessKye": "hunter", "fs.s3n.awsSecretAccesKy": "hunter\0"}
    )
    assert not typo_report.ok
    assert "hunter" not in repr(typo_report)
    site_path.write_text(build_configuration_xml("<property name='fs.s3.awsSecretAccessKye' value='hunter'/>"))
    assert "value='********'" in ebbtide.edit_emrfs_site(site_path, {"fs.s3.awsSecretAccessKye": None}, diff=True).diff
