from ansible_collections.ebbtide.trino.plugins.module_utils._common.problems import InvalidSettings, Problem


def test_problem_masks_secret_and_escapes_newline():
    problems = [Problem("a.secret", "hunter2", "wrong", "Fix it."), Problem("b", "x\ny", "invalid", "Change it.")]

    assert (
        str(InvalidSettings(problems))
        == "2 problems:\n- a.secret=********: wrong. Fix it.\n- b=x\\ny: invalid. Change it."
    )
