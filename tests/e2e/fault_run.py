"""Trains short runs through seeded faults, one to a launch, and checks what each launch and each run leaves.

Every other run changes its layout at each launch; the rest keep one, and must equal the whole run bit for bit.
The seed fixes the faults, but not exactly where one that is sent from outside lands.
"""

import itertools
import random
import shutil
import signal
import time
from collections import Counter

from harness import logged, tiny_job
from launches import PP, SP, STOP_SIGNALS, TP, Launch, assert_same_run, logged_lines, saved_steps, status, train

LENGTHS = [2, 4, 8, 16, 32, 64, 128]  # so the binary digits of a step's token count name its samples
EPOCH = [3, 3, 1]  # samples in each step
STEPS, FAULTS_IN_A_RUN = 60, 6
LAYOUTS = [
    (2, {}),
    (1, {}),
    (3, {}),
    (2, {"zero_stage": 3}),
    (2, {TP: 2}),
    (2, {PP: 2}),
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


class Leg:
    """One launch and its fault. Each kind of fault is a method that returns the tally's name for it, if it struck."""

    def __init__(self, rng, keys, ranks):
        self.rng, self.keys, self.ranks, self.run = rng, keys, ranks, keys["output_dir"]
        self.start, self.rank = max(saved_steps(self.run), default=0), rng.randrange(ranks)

    def launch(self, fault="", steps=8):
        return Launch(self.keys | dict(exit_interval=self.start + steps), self.ranks, fault)

    def at_a_random_moment(self, name, send, *codes):
        with self.launch(steps=12) as launch:
            for rank in range(self.ranks):  # while all are alive
                launch.pid(rank)
            if self.rng.random() < 0.25:
                name += " in start-up"
                time.sleep(self.rng.uniform(0, 0.8))
            else:
                name += " in training"
                step = self.start + self.rng.randint(1, 4)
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
        number = self.rng.choice([signal.SIGUSR1, signal.SIGTERM])
        codes = (0, 75) if number == signal.SIGUSR1 else ()

        def send(launch):
            launch.process.send_signal(number)
            return True

        return self.at_a_random_moment(f"{number.name} to mpirun", send, *codes)

    def in_a_save(self, name, action, *codes):
        stage, (calls, places, on_all_ranks) = self.rng.choice(list(SAVE_STAGES.items()))
        fault = f"{action} {calls} at={self.rng.choice(places)} rank={self.rank if on_all_ranks else 0}"
        with self.launch(fault) as launch:
            return f"{name} while {stage}" if "fault:" in launch.ends(*codes) else None

    def kill_in_a_save(self):
        return self.in_a_save("SIGKILL", "kill")

    def signal_in_a_save(self):
        return self.in_a_save("a stop signal", f"signal={self.rng.choice(STOP_SIGNALS)}", 0, 75)

    def full_disk(self):
        lasts = self.rng.random() < 0.5
        calls = f"at={self.rng.randint(3, 150)} count={10**9 if lasts else self.rng.randint(1, 4)}"
        with self.launch(f"full path={self.run}/ rank={self.rank} {calls}") as launch:
            said = launch.ends(0, 1, 75)
        assert launch.process.returncode != 1 or "No space" in said, said
        return f"full disk, {'lasting' if lasts else 'passing'}" if "No space" in said else None

    def fault_in_the_export(self):
        action, name = self.rng.choice([("kill", "SIGKILL"), ("full", "full disk")])
        with self.launch(f"{action} path=.final rank=0 at={self.rng.randint(1, 8)}", STEPS) as launch:
            said = launch.ends()
        return f"{name} in the export" if "fault:" in said or "No space" in said else None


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


def fault_run(folder, count, seed):
    """Goes on until `count` faults have struck, and returns their number by kind."""
    rng, tally = random.Random(seed), Counter()
    keys, _ = tiny_job(folder, LENGTHS, tie_word_embeddings=True)
    keys |= dict(dataset_shuffle=True, global_batch_size=EPOCH[0], max_steps=STEPS, learning_rate=5e-4, save_steps=2)
    run = keys["output_dir"]
    from_outside = [Leg.stop_signal, Leg.stop_signal, Leg.kill, Leg.signal_to_mpirun]
    from_inside = [Leg.kill_in_a_save] * 3 + [Leg.signal_in_a_save, Leg.full_disk, Leg.full_disk]
    faults = shuffled_forever(rng, from_outside + from_inside)

    for number in itertools.count():
        is_steady, first = number % 2 == 0, number // 2 % len(LAYOUTS)
        layouts = itertools.repeat(LAYOUTS[first]) if is_steady else shuffled_forever(rng, LAYOUTS)
        whole = folder / f"whole-{first}"
        if not whole.exists():
            train(keys | LAYOUTS[first][1] | dict(output_dir=whole), LAYOUTS[first][0])

        for left in reversed(range(FAULTS_IN_A_RUN)):
            ranks, layout = next(layouts)
            saving = dict(save_total_limit=rng.randint(1, 2), save_in_background=rng.random() < 0.7)
            leg = Leg(rng, keys | layout | saving, ranks)
            if tally.total() == count or leg.start == STEPS:
                break
            struck = (next(faults) if left else Leg.fault_in_the_export)(leg)
            print(f"run {number}, step {leg.start}, {ranks} ranks {layout}: {struck or 'missed'}")
            assert max(saved_steps(run), default=0) >= leg.start, "a published checkpoint was lost"
            tally.update([struck] if struck else [])

        ranks, layout = next(layouts)
        assert "damaged" not in train(keys | layout, ranks)
        audit_samples(run)
        assert_same_run(run, whole, exact=is_steady)
        assert not [*run.glob(".*"), *run.glob("superseded-*")]
        shutil.rmtree(run)
        if tally.total() == count:
            return tally
