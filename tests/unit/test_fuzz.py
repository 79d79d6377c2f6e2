"""Each parser of user input returns a result or raises EbbtideError for a mutated sample, in bounded time and memory.

EBBTIDE_FUZZ_ROUNDS sets the iteration count. Class files and engine and cloud responses have their own fuzz tests.
"""

import argparse
import json
import os
from random import Random

import pytest

import ebbtide
from ansible_collections.ebbtide.trino.plugins.module_utils._autoscaler.policies.factory import build_policy
from ansible_collections.ebbtide.trino.plugins.module_utils._cli import autoscale
from ansible_collections.ebbtide.trino.plugins.module_utils._config.access_control import (
    AccessRulesFile,
    build_user_rule,
)
from ansible_collections.ebbtide.trino.plugins.module_utils._config.emrfs import emrfs_planner
from ansible_collections.ebbtide.trino.plugins.module_utils._config.trino import properties_planner
from ansible_collections.ebbtide.trino.plugins.plugin_utils._formats.conversions import (
    build_emrfs_request,
    build_properties_request,
)
from ebbtide._cli.settings_yaml import load_settings
from ebbtide._simulator.trace import read_trace
from tests.fakes.fuzzing import assert_memory_limit, mutate_body

ITERATION_COUNT = int(os.environ.get("EBBTIDE_FUZZ_ROUNDS", "200"))
FRAGMENTS = [
    *(character.encode() for character in ",;=:[]{}()'\"\\ \t\r\n\0#^|~@<>&*!?-./é\ufeff\u00a0😀"),
    *(b"\xff", b"\\u", b"\\ud800", b"&#0;", b"${", b"<!--", b"<![CDATA[", b"<<: ", b"&a ", b"*a", b"--x", b"null"),
    *(b"!!bool ", b"!!int ", b"!!map ", b"!!set ", b"e999", b"9" * 5000, b"{99999999999}", b"(" * 500, b"[" * 2000),
]
SAMPLE_SITE_XML = """<?xml version="1.0" encoding="UTF-8"?>
<configuration xmlns:xi="http://www.w3.org/2001/XInclude">
  <property><name>fs.s3.maxRetries</name><value><![CDATA[${n}]]><!-- why --></value><final>true</final></property>
  <property name='n' value="&#49;"/><property name="removed"><value/></property>
  <xi:include href="absent.xml"><xi:fallback/></xi:include>
</configuration>"""
SAMPLE_QUERY_EVENT = {
    "metadata": {"queryId": "q"},
    "statistics": {"cpuTime": "PT1.5S"},
    "createTime": "2026-03-01T14:05:09.250Z",
}
SAMPLE_POLICY_SETTINGS = {
    "max_workers": 9,
    "time_zone": "UTC",
    "schedules": [{"start": "08:00", "end": "18:00", "min_workers": 2}],
}
SAMPLE_AGENT_SETTINGS = {
    "coordinator_url": "http://127.0.0.1:9",
    "interval": "5s",
    "secrets_file": "input",
    "pool": {"provider": "emr", "cluster": "j-1"},
    "policy": SAMPLE_POLICY_SETTINGS,
}
SAMPLE_EMR_CONFIGURATIONS = [
    {"Classification": "trino-config", "Properties": {"retry-policy": "TASK"}},
    {"Classification": "emrfs-site", "Properties": {"fs.s3.maxRetries": "5"}},
    {"classification": "hadoop-env", "configurations": [{"classification": "export", "properties": {"A": "1"}}]},
]


def edit_properties(path):
    request = build_properties_request({"removed": None, "retry-max-delay": "2m", "added": "1"}, {}) | {"diff": True}
    after = ebbtide.from_trino_properties(
        properties_planner.plan_properties_edit(path.read_bytes(), None, request).content
    )
    assert (after["added"], "removed" in after) == ("1", False)


def edit_emrfs_site(path):
    changes = {"fs.s3.maxRetries": "7", "removed": None, "added": "<&>"}
    before = ebbtide.from_emrfs_site(path.read_bytes())
    edit = emrfs_planner.plan_emrfs_edit(
        path.read_bytes(), str(path), build_emrfs_request(changes, {}) | {"diff": True}
    )
    assert {"removed": None, **ebbtide.from_emrfs_site(edit.content)} == before | changes


def grant_write_permission(path):
    rules = AccessRulesFile(path.read_bytes(), "/rules")
    rules.get_permissions("ops")
    assert AccessRulesFile(rules.prepend_rule(build_user_rule("ops", ["write"])), "/rules").get_permissions("ops") == {
        "write"
    }


def load_agent_settings(path):
    parser = argparse.ArgumentParser()
    autoscale.add_arguments(parser)
    build_policy(autoscale.COMMAND.load_settings(parser.parse_args(["--config", str(path)]))["policy"])


def wrap_bytes_parser(parse):
    return lambda path: parse(path.read_bytes())


FUZZ_TARGETS = {
    "properties": (edit_properties, "# a\r\nremoved : 1\nretry-max-delay=1\\\n  m\nb\\u0041.password=x\\"),
    "site": (edit_emrfs_site, SAMPLE_SITE_XML),
    "rules": (
        grant_write_permission,
        {"rules": {"catalogs": [], "system_information": [{"user": "a|b+", "allow": ["read"]}]}},
    ),
    "configurations": (ebbtide.check_file, SAMPLE_EMR_CONFIGURATIONS),
    "shorthand": (
        wrap_bytes_parser(ebbtide.from_emrfs_args),
        "aws emr x --emrfs Consistent=true, Args=[a=b,\\'c=d\\'] --name x",
    ),
    "bare shorthand": (wrap_bytes_parser(ebbtide.from_emrfs_args), "Consistent=true,Args=[a=b,'c=d,e'],SSE=\"true\""),
    "shorthand as JSON": (
        wrap_bytes_parser(ebbtide.from_emrfs_args),
        {"Consistent": True, "RetryCount": 3, "Args": ["a=b"]},
    ),
    "dataproc": (wrap_bytes_parser(ebbtide.from_dataproc_properties), "--properties '^#^trino:a=1,2#core:b=3'"),
    "yaml": (
        wrap_bytes_parser(lambda text: ebbtide.to_emr_configurations(load_settings(text, "The input"))),
        "emrfs-site: &a\n  fs.s3.maxRetries: 1\n  region: {retry_count: 3}\ntrino-config:\n  a: [yes, 2]\nb: {c: *a}",
    ),
    "agent": (load_agent_settings, SAMPLE_AGENT_SETTINGS),
    "table": (read_trace, 'arrival_s;cpu_ms;duration\n0;"1,5";2s\n60;400;PT1M\n'),
    "export": (
        read_trace,
        "query_id,created,started,end,cpu_ms\nq,2026-03-01 14:05:09.250 Europe/Berlin,1772373909,1772373919000,12\n",
    ),
    "events": (
        read_trace,
        [{"eventPayload": SAMPLE_QUERY_EVENT}, SAMPLE_QUERY_EVENT | {"endTime": "2026-03-01T15:05:19+01:00"}],
    ),
}


def mutate_sample(sample, random):
    if not isinstance(sample, str) and random.random() < 0.5:
        return mutate_body(json.dumps(sample).encode(), random)
    content = (sample if isinstance(sample, str) else json.dumps(sample)).encode()
    for _ in range(random.randint(1, 3)):
        start, source_offset = random.randint(0, len(content)), random.randint(0, len(content))
        fragment = random.choice(
            [b"", content[source_offset : source_offset + 30], random.choice(FRAGMENTS), random.choice(FRAGMENTS)]
        )
        content = content[:start] + fragment + content[start + random.randrange(4) :]
    return content


@pytest.mark.filterwarnings("ignore::ebbtide.SettingsWarning")
@pytest.mark.timeout(ITERATION_COUNT / 2)
@pytest.mark.parametrize("name", FUZZ_TARGETS)
@pytest.mark.slow
def test_mutated_sample_is_parsed_or_raises_ebbtide_error(tmp_path, name):
    (parse, sample), path, random, message_lengths = FUZZ_TARGETS[name], tmp_path / "input", Random(name), []
    path.write_text(sample if isinstance(sample, str) else json.dumps(sample))
    parse(path)
    with assert_memory_limit():
        for _ in range(ITERATION_COUNT):
            path.write_bytes(mutate_sample(sample, random))
            try:
                parse(path)
            except ebbtide.EbbtideError as error:
                message_lengths.append(len(str(error)))
    assert 0 < len(message_lengths) < ITERATION_COUNT
    assert 0 < min(message_lengths) <= max(message_lengths) < 2000
