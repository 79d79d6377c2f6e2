"""The library's file functions."""

import pytest

import ebbtide


@pytest.mark.parametrize("name", ["jvm.config", "emrfs-site.xml", "rules.json"])
def test_edit_properties_rejects_other_file_types(tmp_path, name):
    (tmp_path / name).write_text("any")
    with pytest.raises(ebbtide.EbbtideError, match=f"{name}.*properties file"):
        ebbtide.edit_trino_properties(tmp_path / name, {"a": 1})
    assert (tmp_path / name).read_text() == "any"


def test_dry_run_warns_about_missing_directory(tmp_path):
    report = ebbtide.edit_emrfs_site(tmp_path / "absent/emrfs-site.xml", {"fs.s3.maxRetries": 1}, dry_run=True)
    assert (report.ok, [problem.key for problem in report.problems]) == (True, ["path"])


def test_check_file_rejects_unknown_option_for_xml(tmp_path):
    (tmp_path / "a.xml").write_text("<configuration/>")
    with pytest.raises(ebbtide.InvalidSettings, match="overrule") as raised:
        ebbtide.check_file(tmp_path / "a.xml", overule=["a"])
    assert [problem.key for problem in raised.value.problems] == ["overule"]
