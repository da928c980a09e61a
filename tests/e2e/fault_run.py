"""Trains short runs through seeded faults, and checks what each launch and each run leaves.

Each launch meets one fault, and before it a user or a purge may have changed the files. Each run finishes once and is
then extended. Every other run changes its layout at each launch; the rest keep one, and must equal the whole run bit
for bit. The seed fixes the faults, but not exactly where one that is sent from outside lands.

    python tests/e2e/fault_run.py [--faults N] [--seed FIRST] [--jobs SEEDS_AT_ONCE]
"""

import argparse
import itertools
import multiprocessing
import os
import random
import shutil
import signal
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from unittest import mock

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
FIRST_END, STEPS = 27, 54
LAYOUTS = [  # with no ranks there is no launcher, which is the cheapest launch
    (2, {}),
    (0, {}),
    (3, {}),
    (2, {"zero_stage": 3}),
    (2, {TP: 2}),
    (0, dict(gradient_checkpointing=True)),
    (2, {PP: 2}),
    (0, dict(micro_batch_size=2)),
    (3, {SP: 3, "zero_stage": 0}),
    (4, {SP: 2, "zero_stage": 2}),
]

# Where a save can be cut short: what picks the calls, which of them to strike at, and whether all ranks make them.
SAVE_STAGES = {
    "writing a share": ("path=.h5 call=pwrite", range(1, 31), True),
    "syncing a share": ("path=.h5 call=fsync", [1, 2], True),
    "leaving a receipt": ("path=/receipts/ call=rename", [1, 2], True),
    "writing the manifest": ("path=/manifest.", [1, 2, 3, 4], False),
    "syncing the log": ("path=logging.jsonl call=fsync", [2, 3], False),  # the first is at the launch's start
    "publishing": ("path=.checkpoint- call=rename", [2, 4], False),  # the odd ones are of receipts
    "pruning": ("path=/run/checkpoint- call=rename", [1], False),
    "deleting": ("path=.h5 call=unlink", [1], False),
}
NO_ROOM = {"full": "No space", "quota": "quota exceeded"}


class Surroundings:
    """The files around one run, and what is done to them between launches.

    Each change is a method that returns the tally's name for it, if it could be made.
    """

    def __init__(self, rng, folder):
        self.rng, self.run, self.source = rng, folder / "run", folder / "model"
        self.repository = folder / "hub/models--acme--tiny"
        self.notes, self.finished_model = set(), None
        shutil.rmtree(self.repository, ignore_errors=True)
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

    def spoil_final(self):
        name = self.rng.choice(["config.json", "generation_config.json", "merges.txt"])
        if self.rng.random() < 0.5:
            (self.run / "final" / name).unlink()
        else:
            (self.run / "final" / name).write_text("")
        return "a file of final/ lost"

    def assert_nothing_lost(self):
        assert {file.read_text() for file in self.run.rglob("note-*")} == self.notes
        if self.finished_model:
            assert self.finished_model in [file.read_bytes() for file in self.run.rglob("model.safetensors")]


class Leg:
    """One launch and its fault. Each kind of fault is a method that returns the tally's name for it, if it struck."""

    def __init__(self, rng, keys, ranks):
        self.rng, self.keys, self.ranks, self.run = rng, keys, ranks, keys["output_dir"]
        self.start, self.rank = max(saved_steps(self.run), default=0), rng.randrange(max(ranks, 1))

    def launch(self, fault="", steps=4):
        return Launch(self.keys | dict(exit_interval=self.start + steps), self.ranks, fault)

    def at_a_random_moment(self, name, send, *codes):
        with self.launch(steps=10) as launch:
            for rank in range(max(self.ranks, 1)):  # while all are alive
                launch.pid(rank)
            if self.rng.random() < 0.25:
                name += " in start-up"
                time.sleep(self.rng.uniform(0, 0.8))
            else:
                name += " in training"
                step = self.start + self.rng.randint(1, 3)
                launch.reaches(lambda: "batch: " in launch.said() and self.is_running_at(step))
                time.sleep(self.rng.uniform(0, 0.02))
            sent = launch.process.poll() is None and send(launch)
            said = launch.ends(*codes)
        return name if sent and "(exit_interval)" not in said and "finished" not in said else None

    def is_running_at(self, step):
        return logged_lines(self.run) >= step and status(self.run)["state"] == "running"

    def stop_signal(self):
        number = self.rng.choice(STOP_SIGNALS)
        struck = self.at_a_random_moment(number.name, lambda launch: launch.send(number, self.rank), 0, 75)
        if status(self.run)["global_step"] > self.start and struck and struck.endswith("training"):
            assert saved_steps(self.run)[-1] == status(self.run)["global_step"] == logged_lines(self.run)
        return struck

    def kill(self):
        return self.at_a_random_moment("SIGKILL", lambda launch: launch.send(signal.SIGKILL, self.rank))

    def signal_to_mpirun(self):
        if not self.ranks:
            return self.kill()
        number = self.rng.choice([signal.SIGUSR1, signal.SIGTERM])
        codes = (0, 75) if number == signal.SIGUSR1 else ()

        def send(launch):
            launch.process.send_signal(number)
            return True

        return self.at_a_random_moment(f"{number.name} to mpirun", send, *codes)

    def in_a_save(self, name, action, *codes):
        stage, (calls, places, on_all_ranks) = self.rng.choice(list(SAVE_STAGES.items()))
        fault = f"{action} {calls} at={self.rng.choice(places)} rank={self.rank if on_all_ranks else 0}"
        with self.launch(fault, steps=6) as launch:
            return f"{name} while {stage}" if "fault:" in launch.ends(*codes) else None

    def kill_in_a_save(self):
        return self.in_a_save("SIGKILL", "kill")

    def signal_in_a_save(self):
        return self.in_a_save("a stop signal", f"signal={self.rng.choice(STOP_SIGNALS)}", 0, 75)

    def no_room(self):
        action, lasts = self.rng.choice(list(NO_ROOM)), self.rng.random() < 0.5
        calls = f"at={self.rng.randint(1, 100)} count={10**9 if lasts else self.rng.randint(1, 4)}"
        with self.launch(f"{action} path={self.run}/ rank={self.rank} {calls}", steps=8) as launch:
            said = launch.ends(0, 1, 75)
        assert launch.process.returncode != 1 or NO_ROOM[action] in said, said
        return f"{action}, {'lasting' if lasts else 'passing'}" if NO_ROOM[action] in said else None

    def unreadable_input(self):
        inputs = [("config.json", self.rank), ("data.jsonl", 0), ("/cache/", 0)]
        inputs += [("manifest.json", 0), ("rank-00000.h5", 0)] if self.start else [("model.safetensors", self.rank)]
        name, rank = self.rng.choice(inputs)
        with self.launch(f"unreadable path={name} rank={rank}") as launch:
            return f"EIO on {name}" if "fault:" in launch.ends(0, 1, 75) else None

    def purged_checkpoints(self):
        if not (self.start and status(self.run)["state"] == "stopped"):
            return None
        log, away = (self.run / "logging.jsonl").read_bytes(), self.run.with_name("away")
        away.mkdir(exist_ok=True)
        for checkpoint in self.run.glob("checkpoint-*"):
            checkpoint.rename(away / checkpoint.name)
        assert "checkpoints are gone" in train(self.keys | {TP: 1, PP: 1, SP: 1}, code=2)
        assert (self.run / "logging.jsonl").read_bytes() == log
        for checkpoint in away.iterdir():
            checkpoint.rename(self.run / checkpoint.name)
        return "checkpoints purged"

    def moved_directory(self):
        moved, held = self.run.with_name("moved"), self.run.with_name("held")
        place = self.rng.choice([f"path=logging.jsonl call=pwrite at={self.rng.randint(1, 2)}", "path=.h5 call=fsync"])
        with self.launch(f"hold={held} rank=0 {place}") as launch:
            if not launch.reaches(held.exists):
                return None
            self.run.rename(moved)
            held.unlink()
            assert "was moved" in launch.ends(2)
        assert not self.run.exists()
        assert saved_steps(moved)[-1] == logged_lines(moved)
        moved.rename(self.run)
        return "directory moved"

    def fault_in_the_export(self):
        action = self.rng.choice(["kill", *NO_ROOM])
        with self.launch(f"{action} path=.final rank=0 at={self.rng.randint(1, 8)}", STEPS) as launch:
            said = launch.ends()
        return f"{action} in the export" if NO_ROOM.get(action, "fault:") in said else None

    def no_room_at_the_end(self):
        action = self.rng.choice(list(NO_ROOM))
        with self.launch(f"{action} path=.checkpoint-{self.keys['max_steps']}. rank={self.rank}", STEPS) as launch:
            return f"{action} for the last checkpoint" if "from memory" in launch.ends(0) else None


def audit_samples(run):
    totals = [0] + [line["tokens"] for line in logged(run)]
    steps = [after - before for before, after in itertools.pairwise(totals)]
    assert [tokens.bit_count() for tokens in steps] == EPOCH * (STEPS // len(EPOCH))
    epochs = [tuple(steps[first : first + len(EPOCH)]) for first in range(0, STEPS, len(EPOCH))]
    for epoch in epochs:
        assert sorted(length for tokens in epoch for length in LENGTHS if tokens & length) == LENGTHS
    assert len(set(epochs)) > len(epochs) / 2, "epochs repeat one order"


def shuffled_forever(rng, items):
    while True:
        yield from rng.sample(items, len(items))


class Campaign:
    """The runs of one seed."""

    def __init__(self, folder, count, seed):
        self.folder, self.count, self.rng, self.tally = folder, count, random.Random(seed), Counter()
        self.seed = seed
        keys, _ = tiny_job(folder, LENGTHS, tie_word_embeddings=True)
        (keys["model"] / "merges.txt").write_text("a b\n")
        keys |= dict(model="acme/tiny", dataset_shuffle=True, global_batch_size=EPOCH[0], max_steps=STEPS, save_steps=2)
        self.keys = keys | dict(learning_rate=5e-4, lr_scheduler_type="constant_with_warmup")
        self.run = keys["output_dir"]
        from_outside = [Leg.stop_signal, Leg.stop_signal, Leg.kill, Leg.signal_to_mpirun, Leg.moved_directory]
        from_inside = [Leg.kill_in_a_save, Leg.no_room, Leg.unreadable_input] * 2 + [Leg.signal_in_a_save]
        self.faults = shuffled_forever(self.rng, [*from_outside, *from_inside, Leg.purged_checkpoints])
        changes = [Surroundings.leave_a_note] * 2 + [Surroundings.move_refs_main, Surroundings.purge_base_weights]
        self.changes = shuffled_forever(self.rng, changes)

    def is_done(self):
        return self.tally.total() >= self.count

    def note(self, where, struck):
        print(f"seed {self.seed}, {where}: {struck or 'missed'}", flush=True)
        self.tally.update([struck] if struck else [])

    def train_to(self, end, layouts, around):
        is_last = False
        while not (is_last or self.is_done()):
            ranks, layout = next(layouts)
            saving = dict(save_total_limit=self.rng.randint(1, 2), save_in_background=self.rng.random() < 0.7)
            leg = Leg(self.rng, self.keys | layout | saving | dict(max_steps=end), ranks)
            if self.rng.random() < 0.4:
                self.note("between launches", next(self.changes)(around))
            is_last = leg.start + 10 >= end
            fault = self.rng.choice([Leg.fault_in_the_export, Leg.no_room_at_the_end]) if is_last else next(self.faults)
            self.note(f"step {leg.start}, {ranks} ranks {layout}", fault(leg))
            assert max(saved_steps(self.run), default=0) >= leg.start, "a published checkpoint was lost"
            around.assert_nothing_lost()

        is_finished = (self.run / "status.json").exists() and status(self.run)["state"] == "finished"
        if is_finished and status(self.run)["global_step"] == end:
            self.note("after the end", around.spoil_final())
        ranks, layout = next(layouts)
        assert " is damaged" not in train(self.keys | layout | dict(max_steps=end), ranks)
        around.assert_nothing_lost()
        around.finished_model = (self.run / "final/model.safetensors").read_bytes()

    def one_run(self, number):
        is_steady, first = number % 2 == 0, (self.seed - 1 + number // 2) % len(LAYOUTS)
        layouts = itertools.repeat(LAYOUTS[first]) if is_steady else shuffled_forever(self.rng, LAYOUTS)
        around, whole = Surroundings(self.rng, self.folder), self.folder / f"whole-{first}"
        if not whole.exists():
            train(self.keys | LAYOUTS[first][1] | dict(output_dir=whole, save_steps=0), LAYOUTS[first][0])
        for end in (FIRST_END, STEPS):
            self.train_to(end, layouts, around)

        audit_samples(self.run)
        assert_same_log(self.run, whole, is_steady)
        assert_same_model(self.run / "final", whole / "final", is_steady)
        if STEPS in saved_steps(self.run):
            assert_same_state(self.run / f"checkpoint-{STEPS}", whole / f"checkpoint-{STEPS}", is_steady)
        for file in (whole / "final").iterdir():
            assert (self.run / "final" / file.name).stat().st_size == file.stat().st_size
        assert not [*self.run.glob(".*"), *self.run.glob("superseded-*/checkpoint-*")]
        shutil.rmtree(self.run)


def fault_run(folder, count, seed):
    """Goes on until at least `count` faults have struck, and returns their number by kind."""
    campaign = Campaign(folder, count, seed)
    with mock.patch.dict(os.environ, HF_HUB_CACHE=str(folder / "hub")):
        for number in itertools.count():
            campaign.one_run(number)
            if campaign.is_done():
                return campaign.tally


def run_one_seed(count, seed):
    """A seed that fails keeps its folder."""
    folder = Path(tempfile.mkdtemp(prefix=f"faults-{seed}-"))
    tally = fault_run(folder, count, seed)
    shutil.rmtree(folder)
    return tally


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name, usual in dict(faults=100, seed=1, jobs=1).items():
        parser.add_argument(f"--{name}", type=int, default=usual)
    asked, before = parser.parse_args(), os.times()
    seeds = range(asked.seed, asked.seed + asked.jobs)
    with ProcessPoolExecutor(asked.jobs, multiprocessing.get_context("fork")) as pool:
        tally = sum(pool.map(run_one_seed, itertools.repeat(-(-asked.faults // asked.jobs)), seeds), Counter())
    for kind, struck in sorted(tally.items()):
        print(f"{struck:4} {kind}")
    cpu_seconds = sum(os.times()[:4]) - sum(before[:4])
    print(f"{tally.total()} faults lost nothing, at {cpu_seconds / tally.total():.2f} CPU seconds each")


if __name__ == "__main__":
    main()
