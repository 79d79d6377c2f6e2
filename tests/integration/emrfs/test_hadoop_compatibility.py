"""Compares the XML reader and editor with Hadoop's own parser."""

import random
from xml.sax.saxutils import escape, quoteattr

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ebbtide
from ansible_collections.ebbtide.trino.plugins.module_utils._config.emrfs.xml_reader import (
    HadoopXmlDocument,
    MalformedXmlError,
)
from tests.integration.emrfs.hadoop import HadoopConfigurationClient

XINCLUDE_NAMESPACE = 'xmlns:xi="http://www.w3.org/2001/XInclude"'
KEYS = st.sampled_from(["a", "b.c", "d é", "e&<>", "f'\"", "g😀"])
FRAGMENTS = [
    "<",
    ">",
    "&",
    "'",
    '"',
    "]]>",
    "<!--",
    "</value>",
    "\r",
    "\n",
    "\t",
    " ",
    "\x85",
    "\u2028",
    "${a}",
    "é",
    "😀",
]
CHARACTERS = st.characters(min_codepoint=32, exclude_categories=["Cs", "Cn"])
VALUES = st.lists(st.sampled_from(FRAGMENTS) | CHARACTERS, min_size=1, max_size=6).map("".join)
SEPARATORS = st.sampled_from(["", " ", "\n", "\n  ", "\n\t", "\n<!-- <property> é -->\n", "<?note x?>"])
ENCODINGS = st.sampled_from(
    [
        ("", "utf-8"),
        ("", "utf-8-sig"),
        ("UTF-8", "utf-8"),
        ("UTF-16", "utf-16"),
        ("ISO-8859-1", "latin-1"),
        ("windows-1252", "cp1252"),
        ("US-ASCII", "ascii"),
    ]
)


@pytest.fixture(scope="module")
def hadoop():
    hadoop = HadoopConfigurationClient()
    yield hadoop
    hadoop.close()


@pytest.fixture(scope="module")
def site_path(tmp_path_factory):
    return tmp_path_factory.mktemp("hadoop") / "emrfs-site.xml"


@st.composite
def generate_entry(draw):
    key, value, separator = draw(KEYS), draw(VALUES), draw(SEPARATORS)
    name = f"<name>{draw(st.sampled_from(['', ' ', chr(10)]))}{escape(key)}</name>"
    final = draw(st.sampled_from(["", "", "", "<final>true</final>", "<final> true</final>", "<final>false</final>"]))
    text = escape(value)
    inner = draw(
        st.sampled_from(
            [
                f"{name}{separator}<value>{text}</value>",
                f"<value >{text}<!-- was 5 --></value\n>{separator}{name}",
                f"{name}<value><![CDATA[<&>]]>{text}</value><description>A <b>note</b></description>",
                f"{name}<value>first</value><value>{text}</value><value/>",
                f"{name}<value/>",
                f"{name}<value></value>",
                name,
            ]
        )
    )
    return draw(
        st.sampled_from(
            [
                *[f"<property>{separator}{inner}{final}{separator}</property>"] * 4,
                f"<property name={quoteattr(key)} value = {quoteattr(value)}/>",
                f"<property value='>' final='true' name={quoteattr(key)}></property>",
                f"<property name={quoteattr(key)} />",
                f"<property name={quoteattr(key)} value=''><value/></property>",
                f"<configuration><property>{inner}</property></configuration>",
                f"<xi:include href='absent.xml'><xi:fallback><property>{inner}</property></xi:fallback></xi:include>",
                f"<xi:include href='other.xml'><xi:fallback><property>{inner}</property></xi:fallback></xi:include>",
            ]
        )
    )


@st.composite
def generate_file(draw):
    declared, encoding = draw(ENCODINGS)
    body = "".join(draw(st.lists(generate_entry() | SEPARATORS, max_size=8)))
    text = f'<?xml version="1.0" encoding="{declared}"?>\n' if declared else ""
    text += f"<configuration {XINCLUDE_NAMESPACE}>{body}</configuration>" if body else "<configuration/>"
    return (
        (text + draw(SEPARATORS))
        .replace("\n", draw(st.sampled_from(["\n", "\r\n"])))
        .encode(encoding, "xmlcharrefreplace")
    )


@settings(max_examples=400)
@given(content=generate_file(), changes=st.dictionaries(KEYS, st.none() | VALUES, max_size=4))
def test_hadoop_reads_requested_changes_and_unchanged_other_keys(hadoop, site_path, content, changes):
    site_path.with_name("other.xml").write_text("<configuration><property name='included' value='1'/></configuration>")
    site_path.write_bytes(content)
    before = hadoop.load_properties(site_path)
    assert HadoopXmlDocument(content, str(site_path)).settings == before

    ebbtide.edit_emrfs_site(site_path, changes)

    assert hadoop.load_properties(site_path) == {
        key: value for key, value in (before | changes).items() if value is not None
    }
    assert not ebbtide.edit_emrfs_site(site_path, changes).changed


def test_mutated_file_is_rejected_or_parsed_like_hadoop(hadoop, site_path):
    original = (
        b'<?xml version="1.0" encoding="UTF-8"?>\n<!DOCTYPE configuration>\n<configuration><!-- c -->\n'
        b"<property><name>a</name><value>1&amp;<![CDATA[x]]></value><final>true</final></property>\n"
        b"<property name='b' value=\"\xc3\xa9\"/><property><name>a</name><value>2</value></property></configuration>"
    )
    generator, accepted_count = random.Random(1), 0
    for _ in range(3000):
        start, source = generator.randrange(len(original)), generator.randrange(len(original))
        patch = generator.choice([b"", generator.randbytes(1), original[source : source + generator.randrange(30)]])
        site_path.write_bytes(original[:start] + patch + original[start + generator.randrange(3) :])
        try:
            parsed_settings = HadoopXmlDocument(site_path.read_bytes(), str(site_path)).settings
        except ebbtide.EbbtideError:
            continue
        accepted_count += 1
        assert parsed_settings == hadoop.load_properties(site_path), site_path.read_bytes()
        ebbtide.edit_emrfs_site(site_path, {"a": "3", "b": None})
        assert hadoop.load_properties(site_path) == {
            key: value for key, value in parsed_settings.items() if key != "b"
        } | {"a": "3"}
    assert 100 < accepted_count < 2000


@pytest.mark.parametrize(
    ("key", "getter", "texts"),
    [
        ("fs.s3.aimd.enabled", "boolean", ["true", " FALSE\n", "True", "yes", "no", "1", "on", "tru", "true\xa0"]),
        (
            "fs.s3.maxRetries",
            "int",
            ["5", " +5 ", "010", "0x1F", "5.0", "5s", "1_0", "1e3", "2147483647", "2147483648"],
        ),
        ("fs.s3.aimd.minRate", "float", ["0.1", ".5", "5.", "1e-2", "2f", " 3 ", "0,1", "1_0", "fast"]),
    ],
)
def test_value_is_accepted_only_if_hadoop_parses_it(hadoop, site_path, key, getter, texts):
    for text in texts:
        site_path.write_text(
            f"<configuration><property><name>{key}</name><value>{text}</value></property></configuration>"
        )
        assert ebbtide.check_file(site_path).ok == (hadoop.get_typed_value(site_path, getter, key) is not None), text


@pytest.mark.parametrize("reference_count", [1, 18, 19, 20, 21])
def test_reference_chain_limit_matches_hadoop(hadoop, site_path, reference_count):
    chain = {
        "fs.s3.maxRetries": "${v1}",
        **{f"v{n}": f"${{v{n + 1}}}" for n in range(1, reference_count)},
        f"v{reference_count}": "7",
    }
    body = "".join(f"<property name='{key}' value='{value}'/>" for key, value in chain.items())
    site_path.write_text(f"<configuration>{body}</configuration>")
    assert ebbtide.check_file(site_path).ok == (hadoop.get_typed_value(site_path, "int", "fs.s3.maxRetries") == "7")


def test_include_override_and_nested_resolution_match_hadoop(hadoop, tmp_path):
    site_path = tmp_path / "emrfs-site.xml"
    (tmp_path / "more").mkdir()
    (tmp_path / "more" / "one.xml").write_text(
        f"<configuration {XINCLUDE_NAMESPACE}><xi:include href='two.xml'/></configuration>"
    )
    (tmp_path / "two.xml").write_text("<property name='a' value='included'/>")
    site_path.write_text(
        f"<configuration {XINCLUDE_NAMESPACE}><property name='a' value='own'/>"
        "<xi:include href='more/one.xml'/></configuration>"
    )
    assert (
        HadoopXmlDocument(site_path.read_bytes(), str(site_path)).settings
        == hadoop.load_properties(site_path)
        == {"a": "included"}
    )
    ebbtide.edit_emrfs_site(site_path, {"a": "own"})
    assert hadoop.load_properties(site_path) == {"a": "own"}


@pytest.mark.parametrize(
    ("declared", "encoding"),
    [
        ("UTF-8", "utf-16"),
        ("UTF-16", "utf-8"),
        ("UTF-8", "latin-1"),
        ("ISO-8859-1", "utf-8-sig"),
        ("US-ASCII", "utf-8"),
    ],
)
def test_encoding_mismatch_is_handled_like_hadoop(hadoop, site_path, declared, encoding):
    text = f'<?xml version="1.0" encoding="{declared}"?><configuration><property name="a" value="é"/></configuration>'
    site_path.write_text(text, encoding=encoding)
    if hadoop_settings := hadoop.load_properties(site_path):
        assert HadoopXmlDocument(site_path.read_bytes()).settings == hadoop_settings
    else:
        with pytest.raises(MalformedXmlError, match=f"(?i){declared}"):
            HadoopXmlDocument(site_path.read_bytes())


def test_emr_guide_examples_load_in_hadoop(hadoop, site_path):
    site_path.write_text("<configuration/>")
    shorthand = (
        "Consistent=true,Args=[fs.s3.consistent.throwExceptionOnInconsistency=false, "
        "fs.s3.consistent.retryPolicyType=fixed,fs.s3.consistent.retryPeriodSeconds=10]"
    )
    region = {"retry_count": 3, "retry_period": 3, "fallback": "us-east-1"}
    ebbtide.edit_emrfs_site(site_path, ebbtide.from_emrfs_args(shorthand), region=region)
    assert hadoop.load_properties(site_path) == {
        "fs.s3.consistent": "true",
        "fs.s3.consistent.throwExceptionOnInconsistency": "false",
        "fs.s3.consistent.retryPolicyType": "fixed",
        "fs.s3.consistent.retryPeriodSeconds": "10",
        "fs.s3.region.retryCount": "3",
        "fs.s3.region.retryPeriodSeconds": "3",
        "fs.s3.region.fallback": "us-east-1",
    }
    consistent_view = {"enabled": True, "throw_on_inconsistency": False, "retry_policy": "fixed", "retry_period": "10s"}
    assert not ebbtide.edit_emrfs_site(site_path, {}, consistent_view=consistent_view).changed
