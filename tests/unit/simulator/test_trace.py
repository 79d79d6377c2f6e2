import gzip
import json
import re
from zoneinfo import ZoneInfo

import pytest

from ansible_collections.ebbtide.trino.plugins.module_utils._common.errors import EbbtideError
from ebbtide._simulator import records
from ebbtide._simulator.field_parsing import InvalidFieldError, parse_timestamp
from ebbtide._simulator.trace import read_trace

START_TIME = 1772373900.0  # 2026-03-01 14:05 UTC
EXPECTED_QUERIES = [(9.25, 4.0, 2.0), (70.0, 0.5, 1.5)]
QUERIES_CSV = """"query_id","created","started","end","cpu_ms"
"b","2026-03-01 14:06:10.000 UTC","2026-03-01 14:06:11.000 UTC","2026-03-01 14:06:12.500 UTC","500"
"a","2026-03-01 14:05:09.250 UTC","2026-03-01 14:05:10.000 UTC","2026-03-01 14:05:12.000 UTC","4000"
"""
TASKS_CSV = """query_id,query,created,started,end,task_id,query_id,split_cpu_time_ms,created,end
a,"select 1,
 ""x"" ",2026-03-01 15:05:09.250 Europe/Berlin,2026-03-01T14:05:10Z,2026-03-01 09:05:12 -05:00,a.0,a,1000,,
a,x,2026-03-01 14:05:09.250,2026-03-01 14:05:10,2026-03-01 14:05:12,a.1,a,3000,,
b,x,2026-03-01 14:06:10,2026-03-01 14:06:11,2026-03-01 14:06:12.5,b.0,b,500,,
c,show tables,2026-03-01 14:06:10,,,,,NULL,,
"""


def build_event(name, arrival, cpu, duration, time=lambda seconds: seconds):
    times = {"createTime": arrival, "executionStartTime": arrival + 1, "endTime": arrival + 1 + duration}
    timestamps = {key: time(START_TIME + seconds) for key, seconds in times.items()}
    return {"metadata": {"queryId": name}, "statistics": {"cpuTime": cpu}, **timestamps}


EVENTS = [
    build_event("a", 9.25, 4.0, 2),
    {"metadata": {"queryId": "b"}, "createTime": 1},
    build_event("b", 70, "PT0.5S", 1.5),
]


@pytest.fixture
def read(tmp_path):
    def read_content(content, name="trace", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_trace(tmp_path / name, **options)

    return read_content


@pytest.mark.parametrize(
    "text",
    [
        "arrival_s,cpu_s\n1.5,400\n60,0.25",
        "\ufeffTenant,CPU (s),Arrival_S\r\nx,0.25,60\r\n\r\n,,\r\ny, 400 ,1.5\r\n",
        "My queries\n\narrival_s;cpu_s\r1,5;400\r60;0,25\r",
        "arrival_ms\tcpu_ms\n1500\t4e5\narrival_ms\tcpu_ms\n60000\t250\n",
        "query_id,arrival_s,cpu_s\n7,1.5,400\n7,60,0.25\n",
        '[{"arrival_s": 1.5, "cpu_s": 400}, {"arrival_s": 60, "cpu_s": "0.25"}]',
    ],
)
def test_arrival_and_cpu_columns_are_read_in_all_formats(read, text):
    assert read(text).workload.queries == [(1.5, 400, 20), (60, 0.25, 0.25)]


@pytest.mark.parametrize(
    "text",
    [
        QUERIES_CSV,
        QUERIES_CSV.replace('"4000"', '"100"') + QUERIES_CSV,
        TASKS_CSV,
        "\n".join(map(json.dumps, EVENTS)),
        "".join(map(json.dumps, EVENTS)),
        "\n".join(json.dumps({"eventPayload": event}) for event in EVENTS),
        json.dumps(EVENTS, indent=2),
        "\n".join(json.dumps(event, indent=2) for event in EVENTS),
    ],
    ids=["export", "overlapping exports", "row per task", "lines", "concatenated", "kafka", "list", "indented"],
)
def test_engine_exports_and_listener_events_are_read(read, text):
    workload = read(text).workload
    assert (workload.start_time, workload.queries) == (START_TIME, EXPECTED_QUERIES)


def test_gzip_file_is_decompressed(read):
    assert read(gzip.compress(QUERIES_CSV.encode()), "trace.csv.gz").workload.queries == EXPECTED_QUERIES


def test_timestamps_without_zone_use_zone_argument(read):
    assert (
        read(QUERIES_CSV.replace(" UTC", ""), zone=ZoneInfo("Europe/Berlin")).workload.start_time == START_TIME - 3600
    )


@pytest.mark.parametrize(
    "text",
    [
        "2026-03-01 09:05:09.25",
        "2026/03/01 9:05:09,25",
        "2026-03-01T14:05:09.250000000Z",
        "2026-03-01 14:05:09.25 Z",
        "2026-03-01 15:05:09.25+01",
        "2026-03-01 19:35:09.25 +0530",
        "2026-03-01 14:05:09.25 UTC",
        "2026-03-01 16:05:09.25 Etc/GMT-2",
        "2026-03-01 14:05:09.25 Zulu",
        "1772373909.25",
        "1772373909250",
    ],
)
def test_timestamp_formats_are_parsed(text):
    assert parse_timestamp(text, ZoneInfo("America/New_York")) == START_TIME + 9.25


@pytest.mark.parametrize(
    "text", ["2026-03-01", "20260301", "2026-03-01 14:05", "2026-03-01 14:05:09+25:00", "2026-03-01 14:05:09 Berlin"]
)
def test_truncated_or_invalid_timestamp_is_rejected(text):
    with pytest.raises(InvalidFieldError):
        parse_timestamp(text, ZoneInfo("America/New_York"))


def test_invalid_rows_are_reported_by_line_or_skipped(read):
    text = 'arrival_s,cpu_s,sql\n1,2,"a\nb"\nx,2,c\n3,-1,c\n4\n5,nan,c\n6,1,5,c\n7,,c\n'
    with pytest.raises(EbbtideError) as raised:
        read(text)
    expected_patterns = [
        "line 4: arrival_s 'x'",
        "line 5: cpu_s '-1'.*negative",
        "line 6: .*1 fields.*3",
        "line 7: cpu_s 'nan'",
        "line 8: .*4 fields.*3",
        "line 9: cpu_s .*empty",
    ]
    for line, pattern in zip(str(raised.value).splitlines()[1:], expected_patterns, strict=True):
        assert re.search(pattern, line)
    trace = read(text, skip_bad_rows=True)
    assert len(trace.workload.queries) == 1
    assert re.match(r"\D*6 ", trace.warnings[0])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("arrival_s,cpu_s\n", "no query that used CPU"),
        ("arrival_s,cpu_s\n0,1e-300\n", "no query that used CPU"),
        ("1,2\n3,4\n", "CSV_HEADER"),
        ("arrival_s,cpu_s\n1,2\n".encode("utf-16"), "not UTF-8"),
        ("arrival_s,cpu\n1,2\n", "line 2: cpu '2' has no unit"),
        ("arrival_s,cpu_s,cpu_ms\n1,2,3\n", "cpu_s and cpu_ms"),
        ("arrival_s;cpu_s\n1,5;2\n2.500;2\n", "line 3: the file has both . and ,"),
        ('arrival_s,cpu_s\n1,2\n3,"4\n5,6\n', "line 3: the row is not valid CSV"),
        ("arrival_s,cpu_s\n1,2\n1772373900,2\n", "lines 2 and 3 are 20,514 days apart"),
        ("arrival_s;cpu_ms\n1;2.570\n", "line 2: cpu_ms '2.570'"),
        ("arrival_s,cpu_s\n#DIV/0!,2\n", "line 2: arrival_s '#DIV/0!' is not a number"),
        ("arrival_s,cpu_s\n1,1e12\n", r"line 2: 1e\+12.*1e\+10"),
        ("created,cpu_s\n01/02/2026 10:00:00,2\n", "line 2: created '01/02/2026 10:00:00'"),
        ("created,cpu_s\n2026-02-30 10:00:00,2\n", "line 2: created '2026-02-30 10:00:00'"),
        (QUERIES_CSV.replace("cpu_ms", "split_cpu_time_ms") + QUERIES_CSV.split("\n", 1)[1], "task_id"),
        (json.dumps(EVENTS[0]) + '\n{"metadata": \n', "line 2: invalid JSON"),
        ('[\n{"arrival_s": 1, "cpu_s": 1},\n{oops}]', "line 3: invalid JSON"),
        ('{"a": ' + "[" * 10**5, "nested too deeply"),
        ('{"a": 1}', "line 1: .*query-completed"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_invalid_trace_is_rejected(read, content, message):
    with pytest.raises(EbbtideError, match=message):
        read(content)


def test_line_above_size_limit_is_rejected(read, monkeypatch):
    monkeypatch.setattr(records, "MAX_LINE", 2**20)
    with pytest.raises(EbbtideError, match="1 MB"):
        read("x" * 2**21)
