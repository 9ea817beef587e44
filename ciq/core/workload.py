"""What the tuning loop needs from anything that it tunes."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from ciq.core.errors import TrialError
from ciq.core.objective import Objective, Objectives
from ciq.core.space import Config, Control, Genes, Space


@dataclass(frozen=True)
class Build:
    """The result of the parallel stage.

    `machine_code` is a hash of the code and of how it is launched. Builds with the same one
    behave alike, so only the first is measured. `artifact` is what the measurer needs. `round`
    counts a confirmation's rounds: a measurer may vary its conditions with it.
    """

    values: dict[str, float]
    machine_code: str | None = None
    artifact: Any = None
    round: int = 0


BuildAll = Callable[[Sequence[Config]], list[Build | TrialError]]

Fresh = bool | str
"""Whether to build past any cache. Builds that give the name of a round may share new stages."""


class Builder(Protocol):
    """The parallel stage. It is pickled, and a copy lives in each worker.

    One that needs this machine's files has a method `portable`, which returns the builder that
    goes to a cluster's nodes in its place.
    """

    def build(self, config: Config, fresh: Fresh) -> Build:
        """Build one configuration, past any cache if `fresh`. Raises TrialError."""


class Measurer(Protocol):
    """The exclusive stage. It is pickled, and lives in one worker at a time."""

    def start(self) -> dict[str, Any]:
        """Get ready, in each new worker. Returns facts for the record."""

    def renew(self) -> None:
        """Change to inputs that the search has not seen, unless that is already done."""

    def measure(self, build: Build, confirming: bool) -> dict[str, float]:
        """Check and measure a build, with more care if `confirming`. Raises TrialError."""


@runtime_checkable
class GpuMeasurer(Measurer, Protocol):
    """A measurer that works on whichever GPU its worker sees first, on any machine.

    The facts from its `start` describe that GPU under "gpu", with a "uuid".
    """

    def places(self, count: int | None) -> list[dict[str, str]]:
        """For `count` of this machine's GPUs, or all, the environment that selects each."""

    def baseline(self) -> dict[str, float]:
        """The default build's readings on this GPU."""


@dataclass(frozen=True)
class Shipment:
    """What an ACF says about a configuration, and the files that go beside it, by suffix."""

    fields: dict[str, Any]
    files: dict[str, bytes] = field(default_factory=dict)


class Job(ABC):
    """A workload that is ready to be searched for certain objectives."""

    name: str
    objectives: tuple[Objective, ...]
    builder: Builder
    measurer: Measurer | None = None

    notes: list[str]
    """What the user should know about this search, such as what could not be measured."""

    workers: int = 1
    """How many builds run at once unless the user says."""

    timeout: float = 600.0
    """Seconds for one stage of a trial unless the user says."""

    in_process: bool = False
    """Whether builds are mere look-ups, which need no workers."""

    needs_default: bool = False
    """Whether the search is pointless if the default configuration fails."""

    resolution: Mapping[str, float] = {}
    """For objectives known to be noisy, the least relative difference that is not a tie."""

    built_objectives: frozenset[str] = frozenset()
    """The objectives that come from building and may be noisy, so that builds are repeated."""

    paced: frozenset[str] = frozenset()
    """Those of them that are read at the speed which the core had when the job began."""

    gpu_sharers: int = 1
    """How many searches take turns on its GPU, this one included."""

    splits_its_gain: bool = False
    """Whether the run is to end by saying where its gain comes from."""

    @abstractmethod
    def discover(self, build_all: BuildAll) -> Space:
        """The space to search. `build_all` builds probes in parallel."""

    @abstractmethod
    def identity(self) -> dict[str, Any]:
        """Everything that must be unchanged for a search to resume, as JSON."""

    @abstractmethod
    def ship(self, space: Space, config: Config, build: Build) -> Shipment:
        """Describe a configuration for its ACF."""

    def resume(self, recorded: Sequence[Control], details: Mapping[str, Any]) -> None:  # noqa: B027
        """Before any other use, take the controls and `details` of the search to go on with."""

    def off_guard(self, config: Config) -> Config:
        """If a configuration runs other code for launches that the workload does not make, the
        further settings with which it runs that code for the workload's own."""
        return {}

    @property
    def has_form_for_a_build(self) -> bool:
        return False

    def for_a_build(self, config: Config, build: Build) -> Config:
        """If a configuration is searched in a form that no build can ship, the nearest that can."""
        return {}

    def authors(self, space: Space) -> list[Genes]:
        """The author's own configurations, against which a job that splits its gain is timed."""
        return []

    def seed(self, seed: int) -> None:  # noqa: B027
        """Take the seed of the search, for what the job itself leaves to chance."""

    def turn(self, measuring: bool) -> AbstractContextManager[None]:
        """Held around each build and each measurement. Waiting for it is not on a trial's clock."""
        return nullcontext()

    def pack(self, config: Config) -> Config:
        """A configuration in the form that the builder takes, which plain pickle can carry."""
        return config

    def details(self) -> dict[str, Any]:
        """More facts for the record, which may differ when a search resumes."""
        return {}


@runtime_checkable
class Workload(Protocol):
    def prepare(self, objectives: Objectives | None, scratch: Path) -> Job:
        """Check the workload and its objectives. `scratch` lasts as long as the job."""
