"""Which of two ways is the faster. They take turns, so that a busy spell of the machine slows both."""

from __future__ import annotations

_CLEAR = 1.5  # so wide a gap needs no more than two rounds


class Race:
    """Between the way that is in use, 0, and a challenger, 1. Noise only ever adds time, so the least counts."""

    def __init__(self, rounds: int) -> None:
        self.rounds, self.times = rounds, (list[float](), list[float]())

    @property
    def turn(self) -> int:
        return int(len(self.times[1]) <= len(self.times[0]))

    def record(self, who: int, seconds: float) -> None:
        self.times[who].append(seconds)

    @property
    def best(self) -> list[float]:
        return [min(times) for times in self.times]

    @property
    def is_over(self) -> bool:
        rounds = min(map(len, self.times))
        return rounds >= self.rounds or rounds > 1 and max(self.best) > _CLEAR * min(self.best)
