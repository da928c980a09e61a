"""LONGHAUL_PROFILE gives one step's time by kernel, and never costs the run."""

import json

from harness import logged, longhaul, tiny_job


def test_the_third_step_of_a_launch_is_profiled_or_warned_of(tmp_path):
    keys, _ = tiny_job(tmp_path)
    keys |= dict(max_steps=7, exit_interval=4)
    unwritable = longhaul("train", keys, code=75, LONGHAUL_PROFILE=str(tmp_path / "absent/profile.json"))
    assert "warning: LONGHAUL_PROFILE: there is no profile" in unwritable.stderr

    longhaul("train", keys, ranks=2, LONGHAUL_PROFILE=str(tmp_path / "profile.json"))
    assert sum("loss" in line for line in logged(keys["output_dir"])) == 7
    profile = json.loads((tmp_path / "profile.json").read_text())
    assert (profile["format_version"], profile["step"]) == (1, 7)
    seconds = [kernel["seconds"] for kernel in profile["kernels"]]
    assert seconds == sorted(seconds, reverse=True) and seconds[0] > 0
    calls = {kernel["name"]: kernel["calls"] for kernel in profile["kernels"]}
    assert calls["attention"] == calls["attention_backward"] and calls["attention"] % 3 == 0  # three layers
    assert "aten::mm" not in calls and "aten::addmm" not in calls  # their time is counted once, as `multiply`
