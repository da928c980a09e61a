"""Some trainers take turns on one piece of work. Checks their losses, and says how they compare."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from common import GIB, Json, spread
from launch import Launch
from workloads import Work

COMPARED_STEPS = 3  # AdamW magnifies rounding in the smallest gradients, so later losses drift apart
ROOM_FOR_A_RIVAL = 1.6  # of the largest one's peak: a paused trainer may have given back memory that it takes again


@dataclass(frozen=True)
class Turn:
    tokens_per_second: float
    peak_bytes: int
    gemm_flops: float  # a second: the better of the probes before and after its round


@dataclass(eq=False)
class Entrant:
    name: str
    start: Callable[[], Launch]
    comparable_steps: int | None = None  # how many of its losses should be the others'; by default all
    recomputed_flops: float = 0  # in all steps
    prepares: bool = False  # it does work for all steps before the first, so each is charged a share of that time
    warming_steps: int = 1  # in a heat; torch.compile compiles once more when it meets a second shape
    launches: list[Launch] = field(default_factory=list)
    turns: dict[int, Turn] = field(default_factory=dict)  # by round

    def launch(self) -> Launch:
        self.launches.append(self.start())
        return self.launches[-1]

    def speed(self) -> float:
        return statistics.median(turn.tokens_per_second for turn in self.turns.values())

    def figures(self) -> Json:
        fields = ("command", "steps", "launch_seconds")
        launches = [{name: getattr(launch, name) for name in fields} for launch in self.launches]
        return dict(name=self.name, launches=launches, turns={key: vars(turn) for key, turn in self.turns.items()})


def available_bytes() -> int:
    lines = Path("/proc/meminfo").read_text().splitlines()
    return next(int(line.split()[1]) * 1024 for line in lines if line.startswith("MemAvailable"))


@dataclass
class Contest:
    work: Work
    gemm_rate: Callable[[], float]
    say: Callable[[str], None]
    entrants: list[Entrant] = field(default_factory=list)  # that have had turns
    rounds_done: int = 0
    last_rate: float = 0

    def heat(self, peers: list[Entrant], limit: float) -> Entrant | None:
        """The fastest by one warm step, left paused. One ends as soon as it has lost, or a cold step takes `limit`."""
        best, least = None, float("inf")
        for peer in peers:
            launch = peer.launch()
            try:
                is_warm = all(launch.step(limit) is not None for _ in range(peer.warming_steps))
                seconds = launch.step(least) if is_warm else None
            except RuntimeError as error:
                self.say(f"  Heat: {peer.name} FAILED: {error}")
                continue
            outcome = f"{seconds:.2f} s" if seconds else "slower" if is_warm else f"not warm in {limit:.0f} s"
            self.say(f"  Heat: {peer.name}: {outcome}")
            loser: Entrant | None = peer
            if seconds and seconds < least:
                loser, best, least = best, peer, seconds
            if loser:
                loser.launches[-1].close()
        return best

    def race(self, ours: Entrant, rivals: list[Entrant], rounds: int) -> None:
        """Rounds of one step each. As many rivals as the memory holds take part at once; put the largest first."""

        def warmed_up(entrant: Entrant) -> Entrant:
            if not entrant.launches:
                entrant.launch().step()
            return entrant

        def take_step(entrant: Entrant) -> tuple[float, int]:
            launch = entrant.launches[-1]
            seconds = (launch.step() or 0) + entrant.prepares * launch.launch_seconds / self.work.steps
            return self.work.tokens / self.work.steps / seconds, launch.peak_bytes

        waiting = list(rivals)
        while True:
            present = [warmed_up(waiting.pop(0))] if waiting else []
            warmed_up(ours)
            while waiting and available_bytes() > ROOM_FOR_A_RIVAL * present[0].launches[-1].peak_bytes:
                present.append(warmed_up(waiting.pop(0)))
            for _ in range(rounds):
                self.round([*present, ours], take_step)
            for rival in present:
                rival.launches[-1].close()
            if not waiting:
                return

    def epochs(self, entrants: list[Entrant], rounds: int, warms_up: bool = False) -> None:
        """Rounds of one whole launch each. If it `warms_up`, the steps are alike and the first is left out."""

        def take_epoch(entrant: Entrant) -> tuple[float, int]:
            launch = entrant.launch()
            launch.finish()
            seconds = [step["step_seconds"] for step in launch.steps]
            total = statistics.median(seconds[1:]) * self.work.steps if warms_up else sum(seconds)
            return self.work.tokens / total, launch.peak_bytes

        for _ in range(rounds):
            self.round(entrants, take_epoch)

    def round(self, entrants: list[Entrant], take_turn: Callable[[Entrant], tuple[float, int]]) -> None:
        """Every other round goes backwards, so that a steady drift of the machine favours none."""
        before = self.last_rate or self.gemm_rate()
        results = {entrant: take_turn(entrant) for entrant in entrants[:: -1 if self.rounds_done % 2 else 1]}
        self.last_rate = self.gemm_rate()
        for entrant, (speed, peak_bytes) in results.items():
            entrant.turns[self.rounds_done] = Turn(speed, peak_bytes, max(before, self.last_rate))
        self.entrants += [entrant for entrant in entrants if entrant not in self.entrants]
        self.rounds_done += 1

    def loss_gap(self) -> float | None:
        """The largest relative difference from the first entrant's, or None with nothing to compare."""
        reference = self.entrants[0].launches[0].steps[:COMPARED_STEPS]
        gaps = [
            abs(own["loss"] / other["loss"] - 1)
            for entrant in self.entrants[1:]
            for launch in entrant.launches
            for own, other in zip(launch.steps[: entrant.comparable_steps], reference, strict=False)
        ]
        return max(gaps, key=lambda gap: (gap != gap, gap), default=None)  # NaN is the largest

    def table(self) -> list[str]:
        lines = [f"  {'':<40}{'tokens/s':<32}{'peak GiB':<12}of the GEMM rate"]
        for entrant in self.entrants:
            turns, flops = entrant.turns.values(), (self.work.flops + entrant.recomputed_flops) / self.work.tokens
            speeds, memory = spread((turn.tokens_per_second for turn in turns), 1), max(t.peak_bytes for t in turns)
            shares = spread(turn.tokens_per_second * flops / turn.gemm_flops for turn in turns)
            note = ", with recomputation" if entrant.recomputed_flops else ""
            lines.append(f"  {entrant.name:<40}{speeds:<32}{memory / GIB:<12.2f}{shares}{note}")
            if peak := [step["mfu"] for launch in entrant.launches for step in launch.steps[1:] if "mfu" in step]:
                lines.append(f"  {'':<40}{spread(peak)} of the GPU's stated peak")
        rates = {number: turn.gemm_flops / 1e9 for entrant in self.entrants for number, turn in entrant.turns.items()}
        return [*lines, f"  GEMM rate {spread(rates.values(), 0)} GFLOP/s"]

    def ratios(self, ours: Entrant, peer: Entrant) -> str:
        """Round by round, since a machine's speed drifts."""
        pairs = [(ours.turns[number], turn) for number, turn in peer.turns.items()]
        speed = spread(own.tokens_per_second / other.tokens_per_second for own, other in pairs)
        memory = max(own.peak_bytes for own, _ in pairs) / max(other.peak_bytes for _, other in pairs)
        return f"{speed} times the speed, {memory:.2f} of the memory"
