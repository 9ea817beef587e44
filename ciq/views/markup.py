"""HTML as a tree. Text enters only as text, so the serialiser escapes all of it."""

from collections.abc import Iterable, Sequence
from xml.etree.ElementTree import Element, tostring

Content = Element | str


def tag(name: str, /, *content: Content, **attributes: str) -> Element:
    """An attribute's name may end in an underscore, and has underscores for hyphens."""
    names = (key.rstrip("_").replace("_", "-") for key in attributes)
    element = Element(name, dict(zip(names, attributes.values(), strict=True)))
    for part in content:
        if isinstance(part, Element):
            element.append(part)
        elif len(element):
            element[-1].tail = (element[-1].tail or "") + part
        else:
            element.text = (element.text or "") + part
    return element


def table(headers: Sequence[Content], rows: Iterable[Sequence[Content]]) -> Element:
    """It scrolls sideways where it is too wide."""
    head = [tag("thead", tag("tr", *(tag("th", h) for h in headers)))] if headers else []
    body = tag("tbody", *(tag("tr", *(tag("td", cell) for cell in row)) for row in rows))
    return tag("div", tag("table", *head, body), class_="scrolls")


def dumps(element: Element) -> str:
    return tostring(element, encoding="unicode", method="html")
