"""The tables of the docs that a script makes."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"


def table(header: Sequence[str], rows: Iterable[Sequence[str]], names: int = 1) -> str:
    """The first `names` columns hold text, and the rest numbers."""
    rule = "|" + "---|" * names + "--:|" * (len(header) - names)
    first, *rest = (f"| {' | '.join(row)} |" for row in [header, *rows])
    return "\n".join([first, rule, *rest])


def share(value: float) -> str:
    return f"{value:.3f}".removeprefix("0")


def put(name: str, text: str) -> None:
    """Replace what stands between `<!-- NAME -->` and `<!-- end -->`, in whichever page has it."""
    block = re.compile(rf"(?<=<!-- {name} -->\n).*?(?=<!-- end -->)", re.DOTALL)
    (page,) = (page for page in DOCS.glob("*.md") if block.search(page.read_text()))
    page.write_text(block.sub(lambda _: f"{text}\n", page.read_text(), count=1))
