"""What the rows of compare.py share: the options, the trainers, the report, and the usual form of a comparison."""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path

from common import Json
from contest import Contest, Entrant
from trainers import Trainers, tuned_allocator
from workloads import Model, Work, stage_model

FORMAT_VERSION = 2
ROUNDS = 3


class Table:
    def __init__(self, options: argparse.Namespace, folder: Path, trainers: Trainers) -> None:
        self.options, self.folder, self.trainers = options, folder, trainers
        self.results: dict[str, Json] = {}
        self.result: Json = {}
        self.models: dict[tuple[str, int | None, bool], Model] = {}

    def begin(self, row: str) -> None:
        self.result = self.results[row] = dict(report=[], entrants=[])

    @property
    def rounds(self) -> int:
        return int(self.options.rounds or ROUNDS)

    def steps_for(self, rivals: int) -> int:
        """A heat's two, and then longhaul's turns if it must meet its rivals one by one. Or a launch's."""
        return int(self.options.steps or 6) if self.trainers.on_gpu else 2 + self.rounds * rivals

    def model(self, usual: str, layers: int | None = None, cuts_vocabulary: bool = False) -> Model:
        """The row's usual model, or what --model and --layers make of it."""
        key = name, layers, _ = self.options.model or usual, self.options.layers or layers, cuts_vocabulary
        if key not in self.models:
            directory = self.folder / f"model-{len(self.models)}"
            self.models[key] = stage_model(name, directory, self.trainers.device, layers, cuts_vocabulary)
        self.say(f"  {self.models[key].description}")
        return self.models[key]

    def contest(self, work: Work, ranks: int = 1) -> Contest:
        devices = ranks if self.trainers.on_gpu else 1
        return Contest(work, lambda: devices * self.trainers.gemm_rate(), self.say)

    def compare(
        self,
        contest: Contest,
        ours: Entrant,
        rivals: Sequence[Entrant],
        heat: Sequence[Entrant] = (),
        tolerance: float = 1e-4,
    ) -> None:
        """Ours against each of `rivals`, and against the fastest of `heat`, step by step."""
        options = self.options
        heat = [peer for peer in heat if any(word in peer.name for word in options.peers) and not options.alone]
        if heat and not self.trainers.on_gpu:
            self.say(f"  Peers in the heat do not recompute, and have {tuned_allocator('cpu')[0]}")
        fastest = contest.heat(heat, options.heat_seconds)
        rivals = [] if options.alone else [*filter(None, [fastest]), *rivals]
        if self.trainers.on_gpu:  # whose memory may not hold two trainers
            self.trainers.end_launches()
            contest.epochs([*rivals, ours], self.rounds, warms_up=True)
        else:
            contest.race(ours, rivals, self.rounds)
        names = {rival: rival.name + ", the heat's winner" * (rival is fastest) for rival in rivals}
        ratios = [f"  Against {name}: {contest.ratios(ours, rival)}" for rival, name in names.items()]
        self.report(contest, ratios, tolerance)

    def report(self, contest: Contest, ratios: Sequence[str] = (), tolerance: float = 1e-4) -> None:
        self.result |= dict(tokens=contest.work.tokens, flops=contest.work.flops)
        self.result["entrants"] += [entrant.figures() for entrant in contest.entrants]
        self.say("\n".join([*contest.table(), *ratios]))
        if (gap := contest.loss_gap()) is not None:
            self.check_losses(gap, tolerance)

    def check_losses(self, gap: float, tolerance: float = 1e-4) -> None:
        if not gap <= (2e-2 if self.trainers.on_gpu else tolerance):
            raise RuntimeError(f"the losses differ by {gap:.1e}, so the trainers did not do the same work")
        self.say(f"  The losses agree to {gap:.1e}")

    def say(self, text: str) -> None:
        print(text, flush=True)
        self.result["report"] += text.split("\n")
        figures = dict(format_version=FORMAT_VERSION, options=vars(self.options), rows=self.results)
        draft = self.options.json.with_suffix(".partial")
        draft.write_text(json.dumps(figures, indent=1, default=str))
        draft.replace(self.options.json)
