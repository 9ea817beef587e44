from pymoo.algorithms.soo.nonconvex.nelder import NelderMead
from search_support import Here

import ciq
from ciq.studies.tables import tables


def test_a_caption_names_the_searches_that_stopped_early(monkeypatch):
    monkeypatch.setattr("ciq.studies.compare.write_all", lambda comparison: None)
    monkeypatch.setattr("ciq.search.algorithms.STALLED", 10)
    workloads = {"bowl": Here(lambda c: 1 + (c["x"] - 9) ** 2, {"x": range(60)})}
    study = ciq.compare(
        workloads, [NelderMead(), "random"], seeds=2, budget=70, workers=1, progress=False
    )
    least = study.runs["trials"].min()
    note = f"Stopped early: NelderMead on bowl in 2 of the seeds, after as few as {least} trials."
    assert all(table.caption.endswith(note) for table in tables(study).values())
