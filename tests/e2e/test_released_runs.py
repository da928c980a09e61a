"""Runs that a release stopped on two ranks go on, elsewhere and on one rank, as that release went on with them."""

import json
import shutil
import subprocess
from contextlib import chdir as working_in
from pathlib import Path

import pytest
from harness import logged, longhaul

RELEASED = Path(__file__).with_name("released")
FIELDS = ("global_step", "epoch", "tokens", "learning_rate", "loss", "grad_norm", "eval_loss")
CASES = {
    (file.stem, name): case for file in RELEASED.glob("*.json") for name, case in json.loads(file.read_text()).items()
}


def go_on(keys):
    """The whole log, once the run has finished."""
    longhaul("train", keys)
    final = max(Path(keys["output_dir"]).rglob("final"))
    assert list(final.glob("*.safetensors"))
    return [{field: line[field] for field in FIELDS if field in line} for line in logged(final.parent)]


@pytest.fixture
def stored(tmp_path, release):
    subprocess.run(["tar", "xf", RELEASED / f"{release}.tar.gz", "--no-same-owner", "-C", tmp_path], check=True)
    with working_in(tmp_path):
        yield tmp_path


@pytest.mark.parametrize("keeps_cache", [True, False], ids=["cached", "uncached"])
@pytest.mark.parametrize("release, name", CASES)
def test_a_released_run_goes_on_to_the_same_losses(stored, release, name, keeps_cache):
    case = CASES[release, name]
    if not keeps_cache:
        shutil.rmtree("cache")
    assert go_on(case["keys"]) == [pytest.approx(line, rel=2e-5) for line in case["lines"]]


@pytest.mark.parametrize("release, name", CASES)
def test_a_released_run_can_be_inspected_and_exported(stored, release, name):
    status = json.loads(longhaul(f"status {name} --json", {}).stdout)
    assert (status["state"], status["checkpoint_step"], status["allocations"][0]["ranks"]) == ("stopped", 3, 2)
    longhaul(f"export {status['checkpoint']}", dict(to="exported"))
    assert list(Path("exported").glob("*.safetensors"))
