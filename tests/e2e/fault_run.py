"""Trains short runs through seeded faults, and checks what each launch and each run leaves.

A seed is one run, which finishes once and is then extended. Each launch meets a few faults that pass and then one that
may end it, and before it a user or a purge may have changed the files. Only faults that struck are counted. Runs with
even seeds change their layout at each launch; the rest keep one, and must equal the whole run bit for bit. The seed
fixes the faults, but not exactly where they land. A seed that fails keeps its folder, and the next one goes on.

    python tests/e2e/fault_run.py [--faults N] [--seed FIRST] [--patience SECONDS_UNTIL_A_HANG]
"""

import argparse
import itertools
import json
import os
import random
import shutil
import signal
import sys
import tempfile
import time
import traceback
from collections import Counter
from pathlib import Path
from unittest import mock

import launches
from harness import edit_config, logged, tiny_job
from launches import (
    PP,
    SP,
    STOP_SIGNALS,
    TP,
    Launch,
    assert_same_log,
    assert_same_model,
    assert_same_state,
    logged_lines,
    saved_steps,
    status,
    train,
)

LENGTHS = [2, 4, 8, 16, 32, 64, 128]  # so the binary digits of a step's token count name its samples
EPOCH = [3, 3, 1]  # samples in each step
LAYOUTS = [  # with no ranks there is no launcher, which is the cheapest launch
    *[(0, {})] * 6,
    (2, {}),
    (2, {TP: "auto"}),
    (0, dict(gradient_checkpointing=True)),
    (0, dict(micro_batch_size=2)),
    (2, {"zero_stage": 3}),
    (2, {TP: 2}),
    (2, {PP: 2}),
    (3, {SP: 3, "zero_stage": 0}),
    (4, {SP: 2, "zero_stage": 2}),
]
MODEL = dict(hidden_size=12, intermediate_size=20, num_hidden_layers=2, tie_word_embeddings=True)
MOST_FAILED_SEEDS = 5
OTHER_ARGS = '{"trainer": "another", "mark": %d}'

# Where a save can be cut short: what picks the calls, which of them to strike at, and whether all ranks make them.
SAVE_STAGES = {
    "writing a share": ("path=.h5 call=pwrite", range(1, 21), True),
    "syncing a share": ("path=.h5 call=fsync", [1, 2], True),
    "leaving a receipt": ("path=/receipts/ call=rename", [1, 2], True),
    "writing the manifest": ("path=/manifest.", [1, 2, 3, 4], False),
    "syncing the log": ("path=logging.jsonl call=fsync", [2, 3], False),  # the first is at the launch's start
    "publishing": ("path=.checkpoint- call=rename", [2, 4], False),  # the odd ones are of receipts
    "pruning": ("path=/run/checkpoint- call=rename", [1], False),
    "deleting": ("path=.h5 call=unlink", [1], False),
}
NO_ROOM = {"full": "No space", "quota": "quota exceeded", "inodes": "No space"}


class Surroundings:
    """The files around one run, and what is done to them between launches.

    Each change is a method that returns the tally's name for it, if it could be made.
    """

    def __init__(self, rng, folder, source):
        self.rng, self.run, self.source = rng, folder / "run", source
        self.repository = folder / "hub/models--acme--tiny"
        self.notes, self.other_args, self.finished_model = set(), set(), None
        self.snapshot = self.publish("a" * 40)

    def publish(self, commit):
        snapshot = shutil.copytree(self.source, self.repository / "snapshots" / commit)
        (self.repository / "refs").mkdir(exist_ok=True)
        (self.repository / "refs/main").write_text(commit)
        return snapshot

    def move_refs_main(self):
        if not saved_steps(self.run):
            return None
        edit_config(self.publish(f"{self.rng.getrandbits(160):040x}"), rms_norm_eps=0.1)
        return "refs/main moved"

    def purge_base_weights(self):
        weights = self.snapshot / "model.safetensors"
        if not (saved_steps(self.run) and weights.exists()):
            return None
        weights.unlink()
        return "base weights purged"

    def leave_a_note(self):
        places = [self.run, *self.run.glob("final"), *self.run.glob("checkpoint-*")]
        place = self.rng.choice(sorted(places))
        if not place.exists():
            return None
        name = f"note-{len(self.notes)}.txt"
        (place / name).write_text(name)
        self.notes.add(name)
        return f"a user's file in {place.name.partition('-')[0]}/"

    def write_another_tools_args(self):
        args = self.run / "args.json"
        if not saved_steps(self.run) or (args.exists() and args.read_text() in self.other_args):
            return None
        args.write_text(OTHER_ARGS % len(self.other_args))
        self.other_args.add(args.read_text())
        return "another tool's args.json"

    def spoil_final(self):
        name = self.rng.choice(["config.json", "generation_config.json", "merges.txt"])
        if self.rng.random() < 0.5:
            (self.run / "final" / name).unlink()
        else:
            (self.run / "final" / name).write_text("")
        return "a file of final/ lost"

    def assert_nothing_lost(self):
        assert {file.read_text() for file in self.run.rglob("note-*")} == self.notes
        assert {file.read_text() for file in self.run.rglob("args.json")} >= self.other_args
        if self.finished_model:
            assert self.finished_model in [file.read_bytes() for file in self.run.rglob("model.safetensors")]


class Leg:
    """One launch and its faults. Each that may end it is a method that returns its name in the tally, if it struck."""

    def __init__(self, rng, keys, ranks):
        self.rng, self.keys, self.ranks, self.run = rng, keys, ranks, keys["output_dir"]
        self.start, self.rank = max(saved_steps(self.run), default=0), rng.randrange(max(ranks, 1))
        self.held, self.passing, self.passed = self.run.with_name("held"), {}, []

    def passing_faults(self, kills):
        """By name. A kill would take the log's unwritten lines with it."""
        rng, faults = self.rng, {}
        action, step = rng.choice(list(NO_ROOM)), self.start + rng.randint(1, 2)
        at = rng.randint(1, 3 if action == "inodes" else 20)
        faults[f"{action} for one save"] = f"{action} path=.checkpoint-{step}. rank={self.rank} at={at} count=1"
        record = rng.choice(["args.json", "status.json", "allocations.json", "launch.json"])
        faults[f"no room for {record}"] = f"{rng.choice(list(NO_ROOM))} path={self.run}/.{record} count=1"
        faults["EIO while pruning"] = f"halt path={self.run}/checkpoint- call=rename count=1"
        if not kills:
            faults["no room for the log"] = f"full path=logging.jsonl call=pwrite count={rng.randint(1, 2)}"
        return dict(rng.sample(sorted(faults.items()), 2))

    def launch(self, fault="", steps=4, kills=False):
        self.passing = self.passing_faults(kills)
        faults = [f"{text} label={label}" for label, text in enumerate(self.passing.values())]
        return Launch(self.keys | dict(exit_interval=self.start + steps), self.ranks, ";".join([*faults, fault]))

    def ends(self, launch, *codes):
        """A passing fault may happen to strike the save of a stop, and the launch then fails."""
        said = launch.ends()
        self.passed = [name for label, name in enumerate(self.passing) if f"struck: {label}" in said]
        return launch.ends(*codes, 1) if codes and self.passed and "could not be saved" in said else launch.ends(*codes)

    def is_held(self, launch):
        return launch.reaches(self.held.exists, pause=0.02)

    def from_outside(self, name, send, *codes):
        """Most often within a step or so of one that is held up until then, and else as soon as the ranks exist."""
        in_training = self.rng.random() < 0.85
        hold = f"hold={self.held} path=logging.jsonl call=pwrite at={self.rng.randint(2, 4)}"
        with self.launch(hold if in_training else "", steps=9, kills=not codes) as launch:
            assert not in_training or self.is_held(launch), launch.said()
            for rank in range(max(self.ranks, 1)):  # while all are alive
                launch.pid(rank)
            self.held.unlink(missing_ok=True)
            time.sleep(self.rng.uniform(0, 0.03 if in_training else 0.8))
            sent = launch.process.poll() is None and send(launch)
            said = self.ends(launch, *codes)
        if "stopped after step" in said:
            assert saved_steps(self.run)[-1] == status(self.run)["global_step"] == logged_lines(self.run)
        struck = sent and "(exit_interval)" not in said and "finished" not in said
        return f"{name} in {'training' if in_training else 'start-up'}" if struck else None

    def stop_signal(self):
        number = self.rng.choice(STOP_SIGNALS)
        return self.from_outside(number.name, lambda launch: launch.send(number, self.rank), 0, 75)

    def kill(self):
        return self.from_outside("SIGKILL", lambda launch: launch.send(signal.SIGKILL, self.rank))

    def preemption(self):
        """As Slurm does it, with a grace that may end during the save."""
        grace = self.rng.uniform(0, 0.2)

        def send(launch):
            ranks = range(max(self.ranks, 1))
            sent = [launch.send(number, rank) for number in (signal.SIGCONT, signal.SIGTERM) for rank in ranks]
            time.sleep(grace)
            for rank in ranks:
                launch.send(signal.SIGKILL, rank)
            return any(sent)

        return self.from_outside("preemption", send)

    def signal_to_mpirun(self):
        if not self.ranks:
            return self.stop_signal()
        number = self.rng.choice([signal.SIGUSR1, signal.SIGTERM])
        codes = (0, 75) if number == signal.SIGUSR1 else ()

        def send(launch):
            launch.process.send_signal(number)
            return True

        return self.from_outside(f"{number.name} to mpirun", send, *codes)

    def at_a_call(self, name, action, *codes):
        stages = SAVE_STAGES | {"opening the run": (f"path={self.run}/", range(1, 25), False)}
        stage, (calls, places, on_all_ranks) = self.rng.choice(list(stages.items()))
        fault = f"{action} {calls} at={self.rng.choice(places)} rank={self.rank if on_all_ranks else 0}"
        with self.launch(fault, steps=6, kills=not codes) as launch:
            return f"{name} while {stage}" if "fault:" in self.ends(launch, *codes) else None

    def kill_at_a_call(self):
        return self.at_a_call("SIGKILL", "kill")

    def signal_at_a_call(self):
        return self.at_a_call("a stop signal", f"signal={self.rng.choice(STOP_SIGNALS)}", 0, 75)

    def no_room(self):
        action, lasts = self.rng.choice(list(NO_ROOM)), self.rng.random() < 0.7
        at = self.rng.randint(1, 15 if action == "inodes" else 100)
        calls = f"at={at} count={10**9 if lasts else self.rng.randint(1, 4)}"
        fault = f"{action} path={self.run}/ rank={self.rank} {calls} label=last"
        with self.launch(fault, steps=7, kills=True) as launch:
            said = self.ends(launch, 0, 1, 75)
        assert launch.process.returncode != 1 or any(cause in said for cause in NO_ROOM.values()), said
        return f"{action}, {'lasting' if lasts else 'passing'}" if "struck: last" in said else None

    def no_room_for_any_save(self):
        with self.launch(f"quota call=fallocate path={self.run}/ rank={self.rank}") as launch:
            assert "cannot write a checkpoint" in self.ends(launch, 1)
        assert logged_lines(self.run) == self.start
        return "no room for any save"

    def unreadable_input(self):
        inputs = [("config.json", self.rank), ("/cache/", 0)]
        inputs += [("manifest.json", 0), ("rank-00000.h5", 0)] if self.start else [("model.safetensors", self.rank)]
        name, rank = self.rng.choice(inputs)
        with self.launch(f"unreadable path={name} rank={rank}") as launch:
            return f"EIO on {name}" if "fault:" in self.ends(launch, 0, 1, 75) else None

    def refusal(self, *codes):
        """Returns what a launch says that must change neither the log nor the checkpoints."""
        log = self.run / "logging.jsonl"
        before = log.exists() and log.read_bytes(), saved_steps(self.run)
        with Launch(self.keys | {TP: 1, PP: 1, SP: 1}) as launch:
            said = launch.ends(*codes)
        assert (log.exists() and log.read_bytes(), saved_steps(self.run)) == before
        return said

    def missing_mount(self):
        mount = self.keys["dataset"].parent
        away = mount.rename(mount.with_name("unmounted"))
        mount.mkdir()
        assert str(mount) in self.refusal(1, 2)
        away.replace(mount)
        return "the data's mount missing"

    def purged_checkpoints(self):
        if not (self.start and status(self.run)["state"] == "stopped"):
            return self.kill_at_a_call()
        away = self.run.with_name("away")
        away.mkdir(exist_ok=True)
        for checkpoint in self.run.glob("checkpoint-*"):
            checkpoint.rename(away / checkpoint.name)
        said = self.refusal(2)
        assert "checkpoints are gone" in said or "fetch the weights" in said, said  # those may have been purged too
        for checkpoint in away.iterdir():
            checkpoint.rename(self.run / checkpoint.name)
        return "checkpoints purged"

    def another_tools_directory(self):
        self.run.mkdir()
        record = self.run / self.rng.choice(["args.json", "logging.jsonl"])
        record.write_text(OTHER_ARGS % 0)
        assert "which it did not write" in self.refusal(2)
        assert record.read_text() == OTHER_ARGS % 0
        record.unlink()
        return f"another tool's {record.name} in a new output_dir"

    def moved_directory(self):
        moved = self.run.with_name("moved")
        place = self.rng.choice([f"path=logging.jsonl call=pwrite at={self.rng.randint(1, 3)}", "path=.h5 call=fsync"])
        with self.launch(f"hold={self.held} rank=0 {place}", steps=6) as launch:
            assert self.is_held(launch), launch.said()
            self.run.rename(moved)
            self.held.unlink()
            assert "was moved" in self.ends(launch, 2)
        assert not self.run.exists()
        assert self.passed or max(saved_steps(moved), default=0) == logged_lines(moved)
        moved.rename(self.run)
        return "directory moved"

    def fault_in_the_export(self):
        action = self.rng.choice(["kill", *NO_ROOM])
        fault = f"{action} path=.final rank=0 at={self.rng.randint(1, 5 if action == 'inodes' else 8)} label=last"
        with self.launch(fault, self.keys["max_steps"], kills=True) as launch:
            return f"{action} in the export" if "struck: last" in self.ends(launch) else None

    def no_room_at_the_end(self):
        action = self.rng.choice(list(NO_ROOM))
        end = self.keys["max_steps"]
        with self.launch(f"{action} path=.checkpoint-{end}. rank={self.rank}", end) as launch:
            return f"{action} for the last checkpoint" if "from memory" in self.ends(launch, 0) else None


def audit_samples(run, end):
    totals = [0] + [line["tokens"] for line in logged(run)]
    steps = [after - before for before, after in itertools.pairwise(totals)]
    assert [tokens.bit_count() for tokens in steps] == EPOCH * (end // len(EPOCH))
    epochs = [tuple(steps[first : first + len(EPOCH)]) for first in range(0, end, len(EPOCH))]
    for epoch in epochs:
        assert sorted(length for tokens in epoch for length in LENGTHS if tokens & length) == LENGTHS
    assert len(set(epochs)) > len(epochs) / 2, "epochs repeat one order"


def shuffled_forever(rng, items):
    while True:
        yield from rng.sample(items, len(items))


class Job:
    """What all seeds share: the model, the data, and the runs that met no fault."""

    def __init__(self, folder, steps=54):
        self.folder, self.steps = folder, steps
        keys, _ = tiny_job(folder, LENGTHS, **MODEL)
        (keys["model"] / "merges.txt").write_text("a b\n")
        keys |= dict(dataset_shuffle=True, global_batch_size=EPOCH[0], max_steps=steps)
        self.keys = keys | dict(learning_rate=5e-4, lr_scheduler_type="constant_with_warmup")

    def whole_run(self, ranks, layout):
        run = self.folder / f"whole-{LAYOUTS.index((ranks, layout))}"
        if not run.exists():
            train(self.keys | layout | dict(output_dir=run), ranks)
        return run


class Trial:
    """The run of one seed."""

    def __init__(self, job, seed):
        self.job, self.seed, self.rng, self.tally = job, seed, random.Random(seed), Counter()
        self.folder, self.launches = job.folder / f"seed-{seed}", 0
        self.run, mount = self.folder / "run", self.folder / "mount"
        mount.mkdir(parents=True)
        own = dict(dataset=Path(shutil.copy(job.keys["dataset"], mount)), cache_dir=self.folder / "cache")
        self.keys = job.keys | own | dict(model="acme/tiny", output_dir=self.run)
        self.around = Surroundings(self.rng, self.folder, job.keys["model"])
        faults = [Leg.stop_signal, Leg.kill, Leg.preemption, Leg.signal_to_mpirun, Leg.moved_directory]
        faults += [Leg.kill_at_a_call] * 3 + [Leg.no_room, Leg.unreadable_input] * 2 + [Leg.signal_at_a_call]
        faults += [Leg.purged_checkpoints, Leg.no_room_for_any_save, Leg.missing_mount]
        self.faults = shuffled_forever(self.rng, faults)
        changes = [Surroundings.move_refs_main, Surroundings.purge_base_weights, Surroundings.write_another_tools_args]
        self.changes = shuffled_forever(self.rng, [Surroundings.leave_a_note] * 2 + changes)

    def note(self, where, *faults):
        struck = [fault for fault in faults if fault]
        print(f"  seed {self.seed}, {where}: {'; '.join(struck) or 'missed'}", flush=True)
        self.tally.update(struck)

    def train_to(self, end, layouts):
        is_last = False
        while not is_last:
            ranks, layout = next(layouts)
            saving = dict(save_total_limit=self.rng.randint(1, 2), save_in_background=self.rng.random() < 0.7)
            saving |= dict(save_steps=self.rng.randint(1, 2))
            leg = Leg(self.rng, self.keys | layout | saving | dict(max_steps=end), ranks)
            if self.rng.random() < 0.5:
                self.note("between launches", next(self.changes)(self.around))
            is_last = leg.start + 10 >= end
            fault = self.rng.choice([Leg.fault_in_the_export, Leg.no_room_at_the_end]) if is_last else next(self.faults)
            if not self.launches and self.rng.random() < 0.5:
                fault = Leg.another_tools_directory
            self.launches += 1
            self.note(f"step {leg.start}, {ranks} ranks {layout}", fault(leg), *leg.passed)
            assert max(saved_steps(self.run), default=0) >= leg.start, "a published checkpoint was lost"
            self.around.assert_nothing_lost()

        if (status(self.run)["state"], status(self.run)["global_step"]) == ("finished", end):
            self.note("after the end", self.around.spoil_final())
        ranks, layout = next(layouts)
        self.launches += 1
        assert " is damaged" not in train(self.keys | layout | dict(max_steps=end), ranks)
        self.around.assert_nothing_lost()
        self.around.finished_model = (self.run / "final/model.safetensors").read_bytes()

    def carry_out(self):
        """Returns the faults that struck, by kind."""
        is_steady, steps = self.seed % 2 == 1, self.job.steps
        first = self.rng.choice(LAYOUTS) if is_steady else LAYOUTS[0]
        layouts = itertools.repeat(first) if is_steady else shuffled_forever(self.rng, LAYOUTS)
        with mock.patch.dict(os.environ, HF_HUB_CACHE=str(self.folder / "hub"), OMPI_MCA_mpi_yield_when_idle="1"):
            whole = self.job.whole_run(*first)
            for end in (steps // 2, steps):
                self.train_to(end, layouts)

        audit_samples(self.run, steps)
        assert_same_log(self.run, whole, is_steady)
        assert_same_model(self.run / "final", whole / "final", is_steady)
        assert_same_state(self.run / f"checkpoint-{steps}", whole / f"checkpoint-{steps}", is_steady)
        for file in (whole / "final").iterdir():
            assert (self.run / "final" / file.name).stat().st_size == file.stat().st_size
        assert not [*self.run.glob(".*"), *self.run.glob("superseded-*/checkpoint-*")]
        shutil.rmtree(self.folder)
        return self.tally


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name, usual in dict(faults=100, seed=1, patience=launches.PATIENCE_S).items():
        parser.add_argument(f"--{name}", type=int, default=usual)
    asked = parser.parse_args()
    launches.PATIENCE_S = asked.patience
    job, tally, failed, launched = Job(Path(tempfile.mkdtemp(prefix="faults-"))), Counter(), [], 0
    for seed in itertools.count(asked.seed):
        trial = Trial(job, seed)
        try:
            tally += trial.carry_out()
            launched += trial.launches
            print(f"seed {seed} passed: {trial.launches} launches, {json.dumps(trial.tally)}")
        except Exception:
            failed.append(seed)
            print(f"{traceback.format_exc()}seed {seed} FAILED: see {trial.folder}")
        print(f"{tally.total()} faults in {launched} launches, {sum(os.times()[:4]):.0f} CPU seconds", flush=True)
        if tally.total() >= asked.faults or len(failed) == MOST_FAILED_SEEDS:
            break
    for kind, struck in sorted(tally.items()):
        print(f"{struck:4} {kind}")
    if failed:
        sys.exit(f"failed seeds: {failed}")
    shutil.rmtree(job.folder)
    print("nothing hung, and nothing was lost")


if __name__ == "__main__":
    main()
