"""Writing a study's tables, figures and exports to its folder."""

import io

import matplotlib

from ciq.core.cells import table_text
from ciq.core.files import write_whole
from ciq.core.trial import free_column
from ciq.runs.directory import file_name, make_folder
from ciq.studies import ioh
from ciq.studies.comparison import Comparison
from ciq.studies.figures import STYLE, figures
from ciq.studies.tables import tables

_FRAMES = ("scores", "curves", "summary", "tests", "ranks", "attainment", "runs", "ecdf", "ert")
_OUTDATED = {
    "tables": ("tests.*", "ranks.*"),
    "figures": ("convergence_time.*", "attainment.*", "critical_difference.*"),
    "trials": (),
    "ioh": ("f*_a*.dat", "IOHprofiler_f*_a*.json"),
}
"""What an earlier study may have had, and this one may lack."""
_SUFFIXES = (".md", ".tex", ".pdf", ".png", ".dat", ".json")
_IMAGES: dict[str, dict[str, None]] = {"png": {}, "pdf": {"CreationDate": None}}
_DOTS_AN_INCH = 300


def write_all(comparison: Comparison) -> None:
    folder = comparison.path
    for kind, patterns in _OUTDATED.items():
        make_folder(folder / kind)
        for path in (path for pattern in patterns for path in (folder / kind).glob(pattern)):
            if path.suffix in _SUFFIXES:
                path.unlink()
    for name in _FRAMES:
        write_whole(folder / f"{name}.csv", table_text(getattr(comparison, name), digits=9))
    taken: list[str] = []
    for workload, trials in comparison.trials.items():
        taken.append(free_column(file_name(workload), taken))
        write_whole(folder / "trials" / f"{taken[-1]}.csv", table_text(trials))
    for name, text in ioh.files(comparison):
        write_whole(folder / "ioh" / name, text)
    for name, table in tables(comparison).items():
        write_whole(folder / "tables" / f"{name}.md", table.markdown())
        write_whole(folder / "tables" / f"{name}.tex", table.latex())
    with matplotlib.rc_context(STYLE):
        for name, figure in figures(comparison).items():
            for kind, metadata in _IMAGES.items():
                image = io.BytesIO()
                figure.savefig(image, format=kind, dpi=_DOTS_AN_INCH, metadata=metadata)
                write_whole(folder / "figures" / f"{name}.{kind}", image.getvalue())
                figure.set_layout_engine("none")  # It is laid out now.
