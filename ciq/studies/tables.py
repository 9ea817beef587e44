"""A study's tables for a paper, in Markdown and LaTeX."""

import itertools
import re
from dataclasses import dataclass, field
from typing import Any

from ciq.analysis.intervals import ALPHA
from ciq.analysis.pareto import HIGHER_IS_BETTER, LABELS
from ciq.search.algorithms import EXHAUSTED
from ciq.studies.comparison import MAIN, Comparison

_LINE, _PAGE = 90, 40  # Characters and rows, in small type.
_WORSE = "†"
_MOST_LISTED = 3  # Algorithms whose pairs each get a row.
_LATEX = {character: "\\" + character for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # At the start of a row it would be an argument of the line break before.
    "]": "{]}",
    "*": "{*}",
    _WORSE: r"$\dagger$",
}


@dataclass(frozen=True)
class Table:
    """The first `names` columns hold names, and the rest numbers. `bold` has (row, column).

    Each run of `together` rows stays on one page.
    """

    caption: str
    header: list[str]
    rows: list[list[str]]
    names: int = 1
    bold: set[tuple[int, int]] = field(default_factory=set)
    together: int = 1

    def markdown(self) -> str:
        def escape(text: str) -> str:
            return re.sub(r"([\\`*_\[\]<>|&~$#])", r"\\\1", " ".join(text.split()))

        rule = ["---"] * self.names + ["--:"] * (len(self.header) - self.names)
        lines = [list(map(escape, self.header)), rule]
        for r, row in enumerate(self.rows):
            cells = enumerate(map(escape, row))
            lines.append([f"**{cell}**" if (r, c) in self.bold else cell for c, cell in cells])
        return f"{escape(self.caption)}\n\n" + "".join(f"| {' | '.join(c)} |\n" for c in lines)

    def latex(self) -> str:
        """A `table` that needs the package booktabs. One too wide for a page is stacked, and one
        too long goes on in another."""

        def escape(text: str) -> str:
            return "".join(_LATEX.get(character, character) for character in " ".join(text.split()))

        def line(r: int, row: list[str], columns: list[int]) -> str:
            cells = [(c, escape(row[c])) for c in (*range(self.names), *columns)]
            marked = [rf"\textbf{{{cell}}}" if (r, c) in self.bold else cell for c, cell in cells]
            return " & ".join(marked) + r" \\"

        floats: list[list[str]] = []
        page = max(_PAGE // self.together, 1) * self.together
        for columns, start in itertools.product(self._stacks(), range(0, len(self.rows), page)):
            rows = list(enumerate(self.rows))[start : start + page]
            tabular = [
                rf"\par\medskip\begin{{tabular}}{{{'l' * self.names}{'r' * len(columns)}}}\toprule",
                line(-1, self.header, columns) + r" \midrule",
                *(line(r, row, columns) for r, row in rows),
                r"\bottomrule\end{tabular}",
            ]
            if not floats or len(floats[-1]) + len(rows) > _PAGE:
                floats.append([])
            floats[-1] += tabular
        captions = [escape(self.caption), *["Continued."] * (len(floats) - 1)]
        opening = (
            "\\begin{{table}}\n\\centering\\small\\setlength{{\\tabcolsep}}{{4pt}}\n\\caption{{{}}}"
        )
        return "".join(
            "\n".join([opening.format(caption), *lines, "\\end{table}\n"])
            for caption, lines in zip(captions, floats, strict=True)
        )

    def _stacks(self) -> list[list[int]]:
        """The columns of numbers, in groups that fit across a page beside the names."""
        widths = [1.8 + max(map(len, cells)) for cells in zip(self.header, *self.rows, strict=True)]
        room, stacks = _LINE - sum(widths[: self.names]), [[self.names]]
        for column in range(self.names + 1, len(widths)):
            if sum(widths[stacks[-1][0] : column + 1]) > room:
                stacks.append([])
            stacks[-1].append(column)
        return stacks


def tables(comparison: Comparison) -> dict[str, Table]:
    found = {name: medians(comparison, name) for name in (MAIN, *HIGHER_IS_BETTER)}
    if len(comparison.algorithms) > 1:
        found |= {"tests": _tests(comparison), "ranks": _ranks(comparison)}
    return found


def _label(comparison: Comparison, indicator: str) -> str:
    main = {comparison.main_indicator(workload) for workload in comparison.subjects}
    used = main if indicator == MAIN else {indicator}
    if len(used) > 1:
        return "share of the hypervolume, or with one objective, of the optimum"
    return LABELS[used.pop()]


def medians(comparison: Comparison, indicator: str) -> Table:
    """A row for each algorithm, and a column for each workload."""
    algorithms = comparison.algorithms
    summary = comparison.summary.set_index(["workload", "indicator", "algorithm"]).to_dict("index")
    tests = comparison.tests
    differing = tests.loc[tests["p_holm"] < ALPHA, ["workload", "indicator", "algorithm", "other"]]
    differ = {(w, name, frozenset(pair)) for w, name, *pair in differing.to_numpy().tolist()}
    rows, bold = [[algorithm] for algorithm in algorithms], set()
    for column, workload in enumerate(comparison.subjects, 1):
        name = comparison.main_indicator(workload) if indicator == MAIN else indicator
        figures = [summary[workload, name, algorithm] for algorithm in algorithms]
        sign = 1 if HIGHER_IS_BETTER[name] else -1
        merits = [[sign * round(f[key], 12) for key in ("median", "q1", "q3")] for f in figures]
        best = algorithms[merits.index(max(merits))]
        for row, (algorithm, f) in enumerate(zip(algorithms, figures, strict=True)):
            text = f"{f['median']:.3f} ({f['q3'] - f['q1']:.3f})".replace("nan", "inf")
            worse = (workload, name, frozenset([algorithm, best])) in differ
            rows[row].append(f"{_WORSE} " * worse + text)  # In front, so that the digits line up.
            if merits[row] == max(merits) != min(merits):
                bold.add((row, column))
    label = _label(comparison, indicator)
    caption = (
        f"{label[0].upper()}{label[1:]} at {comparison.budget} trials: median (interquartile "
        f"range) of {len(comparison.seeds)} seeds. Bold: the best median, with ties settled by "
        f"the quartiles. {_WORSE}: differs from the best (Mann-Whitney with Holm's correction, "
        f"{ALPHA:.0%} level).{_early(comparison)}"
    )
    return Table(caption, ["algorithm", *comparison.subjects], rows, bold=bold)


def _early(comparison: Comparison) -> str:
    """A sentence on the searches that left some of the budget, though not for want of space."""
    runs = comparison.runs
    early = runs[(runs["trials"] < comparison.budget) & (runs["ended"] != EXHAUSTED)]
    parts = [
        f"{algorithm} on {workload} in {len(group)} of the seeds, after as few as "
        f"{group['trials'].min()} trials"
        for (workload, algorithm), group in early.groupby(["workload", "algorithm"], sort=False)
    ]
    return f" Stopped early: {'; '.join(parts)}." if parts else ""


def _p(value: float) -> str:
    return "< 0.001" if value < 0.001 else f"{value:.3f}"


def _tests(comparison: Comparison) -> Table:
    main = comparison.main_indicator
    tests = [t for t in comparison.tests.itertuples() if t.indicator == main(t.workload)]
    if len(comparison.algorithms) > _MOST_LISTED:
        return _matrix(comparison, tests)
    caption = (
        f"Pairs of algorithms, by {_label(comparison, MAIN)}. A12: the chance that a run of the "
        "first beats one of the second. p: Mann-Whitney, with Holm's correction in each workload."
        f"{_early(comparison)}"
    )
    rows = [[t.workload, t.algorithm, t.other, f"{t.a12:.2f}", _p(t.p_holm)] for t in tests]
    bold = {(row, 4) for row, test in enumerate(tests) if test.p_holm < ALPHA}
    return Table(caption, ["workload", "first", "second", "A12", "p"], rows, 3, bold)


def _matrix(comparison: Comparison, tests: list[Any]) -> Table:
    """A row for each algorithm on each workload, since a row for each pair would fill pages."""
    names, found = comparison.algorithms, {}
    for t in tests:
        found[t.workload, t.algorithm, t.other] = t.a12, t.p_holm
        found[t.workload, t.other, t.algorithm] = 1 - t.a12, t.p_holm
    rows: list[list[str]] = []
    bold = set()
    for workload in comparison.subjects:
        bold.add((len(rows), 0))
        rows.append([workload, *[""] * len(names)])
        for number, name in enumerate(names, 1):
            rows.append(row := [f"{number} {name}"])
            for other in names:
                a12, p = found.get((workload, name, other), (0.5, 1))
                if a12 > 0.5 and p < ALPHA:
                    bold.add((len(rows) - 1, len(row)))
                row.append(f"{a12:.2f}".removeprefix("0") * (name != other))
    caption = (
        f"A12 by {_label(comparison, MAIN)}: the chance that a run of the row's algorithm beats "
        "one of the column's. Bold: it is better (Mann-Whitney with Holm's correction in each "
        f"workload, {ALPHA:.0%} level).{_early(comparison)}"
    )
    header = ["algorithm", *(str(number + 1) for number in range(len(names)))]
    return Table(caption, header, rows, bold=bold, together=1 + len(names))


def _ranks(comparison: Comparison) -> Table:
    ranks = comparison.ranks[comparison.ranks["indicator"] == MAIN].sort_values("rank")
    first, test = ranks.iloc[0], comparison.rank_test.capitalize()
    caption = (
        f"Mean ranks by {_label(comparison, MAIN)} ({comparison.blocking}). "
        f"{test} p: {_p(first['p'])}. "
        f"Nemenyi's critical difference: {first['critical_difference']:.2f}.{_early(comparison)}"
    )
    rows = [
        [algorithm, f"{rank:.2f}"] for algorithm, rank in ranks[["algorithm", "rank"]].to_numpy()
    ]
    return Table(caption, ["algorithm", "mean rank"], rows)
