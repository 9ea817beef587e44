"""Writing the end of a search: the ACFs, the table and the plot."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from ciq.analysis.intervals import estimate, ratio
from ciq.analysis.plots import front_figure, png
from ciq.controls.acf import Acf, Interval, Measurement
from ciq.core.objective import Objective
from ciq.core.workload import Shipment
from ciq.runs.directory import Directory, file_name
from ciq.runs.record import Finalist
from ciq.runs.run import Run

Readings = Mapping[str, list[float]]

FRONT = "front"
ACF_SUFFIX = ".acf.json"


def measurements(
    readings: Readings,
    default: Readings | None,
    objectives: tuple[Objective, ...],
    verdicts: Mapping[str, Any],
) -> dict[str, Measurement]:
    """Each quantity's estimate, beside the default's from the same rounds."""
    goals = {objective.name: objective for objective in objectives}
    found = {}
    for name, values in readings.items():
        if name not in goals and name == "compile_time":
            continue  # It was not repeated, and one noisy reading is not a confirmed figure.
        relative = ratio(values, default[name]) if default else None
        found[name] = Measurement(
            **asdict(estimate(values)),
            unit=goals.get(name, Objective(name)).unit,
            readings=len(values),
            default=Interval(**asdict(estimate(default[name]))) if default else None,
            ratio=Interval(**asdict(relative)) if relative else None,
            verdict=verdicts.get(name),
        )
    return found


def acf_of(shipment: Shipment, measured: dict[str, Measurement]) -> Acf:
    return Acf.model_validate(shipment.fields | {"measurements": measured})


def write_point(directory: Directory, finalist: Finalist, shipment: Shipment) -> None:
    """Save a point of the front as an ACF, with its files beside it."""
    number = "default" if finalist.is_default else f"{finalist.trial:04d}"
    stem = f"{FRONT}/{file_name(directory.record.name)}-{number}"
    for suffix, content in shipment.files.items():
        directory.write(stem + suffix, content)
    finalist.acf = stem + ACF_SUFFIX
    directory.write(finalist.acf, acf_of(shipment, finalist.measurements).dumps())


def finish(directory: Directory, finalists: list[Finalist]) -> Run:
    """Make `finalists` the result. The search counts as finished only once all is written."""
    record = directory.record
    stale = {f.acf for f in record.finalists} - {f.acf for f in finalists}
    record.finalists = finalists
    directory.save()
    for path in (directory.folder / FRONT).glob("*"):
        stem = f"{FRONT}/{path.name}".removesuffix(ACF_SUFFIX).removesuffix(".cubin")
        if stem + ACF_SUFFIX in stale:  # A point of the front before the budget was raised.
            path.unlink()
    run = Run(directory.folder)
    directory.write("results.csv", run.trials.to_csv(index=False))
    default = {n: m.value for n, m in run._default.measurements.items()} if run._default else None
    title = f"{record.name}: {len(run.trials)} trials of {record.algorithm['name']}"
    title += f" on {gpu}" if (gpu := record.workload.get("gpu")) else ""
    figure = front_figure(run.trials, run.front, default, run.objectives, title)
    directory.write("front.png", png(figure))
    record.state = "finished"
    directory.save()
    run._record = record
    return run
