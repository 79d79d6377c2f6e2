import argparse
import logging
import re

import pytest

from ansible_collections.ebbtide.trino.plugins.module_utils._agent.command import AgentCommand
from ansible_collections.ebbtide.trino.plugins.module_utils._agent.daemon import AgentRuntime, DaemonTopic
from ansible_collections.ebbtide.trino.plugins.module_utils._agent.observability import AgentLogger
from ansible_collections.ebbtide.trino.plugins.module_utils._common.errors import EbbtideError

SECRET = "first-line-of-key\nsecond-line-of-key"


def create_runtime(state_directory, **options):
    records = []
    return AgentRuntime(state_directory, log=AgentLogger(lambda *record: records.append(record), **options)), records


def test_repeated_error_and_recovery_are_each_logged_once(tmp_path):
    runtime, records = create_runtime(tmp_path)
    for divisor in (0, 0, 0, 1, 1):
        with runtime.catch_errors(DaemonTopic.CYCLE):
            _ = 1 / divisor
    assert [level for level, _ in records] == [logging.ERROR, logging.INFO]
    assert all("topic=cycle" in message for _, message in records)
    assert "ZeroDivisionError at test_log.py:" in records[0][1]
    assert runtime.metrics["agent_errors_total"].get(topic="cycle") == 3
    assert 'ebbtide_agent_errors_total{topic="cycle"} 3.0' in runtime.metrics.render_text()


def test_expected_error_is_a_warning_without_traceback(tmp_path):
    runtime, records = create_runtime(tmp_path)
    with runtime.catch_errors(DaemonTopic.CYCLE):
        raise EbbtideError("100% full")
    assert records == [(logging.WARNING, runtime.log.problems["cycle"])]
    assert records[0][1].endswith("100% full")


def test_traceback_masks_secrets_in_chained_errors_and_stays_out_of_health(tmp_path):
    runtime, records = create_runtime(tmp_path, secrets=[SECRET])
    with runtime.catch_errors(DaemonTopic.CYCLE):
        raise KeyError(SECRET) from OSError(f"{SECRET} at https://user:url-password@host")
    [(_, message)] = records
    assert all(text in message for text in ("Traceback", "OSError", "KeyError", __file__))
    assert not re.search("line-of-key|url-password", message)
    assert runtime.log.problems == {"cycle": message.splitlines()[0]}


def test_message_is_one_line_without_secrets(tmp_path):
    runtime, records = create_runtime(tmp_path, secrets=["hush", "hush-hush"], level=logging.DEBUG)
    runtime.log.record_decision("It said hush-hush\n<0>and\x1b more")
    runtime.log.report_problem(DaemonTopic.CYCLE, "hush")
    runtime.log.debug("hush\n")
    assert [message for _, message in records] == ["It said ******** <0>and  more", "********", "******** "]
    assert runtime.log.problems == {"cycle": "********"}


@pytest.mark.parametrize(("level", "expected"), [(logging.DEBUG, "abc"), (logging.INFO, "bc"), (logging.ERROR, "")])
def test_level_filters_the_log_but_not_health(tmp_path, level, expected):
    runtime, records = create_runtime(tmp_path, level=level)
    runtime.log.debug("a")
    runtime.log.record_decision("b")
    runtime.log.report_problem(DaemonTopic.CYCLE, "c")
    assert "".join(message for _, message in records) == expected
    assert (runtime.log.last_decision, runtime.log.problems) == ("b", {"cycle": "c"})


@pytest.mark.parametrize(("log_level", "expected_priorities"), [("debug", {"<7>", "<3>"}), ("info", {"<3>"})])
def test_fatal_error_reaches_the_journal_masked(tmp_path, monkeypatch, capsys, log_level, expected_priorities):
    def build_agent(settings, runtime):
        runtime.log.debug("building")
        raise RuntimeError(f"{SECRET}\n<0>")

    monkeypatch.setenv("JOURNAL_STREAM", "1:2")
    monkeypatch.setenv("EBBTIDE_JWT", SECRET)
    command, parser = AgentCommand("watch-notices", build_agent), argparse.ArgumentParser()
    command.add_arguments(parser)
    options = ["--platform=none", "--worker-url=http://127.0.0.1:9", f"--state-dir={tmp_path}"]
    assert command.run(parser.parse_args([*options, "--log-level", log_level])) == 1
    output = capsys.readouterr().err
    assert {line[:3] for line in output.splitlines()} == expected_priorities
    assert "RuntimeError: ********" in output
    assert "line-of-key" not in output
