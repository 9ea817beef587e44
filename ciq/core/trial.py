"""One evaluated configuration."""

from dataclasses import dataclass, field

from ciq.core.errors import Status
from ciq.core.space import Genes

COLUMNS = ("trial", "generation", "status", "reason", "machine_code", "reused", "elapsed")
"""The columns of a table of trials that are neither objectives nor controls."""


@dataclass(frozen=True)
class Outcome:
    """What came of a configuration.

    `values` has every quantity that was measured, objective or not. `reused` says that the same
    machine code had been measured before, and that those readings stand here too.
    """

    status: Status = "ok"
    reason: str = ""
    values: dict[str, float] = field(default_factory=dict)
    machine_code: str | None = None
    reused: bool = False


@dataclass(frozen=True)
class Trial:
    """An outcome with its place in the search. `elapsed` is seconds of tuning up to its end."""

    number: int
    generation: int
    genes: Genes
    outcome: Outcome
    elapsed: float

    @property
    def ok(self) -> bool:
        return self.outcome.status == "ok"
