"""Where the workers of a search run: on this machine, or on a Ray cluster."""

import contextlib
import re
from collections.abc import Callable, Iterator
from typing import Any, Protocol

from ciq.core.errors import CiqError, whole_number
from ciq.core.workload import GpuMeasurer, Measurer
from ciq.execution import pickling
from ciq.execution.pool import Caller
from ciq.execution.worker import Worker

ALL = "all"


class Site(Protocol):
    roams: bool
    """Whether a measurer may end up on another GPU than the one that it started on."""

    moves: int
    """How often the anchored callers have had to change their machine."""

    def ask(self, question: Callable[[], Any]) -> Any:
        """What `question` returns or raises beside a GPU."""

    def cores(self, preferred: int) -> int:
        """How many builds to run at once, for a job that runs `preferred` on one machine."""

    def workers(self, service: object, count: int, niceness: int = 0) -> list[Caller]:
        """`count` callers of copies of `service`."""

    def measurers(self, measurer: Measurer, gpus: int | str | None) -> list[Caller]:
        """One caller for each GPU that is to be used."""


class Local:
    roams = False
    moves = 0

    def ask(self, question: Callable[[], Any]) -> Any:
        return question()

    def cores(self, preferred: int) -> int:
        return preferred

    def workers(self, service: object, count: int, niceness: int = 0) -> list[Caller]:
        pickled = pickling.dumps(service)
        return [Worker(pickled, niceness) for _ in range(count)]

    def measurers(self, measurer: Measurer, gpus: int | str | None) -> list[Caller]:
        pickled = pickling.dumps(measurer)
        if gpus is None or not isinstance(measurer, GpuMeasurer):
            return [Worker(pickled)]
        places = measurer.places(gpus if isinstance(gpus, int) else None)
        return [Worker(pickled, env=env) for env in places]


def gpu_count(gpus: Any) -> int | str | None:
    """The setting `gpus`, checked."""
    if gpus is None or (isinstance(gpus, str) and gpus == ALL):
        return gpus
    try:
        return whole_number("gpus", gpus)
    except CiqError:
        raise CiqError(
            f'gpus must be their number or "{ALL}", not {gpus!r}; '
            "choose among them with CUDA_VISIBLE_DEVICES"
        ) from None


@contextlib.contextmanager
def open_site(ray: str | None) -> Iterator[Site]:
    if ray is None:
        yield Local()
        return
    if not isinstance(ray, str) or not re.fullmatch(r"auto|[^/\s]+:\d{1,5}", ray):
        raise CiqError(f'ray must be "auto" or the HOST:PORT of a cluster\'s head, not {ray!r}')
    try:
        from ciq.execution.cluster import connected
    except ImportError as error:
        raise CiqError(f"Ray is needed ({error}); install ciq's extra ray") from None
    with connected(ray) as cluster:
        yield cluster
