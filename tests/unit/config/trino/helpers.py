import zipfile

from ansible_collections.ebbtide.trino.plugins.module_utils._common.properties_file import parse_properties
from ansible_collections.ebbtide.trino.plugins.module_utils._config.trino.properties_planner import plan_properties_edit
from ansible_collections.ebbtide.trino.plugins.plugin_utils._requests.properties_compiler import compile_request


def plan_edit(text="", path=None, **options):
    return plan_properties_edit(text.encode(), path and str(path), compile_request(options) | {"diff": True})


def render_settings(text="", **options):
    edit = plan_edit(text, **options)
    assert not edit.errors
    return parse_properties(edit.content)


def get_severity_by_key(edit):
    """Return the highest severity for each key, without the warning about unchecked keys."""
    problems = [problem for problem in edit.problems if (problem.key, problem.value) != ("install_dir", None)]
    return {problem.key: problem.severity for problem in reversed(problems)}


def create_patched_installation(engine, install_dir, version, replacements=()):
    """Simulate a vendor build: the real jars, with string constants of the main jar replaced."""
    (install_dir / "lib").mkdir(parents=True)
    main_jar = f"{engine.name}-main-{engine.version}.jar"
    for jar in (engine.install_dir / "lib").iterdir():
        if jar.name != main_jar:
            (install_dir / "lib" / jar.name).symlink_to(jar)
    with (
        zipfile.ZipFile(engine.install_dir / "lib" / main_jar) as source,
        zipfile.ZipFile(install_dir / "lib" / f"{engine.name}-main-{version}.jar", "w") as copy,
    ):
        for name in source.namelist():
            if any(word in name for word in ("Config", "Module", "Server")):
                data = source.read(name)
                for old, new in replacements:
                    data = data.replace(encode_utf8_constant(old), encode_utf8_constant(new))
                copy.writestr(name, data)
    return install_dir


def encode_utf8_constant(text):
    return b"\x01" + len(text).to_bytes(2, "big") + text.encode()
