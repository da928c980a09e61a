"""Runs some trainers in turn on one piece of work, checks their losses, and prints how they compare."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass, field

from common import GIB, spread
from trainers import Run
from workloads import Work


@dataclass
class Entrant:
    name: str
    train: Callable[[], Run]
    comparable_steps: int | None = None  # how many of its losses should be the others'; by default all
    runs: list[Run] = field(default_factory=list)

    @property
    def is_ours(self) -> bool:
        return self.name.startswith("longhaul")


@dataclass
class Contest:
    work: Work
    entrants: list[Entrant]
    whole_epoch: bool = False  # if not, the steps are alike, and the first of several only warms up

    def speeds(self, run: Run) -> list[float]:
        """In tokens a second."""
        seconds = [step["step_seconds"] for step in run.steps]
        if self.whole_epoch:
            return [self.work.tokens / sum(seconds)]
        return [self.work.tokens / self.work.steps / each for each in seconds[1:] or seconds]

    def speed(self, run: Run) -> float:
        return statistics.median(self.speeds(run))

    def fastest(self, entrants: list[Entrant]) -> Entrant:
        return max(entrants, key=lambda entrant: statistics.median(map(self.speed, entrant.runs)))

    def loss_gap(self) -> float | None:
        """The largest relative difference from the first entrant's, or None with nothing to compare."""
        gaps = []
        for entrant in self.entrants[1:]:
            for run, reference in zip(entrant.runs, self.entrants[0].runs, strict=True):
                count = entrant.comparable_steps
                pairs = zip(run.steps[:count], reference.steps[:count], strict=True)
                gaps += [abs(own["loss"] / other["loss"] - 1) for own, other in pairs]
        return max(gaps, key=lambda gap: (gap != gap, gap), default=None)  # NaN is the largest

    def table(self) -> list[str]:
        lines = [f"  {'':<48}{'tokens/s':<32}{'peak GiB':<24}of the GEMM rate"]
        for entrant in self.entrants:
            speeds = spread((speed for run in entrant.runs for speed in self.speeds(run)), 1)
            memory = spread(run.peak_bytes / GIB for run in entrant.runs)
            shares = (self.speed(run) * self.work.flops / self.work.tokens / run.gemm_flops for run in entrant.runs)
            lines.append(f"  {entrant.name:<48}{speeds:<32}{memory:<24}{spread(shares)}")
            if peak := [step["mfu"] for run in entrant.runs for step in run.steps[1:] if "mfu" in step]:
                lines.append(f"  {'':<48}{spread(peak)} of the GPU's stated peak")
        rates = (run.gemm_flops / 1e9 for entrant in self.entrants for run in entrant.runs)
        return [*lines, f"  GEMM rate {spread(rates, 0)} GFLOP/s"]

    def ratios(self, ours: Entrant, peer: Entrant) -> str:
        """Round by round, since a machine's speed drifts."""
        pairs = list(zip(ours.runs, peer.runs, strict=True))
        speed = spread(self.speed(own) / self.speed(other) for own, other in pairs)
        memory = spread(own.peak_bytes / other.peak_bytes for own, other in pairs)
        return f"{speed} times the speed, {memory} of the memory"
