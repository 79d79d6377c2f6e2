"""The time to set 20 EMRFS keys through each interface, in one small and two large files, and that of alternatives."""

import itertools
import statistics
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path
from xml.etree import ElementTree

import ebbtide
from tests.benchmarks.report import measure_median_seconds, print_table
from tests.lab.ansible import run_tasks

ENTRY_COUNTS = (20, 2_000, 20_000)
REPEAT_COUNT = 3
REQUESTED_PROPERTIES = {f"fs.s3.bucket.requested-{index}.maxRetries": 5 for index in range(20)}
TIMESTAMP_TASK = {"name": "timestamp", "debug": {"msg": "{{ now().timestamp() }}"}}
TEMPLATE = """<configuration>
{% for key, value in settings.items() %}
  <property>
    <name>{{ key | e }}</name>
    <value>{{ value | e }}</value>
  </property>
{% endfor %}
</configuration>
"""


def build_vendor_file(entry_count):
    return ebbtide.to_emrfs_site({f"fs.s3.bucket.data-{index}.maxConnections": 50 for index in range(entry_count)})


def measure_task_seconds(directory, tasks):
    """Return the seconds of each of `tasks` within one playbook run, which excludes Ansible's startup time."""
    run = run_tasks(
        directory,
        [TIMESTAMP_TASK, *(step for task in tasks for step in (task, TIMESTAMP_TASK))],
        variables={"settings": REQUESTED_PROPERTIES},
    )
    times = [float(result["msg"]) for result in run.get_results("timestamp")]
    return [end - start for start, end in itertools.pairwise(times)]


def measure_ansible_methods(directory, texts):
    def write_file(name, text):
        (directory / name).write_text(text)
        return str(directory / name)

    def build_module_task(name, text):
        return {"ebbtide.trino.emrfs_site": {"path": write_file(name, text), "properties": REQUESTED_PROPERTIES}}

    def build_filter_task(name, text):
        expression = f"lookup('file', '{write_file(name, text)}') | ebbtide.trino.from_emrfs_site | combine(settings)"
        return {
            "assert": {"that": f"({expression} | ebbtide.trino.to_emrfs_site) is search('requested')", "quiet": True}
        }

    def build_template_task(name, text):
        return {"template": {"src": write_file("site.j2", TEMPLATE), "dest": write_file(name, text)}}

    def build_lineinfile_task(name, text):
        line = "<property><name>{{ item.key }}</name><value>{{ item.value }}</value></property>"
        options = {"search_string": ">{{ item.key }}<", "line": line, "insertbefore": "</configuration>"}
        return {"lineinfile": {"path": write_file(name, text), **options}, "loop": "{{ settings | dict2items }}"}

    methods = {
        "module `emrfs_site`": (build_module_task, texts, REPEAT_COUNT),
        "`template`, which drops the other entries": (build_template_task, texts[:1], REPEAT_COUNT),
        "`lineinfile` loop": (build_lineinfile_task, texts[:1], 1),
        "filters, read and render": (build_filter_task, texts, REPEAT_COUNT),
    }
    cases = [
        (method, size)
        for method, (_, files, repeats) in methods.items()
        for size in range(len(files))
        for _ in range(repeats)
    ]
    tasks = [methods[method][0](f"{index}.xml", texts[size]) for index, (method, size) in enumerate(cases)]
    # The first use of a module builds its payload.
    warm_up = [
        build_task(f"warm-{build_task.__name__}.xml", texts[0])
        for build_task in (build_module_task, build_template_task)
    ]
    seconds = measure_task_seconds(directory, [*warm_up, *tasks])[len(warm_up) :]
    for method, (_, files, _) in methods.items():
        samples = [
            [duration for case, duration in zip(cases, seconds, strict=True) if case == (method, index)]
            for index in range(len(files))
        ]
        yield method, list(map(statistics.median, samples))


def edit_with_element_tree(path):
    """The baseline: a minimal script that does not validate, and drops comments and formatting."""
    tree = ElementTree.parse(path)
    values = {entry.findtext("name"): entry.find("value") for entry in tree.iter("property")}
    for key, value in REQUESTED_PROPERTIES.items():
        if key not in values:
            entry = ElementTree.SubElement(tree.getroot(), "property")
            ElementTree.SubElement(entry, "name").text = key
            values[key] = ElementTree.SubElement(entry, "value")
        values[key].text = str(value)
    tree.write(path)


def measure_python_methods(path, texts):
    def run_cli(*arguments):
        subprocess.run([Path(sys.executable).with_name("ebbtide"), *arguments], check=True, stdout=subprocess.DEVNULL)

    methods = {
        "library `edit_emrfs_site`": lambda: ebbtide.edit_emrfs_site(path, REQUESTED_PROPERTIES),
        "ElementTree script, no validation": lambda: edit_with_element_tree(path),
        "`ebbtide check`": lambda: run_cli("check", path),
        "`ebbtide render`": lambda: run_cli("render", "emr-configurations", path, "--from", "emrfs-site"),
    }
    for method, action in methods.items():
        yield (
            method,
            [
                measure_median_seconds(lambda text=text, action=action: (path.write_text(text), action()), REPEAT_COUNT)
                for text in texts
            ],
        )


def main():
    warnings.simplefilter("ignore", ebbtide.SettingsWarning)
    texts = [build_vendor_file(size) for size in ENTRY_COUNTS]
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        rows = [
            *measure_ansible_methods(directory, texts),
            *measure_python_methods(directory / "emrfs-site.xml", texts),
        ]
    header = [
        "seconds",
        *(f"{size:,} entries, {len(text) // 1000:,} kB" for size, text in zip(ENTRY_COUNTS, texts, strict=True)),
    ]
    print_table(
        [*header, "time ratio at 10 times the size"],
        [
            [method, *times, times[2] / times[1]] if times[1:] else [method, *times, "", "", ""]
            for method, times in rows
        ],
    )
