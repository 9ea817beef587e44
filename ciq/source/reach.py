"""The declarations that a kernel reaches, and the hash of their tokens.

Reach follows names, not C++'s rules of look-up. So it may hold too much, such as every overload
of a function, but it does not hold too little.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from tree_sitter import Node

from ciq.core.hashing import digest
from ciq.source.text import Text, parse, spelled, walk

_CONTAINERS = {
    "translation_unit",
    "linkage_specification",
    "declaration_list",
    "preproc_if",
    "preproc_ifdef",
    "preproc_else",
    "preproc_elif",
    "preproc_elifdef",
    "ERROR",
}
_IGNORED = {"comment", "preproc_include", "using_declaration", "static_assert_declaration"}
TYPES = {"struct_specifier", "class_specifier", "union_specifier", "enum_specifier"}
MACROS = {"preproc_def", "preproc_function_def"}
_NAMES = {"identifier", "type_identifier", "field_identifier", "operator_name", "destructor_name"}
_ON_DEVICE = {"device", "global", "__device__", "__global__", "constexpr", "consteval"}
_ALWAYS = ""  # The name of declarations that every kernel is taken to reach.


def declared_name(node: Node | None) -> list[str]:
    """The name in a declarator or of a type, after the scopes that qualify it."""
    scopes: list[str] = []
    while node is not None and node.type not in _NAMES:
        if node.type == "operator_cast":
            return [*scopes, "operator"]
        if scope := node.child_by_field_name("scope"):
            scopes.append(spelled(scope.child_by_field_name("name") or scope))
        inner = node.child_by_field_name("declarator") or node.child_by_field_name("name")
        if inner is None and node.type.endswith("declarator") and node.named_children:
            inner = node.named_children[0 if node.type == "attributed_declarator" else -1]
        node = inner
    return [*scopes, "".join(spelled(node).split())] if node else []


def runs_on_device(text: Text, function: Node) -> bool:
    """False for a host function. Before the preprocessor, a macro may hide `__device__`."""
    if not text.preprocessed:
        return True
    head = [child for child in function.children if child.type != "compound_statement"]
    return any(spelled(n) in _ON_DEVICE for part in head for n in walk(part) if not n.children)


def tokens(node: Node) -> Iterator[str]:
    """The tokens under `node`, less comments and the file and line in an `assert`."""
    stack = [node]
    while stack:
        node = stack.pop()
        if node.type == "preproc_arg":
            yield from tokens(parse(node.text or b""))
        elif node.type == "call_expression" and node.children[0].text == b"__assert_fail":
            yield "__assert_fail"
        elif node.children and node.type not in ("string_literal", "char_literal"):
            stack.extend(reversed(node.children))
        elif node.type != "comment" and (token := spelled(node)).strip():
            yield token


@dataclass(frozen=True, eq=False)
class Declaration:
    """Something declared outside any function or class."""

    text: Text
    node: Node
    scopes: tuple[str, ...]
    names: tuple[str, ...]

    @cached_property
    def tokens(self) -> list[str]:
        pragmas = self.text.pragmas_within(self.node.start_byte, self.node.end_byte)
        # A pragma is placed by the number of statement ends before it, which no layout changes.
        places = (self.text.view.count(b";", self.node.start_byte, p.start) for p in pragmas)
        words = [f"#{p.words!r}" for p in pragmas]
        return [*tokens(self.node), *words, *(map(str, places) if self.text.preprocessed else ())]


def _names(text: Text, node: Node) -> list[str]:
    if node.type == "template_declaration":
        return _names(text, node.named_children[-1])
    if node.type == "function_definition" and not runs_on_device(text, node):
        return []
    names = [n for d in node.children_by_field_name("declarator") for n in declared_name(d)]
    if len(names) == 1 and names[0].startswith("operator"):
        return [_ALWAYS]  # An operator is used without being named.
    names += declared_name(node.child_by_field_name("name"))
    kind = node.child_by_field_name("type")
    if kind and kind.type in TYPES and kind.child_by_field_name("body"):
        names += _names(text, kind)
    if node.type == "enum_specifier":
        names += [spelled(n.children[0]) for n in walk(node) if n.type == "enumerator"]
    return names


def _declarations(text: Text, node: Node, scopes: tuple[str, ...]) -> Iterator[Declaration]:
    for child in node.children:
        if child.type == "namespace_definition":
            name = "".join(spelled(child.child_by_field_name("name")).split())
            if body := child.child_by_field_name("body"):
                yield from _declarations(text, body, (*scopes, name) if name else scopes)
        elif child.type in _CONTAINERS:
            yield from _declarations(text, child, scopes)
        elif child.type in _IGNORED or child.type == "template_instantiation":
            continue
        elif names := _names(text, child):
            yield Declaration(text, child, scopes, tuple(names))
        elif node.type == "ERROR" or child == node.child_by_field_name("condition"):
            yield Declaration(text, child, scopes, (_ALWAYS,))


def reach(texts: Sequence[Text], kernel: str) -> list[Declaration]:
    """What the kernels named `kernel` reach, in source order; everything, if none is found."""
    declarations = [d for text in texts for d in _declarations(text, text.root, ())]
    by_name = defaultdict(list)
    for declaration in declarations:
        for name in declaration.names:
            by_name[name].append(declaration)
    if kernel not in by_name:
        return declarations
    reached: set[Declaration] = set()
    wanted = [kernel, _ALWAYS]
    while wanted:
        for declaration in by_name.pop(wanted.pop(), ()):
            if declaration not in reached:
                reached.add(declaration)
                wanted += set(declaration.tokens)
    return [declaration for declaration in declarations if declaration in reached]


def token_hash(reached: Sequence[Declaration]) -> str:
    """Unchanged by comments, layout, other kernels, host code, and the order of definitions."""
    ordered = sorted(reached, key=lambda d: (d.scopes, d.names))
    return digest(*(digest(*d.scopes, *d.tokens) for d in ordered))
