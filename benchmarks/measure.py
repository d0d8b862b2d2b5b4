"""What all benchmarks share."""

import dataclasses
import re
import statistics
from collections.abc import Sequence
from pathlib import Path


@dataclasses.dataclass
class Result:
    name: str
    value: float
    #: The most that `value` may be, or with `at_least` the least. None only informs.
    target: float | None
    details: dict = dataclasses.field(default_factory=dict)
    at_least: bool = False

    @property
    def met(self) -> bool | None:
        if self.target is None:
            return None
        return self.value >= self.target if self.at_least else self.value <= self.target

    def as_dict(self) -> dict:
        return vars(self) | {"value": round(self.value, 3), "met": self.met}


def spread(samples: Sequence[float]) -> dict:
    low, median, high = statistics.quantiles(samples, method="inclusive")
    figures = {"median": median, "min": min(samples), "q1": low, "q3": high}
    figures["max"] = max(samples)
    return {name: round(x, 5) for name, x in figures.items()} | {"n": len(samples)}


def resident_megabytes(pid: int, field: str = "VmRSS") -> float:
    status = Path(f"/proc/{pid}/status").read_text()
    return round(int(re.search(rf"{field}:\s*(\d+)", status)[1]) / 1024, 1)
