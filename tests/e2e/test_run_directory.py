"""Whole launches on disks that are too small, and in directories that people and purges change."""

import contextlib
import json
import re
import shutil
import socket
import subprocess
from collections import Counter

import pytest
from harness import ROOT, longhaul, tiny_job
from launches import PP, TP, Launch, assert_same_model, assert_same_run, logged_lines, saved_steps, status, train

HOST = socket.gethostname()


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    keys, _ = tiny_job(tmp_path_factory.mktemp("whole"), tie_word_embeddings=True)
    (keys["model"] / "merges.txt").write_text("a b\n")
    train(keys)
    return keys


@pytest.fixture
def keys(whole, run):
    return whole | dict(output_dir=run)


@pytest.fixture
def held(tmp_path):
    return tmp_path / "held"


def test_a_run_that_could_not_save_takes_no_step(keys, run):
    said = train(keys, 2, code=1, fault="quota rank=1 call=fallocate")
    assert re.search(f"cannot write a checkpoint of .* rank 1 on {HOST}: Disk quota exceeded", said), said
    assert (status(run)["state"], logged_lines(run), list(run.glob(".*"))) == ("failed", 0, [])


def test_room_for_the_model_alone_serves_a_run_that_asks_for_no_saves(whole, keys, run):
    """A limit on a file's size stands for the disk's."""
    limit = f"--fsize={2 * (keys['model'] / 'model.safetensors').stat().st_size}"

    def launch(*flags):
        line = ["prlimit", limit, "longhaul", "train", *(f"--{key}={value}" for key, value in keys.items()), *flags]
        return subprocess.run(line, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=180, check=False)

    refused = launch()
    assert (refused.returncode, "the model alone would fit" in refused.stderr) == (1, True), refused.stderr
    done = launch("--save_steps=0", "--save_minutes=0")
    assert (done.returncode, saved_steps(run)) == (0, []), done.stderr
    assert_same_model(run / "final", whole["output_dir"] / "final", exact=False)
    assert "nothing to do" in train(keys)


def test_saves_that_keep_failing_end_the_launch(keys, run):
    keys |= dict(max_steps=10**6, save_steps=2)
    said = train(keys, code=1, fault="full path=.checkpoint- at=1000")
    assert "3 saves in a row failed" in said
    assert logged_lines(run) <= saved_steps(run)[-1] + 8


@pytest.mark.parametrize(
    ("ranks", "more"),
    [(4, {TP: 2, PP: 2}), (2, dict(zero_stage=3, tuner_type="lora")), (2, dict(freeze_parameters="model.layers.0"))],
)
def test_the_model_from_memory_is_the_checkpoints(keys, run, tmp_path, ranks, more):
    keys |= more | dict(max_steps=2, max_shard_size="50KB")
    assert "written from memory" in train(keys, ranks, fault="full path=.checkpoint-")
    assert (status(run)["state"], saved_steps(run), list(run.glob(".*"))) == ("finished", [], [])
    train(keys | dict(output_dir=tmp_path / "saved"), ranks)
    got, wanted = ({file.name: file.read_bytes() for file in top.glob("final/*")} for top in (run, tmp_path / "saved"))
    assert got == wanted
    assert "merges.txt" in got


def test_a_save_is_announced_while_the_next_step_still_runs(keys, run, held):
    with Launch(keys | dict(save_steps=1), 2, f"hold={held} path=logging.jsonl call=pwrite at=2") as launch:
        launch.wait_until(lambda: held.exists() and f"saved {run}/checkpoint-1 " in launch.said())
        assert saved_steps(run) == [1]
        held.unlink()
        assert launch.ends(0).count("/checkpoint-1 ") == 1


def test_a_moved_run_saves_in_its_new_place_and_says_so(whole, keys, run, held, tmp_path):
    moved = tmp_path / "moved"
    with Launch(keys | dict(save_steps=1), 2, f"hold={held} path=logging.jsonl call=pwrite at=3") as launch:
        launch.wait_until(held.exists)
        run.rename(moved)
        held.unlink()
        assert f"was moved to {moved} while" in launch.ends(2)
    assert (run.exists(), saved_steps(moved)[-1], status(moved)["state"]) == (False, 3, "failed")
    train(keys | dict(output_dir=moved))
    assert_same_run(moved, whole["output_dir"], exact=False)


def test_a_run_that_is_moved_while_its_data_is_prepared_leaves_the_old_place_alone(keys, run, held, tmp_path):
    with Launch(keys | dict(cache_dir=tmp_path / "cache"), fault=f"hold={held} path=.h5 call=fsync") as launch:
        launch.wait_until(held.exists)
        run.rename(tmp_path / "moved")
        run.mkdir()
        (run / "args.json").write_text("another run's")
        held.unlink()
        assert "was moved" in launch.ends(2)
    assert [(file.name, file.read_text()) for file in run.iterdir()] == [("args.json", "another run's")]


def test_a_deleted_run_ends_and_is_not_made_again(keys, run, held):
    with Launch(keys, fault=f"hold={held} path=logging.jsonl call=pwrite at=3") as launch:
        launch.wait_until(held.exists)
        shutil.rmtree(run.rename(run.with_name("doomed")))
        assert "deleted" in launch.ends(1, 2)  # 1 if it looked while the deletion was under way
    assert not run.exists()


def test_a_purged_run_is_refused_even_if_it_was_killed(keys, run):
    train(keys | dict(save_steps=2), code=-9, fault="kill path=.checkpoint-4")
    shutil.rmtree(run / "checkpoint-2")
    assert "had reached step 2, but its checkpoints are gone" in train(keys, code=2)
    assert logged_lines(run) >= 4


def test_status_and_train_agree_on_a_final_without_checkpoints(keys, run, tmp_path, monkeypatch):
    base = shutil.copytree(keys["model"], tmp_path / "base")
    shutil.copy(ROOT / "inputs/tiny-model/tokenizer.json", base)
    monkeypatch.chdir(tmp_path)
    keys |= dict(model="./base", max_steps=1)
    train(keys)
    shutil.rmtree(run / "checkpoint-1")

    def status_from_elsewhere():
        with contextlib.chdir(run):
            return json.loads(longhaul("status . --json", {}).stdout)

    assert status_from_elsewhere()["state"] == "finished"
    (run / "final/tokenizer.json").write_text("{}")
    assert "has a damaged tokenizer.json" in status_from_elsewhere()["reason"]
    (run / "final/tokenizer.json").unlink()
    assert "lacks tokenizer.json" in status_from_elsewhere()["reason"]
    assert "checkpoints are gone" in train(keys, code=2)


def test_a_report_does_not_replace_another_programs(whole, run):
    shutil.copytree(whole["output_dir"], run)
    for _ in range(2):
        longhaul(f"report {run}", {})
    (run / "report.html").write_text("mine")
    assert "--to" in longhaul(f"report {run}", {}, code=2).stderr
    assert (run / "report.html").read_text() == "mine"


def calls_on(run, ranks, *flags):
    """Of one launch of the sample run: the calls that name something in it, counted by that name without digits."""
    traces = run.with_name("traces")
    traces.mkdir()
    tracer = ["strace", "-ff", "--seccomp-bpf", "-e", "trace=%file", "-o", traces / "calls"]
    line = ["mpirun", "--oversubscribe", "--bind-to", "none", "-n", ranks, *tracer, "store_driver", "run", *flags]
    subprocess.run([*map(str, line), f"--output_dir={run}"], check=True, capture_output=True, timeout=180)
    text = "".join(file.read_text() for file in traces.iterdir())
    shutil.rmtree(traces)
    return Counter(re.sub(r"tmp-\w+|\d", "", name) for name in re.findall(f'"{re.escape(str(run))}/([^"]*)"', text))


@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
def test_calls_on_checkpoints_do_not_grow_with_the_ranks_squared(tmp_path):
    """The second launch only verifies. Up to seven ranks, each has written a file."""
    counts = []
    for ranks in (3, 6):
        calls_on(tmp_path / f"run-{ranks}", ranks, 1, "--max_steps=1")
        counts.append(calls_on(tmp_path / f"run-{ranks}", ranks, 1, "--max_steps=1"))
    few, many = counts
    assert many["checkpoint-/manifest.json"] == few["checkpoint-/manifest.json"]
    assert 0 < many["checkpoint-/rank-.h"] <= 2 * few["checkpoint-/rank-.h"]


@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
def test_calls_do_not_grow_with_the_kept_checkpoints_squared(tmp_path):
    flags = ("--save_only_model=true", "--save_total_limit=1000")
    few, many = (calls_on(tmp_path / f"run-{saves}", 1, saves, *flags).total() for saves in (10, 40))
    assert many <= 4 * few
