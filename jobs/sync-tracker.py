#!/usr/bin/env python3
"""Sends a run's log to a tracker, from a machine that can reach it. Run it again to send what is new.

It needs the tracker's own Python package, and takes the tracker's usual variables for its address and credentials.
"""

from __future__ import annotations

import argparse
import json
import re
import sys
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

FORMAT_VERSION = 1
Line = dict[str, Any]


@dataclass
class Run:
    project: str
    name: str
    config: Line
    lines: list[Line]  # that are to be sent
    id: str | None  # the tracker's, if it has the earlier lines


def metrics_of(line: Line) -> dict[str, float]:
    """Grouped as in the event files."""
    metrics = {f"timers/{name}": seconds for name, seconds in line.get("timers", {}).items()}
    losses = line.get("eval_dataset_loss", {})
    metrics |= {f"eval/dataset_loss/{name}": loss for name, loss in losses.items() if loss is not None}
    for name, value in line.items():
        if name in ("global_step", "time", "format_version") or not isinstance(value, (int, float)):
            continue
        group = "eval" if name.startswith(("eval_", "best_")) else "memory" if name.endswith("_bytes") else "train"
        metrics[f"{group}/{name.removeprefix('eval_')}"] = float(value)
    return metrics


def with_baseline_apart(line: Line) -> list[Line]:
    """The first step's line may hold the evaluation of step 0."""
    own = {name: value for name, value in line.items() if not name.startswith("baseline_")}
    baseline = {"eval_" + name.removeprefix("baseline_"): value for name, value in line.items() if name not in own}
    return [baseline | dict(global_step=0, time=line["time"]), own] if baseline else [own]


def to_wandb(run: Run) -> str:
    import wandb

    run_id = run.id or uuid.uuid4().hex
    only_the_run = wandb.Settings(x_disable_stats=True, x_disable_meta=True, disable_git=True, save_code=False)
    keys = dict(project=run.project, name=run.name, id=run_id, resume="allow", settings=only_the_run)
    with wandb.init(**keys) as tracked:
        tracked.config.update(run.config, allow_val_change=True)
        tracked.define_metric("*", step_metric="train/global_step")
        for line in run.lines:
            tracked.log(metrics_of(line) | {"train/global_step": line["global_step"]})
    return run_id


def to_swanlab(run: Run) -> str:
    import swanlab

    earlier = dict(id=run.id, resume="allow") if run.id else {}
    tracked = swanlab.init(project=run.project, experiment_name=run.name, config=run.config, **earlier)
    for line in run.lines:
        swanlab.log(metrics_of(line), step=line["global_step"])
    run_id = tracked.id
    swanlab.finish()
    return run_id


def mlflow_name(metric: str) -> str:
    """MLflow refuses most punctuation and odd paths, which a dataset's name may have."""
    group, mark, dataset = metric.partition("dataset_loss/")
    return group + mark + re.sub(r"[^\w-]", "_", dataset)[-200:]


def to_mlflow(run: Run) -> str:
    import mlflow

    mlflow.set_experiment(run.project)
    with mlflow.start_run(run_id=run.id, run_name=run.name) as tracked:
        if not run.id:  # a parameter cannot be changed
            mlflow.log_params({key: str(value)[:500] for key, value in run.config.items()})
        for line in run.lines:
            metrics = {mlflow_name(name): value for name, value in metrics_of(line).items()}
            mlflow.log_metrics(metrics, step=line["global_step"])
        return tracked.info.run_id


TRACKERS: dict[str, Callable[[Run], str]] = dict(wandb=to_wandb, swanlab=to_swanlab, mlflow=to_mlflow)


def place_of(line: Line) -> list[int]:
    """An evaluation's line follows its step's."""
    return [line["global_step"], int("eval_seconds" in line)]


def check_version(file: Path, content: Line) -> Line:
    if content.get("format_version", FORMAT_VERSION) > FORMAT_VERSION:
        sys.exit(f"{file} has format version {content['format_version']}; use the script of the release that wrote it")
    return content


def sync(tracker: str, folder: Path, project: str, name: str) -> None:
    log, note = folder / "logging.jsonl", folder / f"sent-to-{tracker}.json"
    whole_lines = log.read_text().split("\n")[:-1]  # the run may be writing the last
    lines = [part for line in whole_lines for part in with_baseline_apart(check_version(log, json.loads(line)))]
    sent = check_version(note, json.loads(note.read_text())) if note.exists() else {}
    this_run = dict(format_version=FORMAT_VERSION, project=project, began=lines[0]["time"] if lines else None)
    if any(sent.get(key) != value for key, value in this_run.items()):
        sent = {}
    new = [line for line in lines if place_of(line) > sent.get("place", [])]
    if new:
        note.with_suffix(".tmp").touch()  # before anything is sent, since without the note it would be sent again
        config = json.loads((folder / "args.json").read_text())
        run_id = TRACKERS[tracker](Run(project, name, config, new, sent.get("id")))
        note.with_suffix(".tmp").write_text(json.dumps(this_run | dict(id=run_id, place=place_of(new[-1]))))
        note.with_suffix(".tmp").replace(note)
    print(f"sent {len(new)} new lines of {len(lines)} to {tracker}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tracker", choices=TRACKERS)
    parser.add_argument("folder", type=Path, help="the run directory, which holds logging.jsonl")
    parser.add_argument("--project", default="longhaul", help="the project, or MLflow's experiment")
    parser.add_argument("--name", help="the run's name; by default its directory's")
    given = parser.parse_args()
    try:
        sync(given.tracker, given.folder, given.project, given.name or given.folder.resolve().name)
    except (ImportError, OSError, json.JSONDecodeError) as error:
        sys.exit(f"cannot send {given.folder} to {given.tracker}: {error}")


if __name__ == "__main__":
    main()
