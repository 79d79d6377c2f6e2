import json
import re

import pytest

from ansible_collections.ebbtide.trino.plugins.module_utils._cli.dispatch import dispatch_command
from ebbtide._cli.main import COMMANDS
from ebbtide._cli.simulate import create_progress_bar
from ebbtide._simulator.replay import SimulationResult
from tests.fakes.clock import FakeClock


@pytest.fixture
def simulate(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    name = "<b>&trace.csv"
    (tmp_path / name).write_text("arrival_s,cpu_s\n" + "".join(f"{n * 6},{100 + n % 7 * 50}\n" for n in range(300)))

    def run_simulation(*options):
        return dispatch_command(COMMANDS, ["simulate", name, *options]), *capsys.readouterr()

    return run_simulation


def test_json_has_row_per_policy_with_equal_work(simulate):
    status, stdout, _ = simulate("--json")
    rows = {row["policy"]: row for row in json.loads(stdout)}
    assert status == 0
    assert {"default", "dataproc-sample", "dataproc-default", "hpa-50", "hpa-80", "fixed", "foresight"} <= set(rows)
    for row in rows.values():
        assert row["worker_hours"] - row["idle_worker_hours"] == pytest.approx(74850 / 8 / 3600, abs=0.002)
        assert min(row["delay_mean_s"], row["delay_p95_s"]) >= 0


def test_table_shows_setup_and_warns_of_low_max_workers(simulate):
    _, stdout, stderr = simulate("--max-workers", "3", "--boot-time", "1.5m", "--policy", "fixed")
    assert re.search(r"\b1 to 3\b.*\b8-core.*\b90 s", stdout)
    assert re.search(r"^fixed +[\d.]+ +[\d.]+ +[\d,.]+ s +[\d,.]+ s +3  \w", stdout, re.MULTILINE)
    assert "--max-workers (3)" in stderr


@pytest.mark.slow
def test_settings_file_selects_policy_and_applies_schedules_to_all_rows(simulate, tmp_path):
    schedule = '{days: [mon], start: "0:00", end: "9:00", min_workers: 40}'
    (tmp_path / "policy.yml").write_text(f"name: cpu_threshold\nschedules: [{schedule}]")
    rows = json.loads(simulate("--settings", "policy.yml", "--json")[1])
    assert rows[0]["policy"] == "cpu_threshold"
    assert {row["peak_workers"] for row in rows} == {40}


@pytest.mark.slow
def test_report_has_both_charts_and_no_external_resources(simulate, tmp_path):
    assert simulate("--report")[0] == 0
    page = (tmp_path / "simulation.html").read_text()
    assert page.count("<svg") == 2
    assert "Autoscaling &lt;b&gt;&amp;trace.csv" in page
    assert not re.search(r'<script|<link|src=|href="[^#]|url\([^#]', page)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--policy", "hpa"], "default, dataproc-sample"),
        (["--min-workers", "5", "--max-workers", "2"], "max_workers (2)"),
        (["--settings", "none.yml"], "none.yml"),
        (["--report", "none/page.html"], "none/page.html"),
        (["--report", "<b>&trace.csv"], "overwrite"),
    ],
)
def test_invalid_arguments_are_reported(simulate, options, message):
    status, stdout, stderr = simulate(*options)
    assert (status, stdout) == (1, "")
    assert message in stderr


@pytest.mark.parametrize("text", ["eight", "0", "nan"])
def test_invalid_core_count_is_rejected_with_range(simulate, capsys, text):
    with pytest.raises(SystemExit):
        simulate("--cores", text)
    assert re.search(rf"--cores.*0\.1 to 4,096.*'{text}'", capsys.readouterr().err)


def test_json_row_has_published_keys():
    result = SimulationResult(
        policy="a",
        description="b",
        worker_hours=1.23456,
        idle_worker_hours=2.0,
        delay_mean_s=3.0,
        delay_p95_s=4.0,
        peak_workers=5,
        resizes=6,
        workers_by_minute=[7],
    )
    assert json.dumps(result.to_json()) == (
        '{"policy": "a", "description": "b", "worker_hours": 1.235, "idle_worker_hours": 2.0, '
        '"delay_mean_s": 3.0, "delay_p95_s": 4.0, "peak_workers": 5, "resizes": 6}'
    )


@pytest.mark.parametrize(("seconds", "expected_counts"), [(9, []), (25, ["10", "20", "25"])])
def test_redirected_progress_is_written_every_ten_seconds(capsys, monkeypatch, seconds, expected_counts):
    clock = FakeClock()
    monkeypatch.setattr("tqdm.std.time", clock.monotonic)
    monkeypatch.setattr("tqdm.tqdm.monitor_interval", 0)
    with create_progress_bar("reading") as progress_bar:
        for _ in range(seconds):
            clock.sleep(1)
            progress_bar.update()
    stdout, stderr = capsys.readouterr()
    assert (stdout, re.findall(r"reading: (\d+)", stderr)) == ("", expected_counts)
    assert bool(stderr) == bool(expected_counts)
