"""What TensorBoard, `status` and `report` show of a run."""

import json
import math
import os
import re
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor, wait
from html.parser import HTMLParser

import pytest
from harness import logged, longhaul, tiny_job
from launches import Launch, logged_lines, train
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

MARKUP = "<img src=x onerror=alert(1)>&amp;\"'<!--"


def ask(*words, code=0):
    line = ["longhaul", *map(str, words)]
    done = subprocess.run(line, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=120, check=False)
    assert done.returncode == code, done.stderr
    return done.stderr if code else done.stdout


def status(run):
    return json.loads(ask("status", run, "--json"))


def scalars(events, tag):
    return [(event.step, event.value) for event in events.Reload().Scalars(tag)]


def as_stored(directory):
    """Shows every event in the files, as TensorBoard's loaders would if they hid nothing."""
    return EventAccumulator(str(directory), purge_orphaned_data=False)


def from_log(run, field):
    return [(line["global_step"], pytest.approx(line[field], rel=1e-6)) for line in logged(run) if field in line]


class Page(HTMLParser):
    """A report's elements and text."""

    def __init__(self, file):
        super().__init__()
        self.elements, self.text = [], ""
        self.feed(file.read_text())
        self.close()

    def handle_starttag(self, tag, attrs):
        self.elements.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += data + "\n"

    def named(self, name):
        return [attributes for tag, attributes in self.elements if tag == name]


def report(run):
    """Also checks that the page stands alone and has only numbers for coordinates."""
    file = run / "report.html"
    assert ask("report", run) == f"{file}\n"
    page = Page(file)
    assert not {tag for tag, _ in page.elements} & {"script", "img", "link", "a", "iframe", "object"}
    assert not re.search(r"url\(|@import", file.read_text())
    for _, attributes in page.elements:
        assert not {"src", "href", "onerror"} & attributes.keys()
        for name in {"x", "y", "x1", "x2", "y1", "y2", "cx", "cy", "points"} & attributes.keys():
            assert re.fullmatch(r"-?[\d.]+%?|(\d{1,4},\d{1,4} )+", attributes[name])
    return page


def made_up_run(folder, lines, state="stopped", reason=""):
    """A run directory of one launch, which left its allocation open."""
    folder.mkdir(exist_ok=True)
    step = lines[-1]["global_step"] if lines else 0
    allocation = dict(start_time=1e9, start_step=0, end_step=0, state="running", reason="", lock_token="9")
    records = dict(
        launch=dict(resume_from_checkpoint="auto", start_step=0, continues=-1, length="", keys={}),
        status=dict(state=state, global_step=step, reason=reason, time=1e9 + 60),
        allocations=dict(last_step=None, model="", data_summary="", allocations=[allocation]),
    )
    for name, record in records.items():
        (folder / f"{name}.json").write_text(json.dumps(record | dict(format_version=1)))
    (folder / "logging.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    return folder


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    keys, _ = tiny_job(tmp_path_factory.mktemp("watching"))
    dataset = shutil.copy(keys["dataset"], keys["dataset"].with_name("<b>data.jsonl"))
    return keys | dict(dataset=dataset, max_length=90, truncation_strategy="delete", max_steps=8, save_steps=3)


def test_three_allocations_look_like_one_run(job, tmp_path, monkeypatch):
    run = tmp_path / MARKUP
    keys = job | dict(output_dir=run, system=MARKUP + "</dd></style>")
    monkeypatch.setenv("SLURM_JOB_END_TIME", str(2**32))  # so that no squeue is asked
    longhaul("train", keys | dict(exit_interval=2), 2, code=75, SLURM_JOB_ID="4101")
    monkeypatch.setenv("SLURM_JOB_ID", "4102")
    train(keys, code=-9, fault="kill path=.checkpoint-8")
    monkeypatch.delenv("SLURM_JOB_ID")
    for later in run.glob("checkpoint-[4-9]"):
        shutil.rmtree(later)
    watching = EventAccumulator(str(run / "runs"))
    assert scalars(watching, "train/loss") == from_log(run, "loss")

    killed = status(run)
    wanted = dict(state="failed", killed=True, global_step=8, checkpoint_step=3, last_step=8)
    assert killed.items() >= (wanted | dict(loss=logged(run)[-1]["loss"], evaluation=None)).items()
    assert "killed" in report(run).text

    train(keys | dict(exit_interval=5), code=75)
    assert [line["global_step"] for line in logged(run)] == [1, 2, 3, 4, 5]
    assert scalars(watching, "train/loss") == from_log(run, "loss")
    for field in ("loss", "grad_norm", "learning_rate", "token_acc", "tokens_per_second"):
        assert scalars(as_stored(run / "runs"), f"train/{field}") == from_log(run, field)
    times = [event.wall_time for event in as_stored(run / "runs").Reload().Scalars("timers/forward")]
    assert times == [line["time"] for line in logged(run)]

    stopped = status(run)
    fields = ("job_id", "start_step", "end_step", "ranks", "layout", "state", "reason")
    assert [tuple(allocation[field] for field in fields) for allocation in stopped["allocations"]] == [
        ("4101", 0, 2, 2, "data 2, ZeRO 1", "stopped", "exit_interval"),
        ("4102", 2, 8, 1, "data 1, ZeRO 0", "killed", ""),
        (None, 3, 5, 1, "data 1, ZeRO 0", "stopped", "exit_interval"),
    ]
    pace = sum(line["step_seconds"] for line in logged(run)[3:]) / 2
    assert stopped["seconds_left"] == pytest.approx(3 * pace)
    text = ask("status", run)
    assert text.startswith("stopped at step 5: exit_interval\nnewest resumable checkpoint: step 5\n")
    assert "step 5 of 8 (62%)" in text
    assert re.search(r"2 +4102 .* 3-8 +1 rank on 1 node, data 1, ZeRO 0, .* killed\n", text)

    page = report(run)
    for shown in (
        MARKUP + "\n",
        keys["system"],
        "<b>data.jsonl",
        "1 dropped",
        "(not packed)",
        "4101",
        "backward",
        "#3",
    ):
        assert shown in page.text
    assert not page.named("b")
    assert len(page.named("polyline")) == 7


def test_status_tells_a_live_run_from_a_killed_one(job, tmp_path):
    run = tmp_path / "run"
    with Launch(job | dict(output_dir=run, max_steps=10**6, save_steps=0, report_to="none")) as launch:
        launch.wait_until(lambda: logged_lines(run) >= 2)
        launch.send(signal.SIGSTOP, 0)
        live = status(run)
        assert (live["state"], live["killed"], live["allocations"][0]["state"]) == ("running", False, "running")
        assert live["global_step"] >= 2
        assert live["seconds_left"] > 0
        assert f"held by process {launch.pid(0)} " in report(run).text
        launch.send(signal.SIGKILL, 0)
        launch.ends(-9)
    dead = status(run)
    assert (dead["state"], dead["killed"], dead["allocations"][0]["state"]) == ("failed", True, "killed")
    assert not (run / "runs").exists()


def test_status_follows_the_lock_of_another_host(tmp_path):
    run = made_up_run(tmp_path, [dict(global_step=1, loss=2.0)], "running")
    lock = run / ".lock1@node07@4242@1@elsewhere@17@9"
    lock.write_text("x")
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(ask, "status", run)
        while not wait([answer], timeout=0.05).done:
            lock.touch()
    assert answer.result().startswith("running at step 1\n")
    assert "held by: process 4242 on node07 (Slurm job 17)" in answer.result()
    os.utime(lock, (0, 0))
    assert status(run)["killed"]


def test_events_catch_up_on_what_could_not_be_written(job, tmp_path):
    keys = job | dict(output_dir=tmp_path, add_version=True, exit_interval=3)
    assert train(keys, code=75, fault="full path=tfevents").count("going on without it") == 1
    (first,) = tmp_path.glob("v0-*")
    evaluation = dict(global_step=3, epoch=1.0, eval_loss=4.5, eval_token_acc=0.25)
    with (first / "logging.jsonl").open("a") as log:
        log.write(json.dumps(evaluation) + "\n")
    train(keys, code=75, fault="full path=tfevents at=2 count=1")
    (events,) = (tmp_path / "runs").iterdir()
    assert events.name == first.name
    assert scalars(as_stored(events), "train/loss") == from_log(next(tmp_path.glob("v1-*")), "loss")
    assert [step for step, _ in scalars(as_stored(events), "train/epoch")] == [1, 2, 3, 4, 5, 6]
    assert scalars(as_stored(events), "eval/loss") == [(3, 4.5)]
    assert [allocation["end_step"] for allocation in status(tmp_path)["allocations"]] == [3, 6]


def test_a_run_with_evaluations_and_faults(tmp_path):
    lines = [
        dict(global_step=1, loss=2.0, grad_norm=0.0, learning_rate=0.0, step_seconds=1),
        dict(global_step=1, eval_loss=None, eval_perplexity=None, eval_token_acc=0.0),
        dict(global_step=2, loss=1e308, grad_norm=None, learning_rate=0.0),
        dict(global_step=3, loss=math.nan),
        dict(global_step=4, loss=1.5, tokens_per_second=1234.5),
        dict(global_step=4, eval_loss=1.75, eval_perplexity=5.75, eval_token_acc=0.5, best_step=4),
        dict(global_step=5, skipped="loss nan, gradient norm nan"),
    ]
    run = made_up_run(tmp_path, lines, "finished", MARKUP)
    with (run / "logging.jsonl").open("a") as log:
        log.write('{"global_step": 6, "loss": 0.')
    seen = status(run)
    assert (seen["global_step"], seen["loss"], seen["last_step"], seen["seconds_left"]) == (5, 1.5, None, 0)
    assert seen["evaluation"] == lines[5]
    assert [(one["end_step"], one["state"], one["layout"]) for one in seen["allocations"]] == [(5, "finished", None)]
    assert "loss 1.7500, perplexity 5.75, token accuracy 50.0% at step 4; best at step 4" in ask("status", run)
    page = report(run)
    for shown in (MARKUP, "3 not finite", "step 4: 1.75", "best at step 4"):
        assert shown in page.text


def test_a_long_log_gives_a_small_page_that_keeps_its_spike(tmp_path):
    lines = [dict(global_step=step, loss=9 if step == 31_337 else 1 + step % 2) for step in range(1, 100_001)]
    page = report(made_up_run(tmp_path, lines))
    assert (tmp_path / "report.html").stat().st_size < 30_000
    (band,) = page.named("polygon")
    corners = sorted((int(y), int(x)) for x, y in (pair.split(",") for pair in band["points"].split()))
    assert corners[0] == (pytest.approx(200, abs=1), pytest.approx(627, abs=3))  # of 2000, on an axis from 0 to 10
    assert corners[1][0] == 1600


def test_an_empty_run_has_a_page_and_bad_input_a_message(tmp_path):
    assert "no run in" in ask("report", tmp_path, code=2)
    assert not list(tmp_path.iterdir())
    run = made_up_run(tmp_path, [], "running")
    assert "No values yet" in report(run).text
    assert ask("report", run, "--to", tmp_path / "copy.html") == f"{tmp_path / 'copy.html'}\n"
    assert ".html" in ask("report", run, "--to", run / "logging.jsonl", code=2)
    assert "--to" in ask("report", run, "--to", run / "nowhere/page.html", code=2)
    assert "unknown flag --out" in ask("report", run, "--out", "page.html", code=2)
    (run / "allocations.json").write_text("{")
    assert status(run)["killed"]
    for name in ("logging.jsonl", "allocations.json"):
        (run / name).write_text('{"global_step": 1, "format_version": 2}\n')
        assert f"{name} has format version 2" in ask("status", run, code=2)
