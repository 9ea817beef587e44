"""The functions, loops and statements that a kernel reaches, each with a stable key.

A key is a function and a place in its structure, such as `ns::dot/loop1/loop0/stmt2`. Comments
and layout do not change it, and two loops on one line have different keys.
"""

import bisect
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from tree_sitter import Node

from ciq.source import trips
from ciq.source.reach import MACROS, TYPES, declared_name, reach, runs_on_device, token_hash, tokens
from ciq.source.text import Edit, Pragma, Text, spelled, walk

_LOOPS = {"for_statement", "for_range_loop", "while_statement", "do_statement"}
_STATEMENTS = {"expression_statement", "declaration", "return_statement", "if_statement"}
_BLOCKS = {"compound_statement", "case_statement", "preproc_if", "preproc_ifdef", "preproc_else"}
_BEFORE_A_LOOP = (b";", b"{", b"}", b")", b":", b"else", b"do")

# The compiler's line table is too coarse to tell the statements on one line apart. So a build
# that needs it numbers each statement as if it stood alone, far down a very long file.
# A program can see that, so such a build is shipped only where it changes nothing.
_FIRST_TAG = 10_000_000
_LINES_A_TAG = 200
_POSITION = re.compile(rb"__builtin_(LINE|COLUMN|source_location)")


@dataclass(frozen=True, eq=False)
class Statement:
    """A loop, or another statement. `loops` are the keys of those around it, outermost first."""

    key: str
    text: Text
    node: Node
    loops: tuple[str, ...]

    @property
    def is_loop(self) -> bool:
        return self.node.type in _LOOPS

    @property
    def runs_once(self) -> bool:
        """Whether this is the `do { } while (0)` that makes a macro a statement."""
        test = self.node.child_by_field_name("condition")
        return test is not None and "".join(tokens(test)) in ("(0)", "(false)")

    @property
    def label(self) -> str:
        return self.text.label(self.node.start_byte)


@dataclass(frozen=True)
class Parameter:
    """`type` is what is left of the type without qualifiers, stars and template arguments."""

    name: str
    type: str
    pointer: bool


@dataclass(frozen=True, eq=False)
class Function:
    key: str
    name: str
    text: Text
    node: Node
    body: Node

    @property
    def is_global(self) -> bool:
        head = (part for part in self.node.children if part != self.body)
        return any(word in ("__global__", "global") for part in head for word in tokens(part))

    def parameters(self) -> list[Parameter]:
        head = self.node.child_by_field_name("declarator") or self.node
        listed = next((n for n in walk(head) if n.type == "parameter_list"), None)
        found = []
        for node in listed.named_children if listed else ():
            kind, declarator = (node.child_by_field_name(f) for f in ("type", "declarator"))
            if kind is None or (declarator is None and spelled(kind) == "void"):
                continue
            words = list(tokens(declarator)) if declarator else []
            stars = words.count("*")
            stars += bool(stars) and "[" in words and "(" not in words  # As in float* rows[].
            name = "".join(declared_name(declarator)[-1:])
            found.append(Parameter(name, " ".join(tokens(kind)) + "*" * (stars - 1), stars > 0))
        return found


class Outline:
    """What the kernels with one unqualified name reach in the user's own files."""

    def __init__(self, texts: Sequence[Text], kernel: str) -> None:
        self._texts = texts
        self.reached = reach(texts, kernel)
        self._macros = {d.names[0]: d.tokens for d in self.reached if d.node.type in MACROS}
        self.functions: list[Function] = []
        self.statements: list[Statement] = []
        overloads: Counter[str] = Counter()
        for declaration in self.reached:
            text = declaration.text
            for names, node, body in _functions(text, declaration.node, declaration.scopes):
                key = "::".join(names)
                overloads[key] += 1
                key += f"#{overloads[key]}" if overloads[key] > 1 else ""
                self.functions.append(Function(key, names[-1], text, node, body))
                self._collect(self.functions[-1])
        named = [function for function in self.functions if function.name == kernel]
        # Before the preprocessor, a macro may hide what makes a function a kernel.
        self.kernels = [function for function in named if function.is_global] or named
        self.by_key = {statement.key: statement for statement in self.statements}

    @cached_property
    def token_hash(self) -> str:
        return token_hash(self.reached)

    @cached_property
    def may_see_tags(self) -> bool:
        """False where the preprocessor has run, and nothing asks the compiler for a position."""
        return any(not text.preprocessed or _POSITION.search(text.data) for text in self._texts)

    def parameter_lists(self, count: int) -> list[list[Parameter]]:
        """Those of the kernel's overloads that have this many."""
        return [found for kernel in self.kernels if len(found := kernel.parameters()) == count]

    def is_constant(self, name: str) -> bool:
        """Whether each variable of this name is itself declared const, and not only a part of its
        type. A `mutable` member could be written all the same."""
        own = [d for d in self.reached if name in d.names]
        others = (d for d in self.reached if d.node.type != "function_definition")
        pointers = ("*" in d.tokens[: d.tokens.index(name)] for d in own)
        if any(pointers) or any("mutable" in d.tokens for d in others):
            return False
        return bool(own) and all({"const", "constexpr"} & _qualifiers(d.node) for d in own)

    @cached_property
    def _constants(self) -> trips.Constants:
        return trips.constants(declaration.node for declaration in self.reached)

    @cached_property
    def _variables(self) -> trips.Constants:
        return trips.constants((declaration.node for declaration in self.reached), variables=True)

    def trip_count(self, loop: Statement, launch: Mapping[str, int] | None = None) -> int | None:
        """`launch` has values of parameters and of sizes such as `blockDim.x`."""
        known = self._variables if launch else self._constants
        return trips.trip_count(loop.node, known, launch or {})

    def unroll_pragmas(self, loop: Statement) -> list[Pragma] | None:
        """The loop's own unroll pragmas. None if something else before it might belong to it."""
        text, start = loop.text, loop.node.start_byte
        before = _token_before(loop.node)
        if before is None:
            return None
        in_directive = before.parent is not None and before.parent.type.startswith("preproc_")
        if before.text not in _BEFORE_A_LOOP and (not in_directive or text.preprocessed):
            return None
        if in_directive and b"unroll" in text.data[max(before.start_byte - 200, 0) : start]:
            return None  # Perhaps a pragma under `#if`.
        pragmas = text.pragmas_within(before.end_byte, start)
        ours = all(pragma.words.startswith((b"unroll", b"nounroll")) for pragma in pragmas)
        return pragmas if ours else None

    def counterpart(self, site: str, other: "Outline") -> Statement | None:
        """The statement in the same place of another outline of these files, unless a macro has
        changed what its line holds. Keys differ before and after the preprocessor; lines do not."""
        statement = self.by_key.get(site)
        if statement is None:
            return None
        place = statement.is_loop, statement.label
        ours = [s for s in self.statements if (s.is_loop, s.label) == place]
        theirs = [s for s in other.statements if (s.is_loop, s.label) == place]
        return theirs[ours.index(statement)] if len(ours) == len(theirs) else None

    def tagged(self, line: int) -> Statement | None:
        """The statement behind a line number of a build with `tags`."""
        number = (line - _FIRST_TAG) // _LINES_A_TAG
        return self.statements[number] if 0 <= number < len(self.statements) else None

    @cached_property
    def tags(self) -> list[Edit]:
        """The edits that give each statement its own line number."""
        edits = []

        def number(text: Text, at: int, line: int) -> None:
            edits.append(Edit(text.name, at, 2, at, f"\n#line {line}\n"))

        for index, statement in enumerate(self.statements):
            text, node = statement.text, statement.node
            if not text.preprocessed and self._uses_line(node):
                number(text, node.start_byte, text.locate(node.start_byte)[1])
                continue
            tag = _FIRST_TAG + index * _LINES_A_TAG
            number(text, node.start_byte, tag)
            # Line markers that the preprocessor left inside the statement would undo the tag.
            following = self.statements[index + 1 : index + 2]
            end = min([node.end_byte, *(s.node.start_byte for s in following if s.text is text)])
            at = bisect.bisect_right(text.markers, node.start_byte, key=lambda marker: marker[0])
            while at < len(text.markers) and text.markers[at][0] < end:
                number(text, text.markers[at][0], tag)
                at += 1
        for function in self.functions:
            end = function.body.end_byte - 1
            number(function.text, end, function.text.locate(end)[1])
        return edits

    def _uses_line(self, node: Node) -> bool:
        """Whether a statement, as written, may expand `__LINE__`."""
        nested = [node.child_by_field_name(f) for f in ("body", "consequence", "alternative")]
        words = {word for part in node.children if part not in nested for word in tokens(part)}
        expanded: set[str] = set()
        while macros := (words & self._macros.keys()) - expanded:
            expanded |= macros
            words.update(word for macro in macros for word in self._macros[macro])
        return bool(words & {"assert", "__LINE__"})

    def _collect(self, function: Function) -> None:
        counts: Counter[str] = Counter()
        stack: list[tuple[Node, tuple[str, ...]]] = [(function.body, ())]
        while stack:
            node, loops = stack.pop()
            if node.type == "call_expression" and spelled(node.children[0]) in self._macros:
                continue  # A directive may not stand in a macro's arguments.
            is_loop = node.type in _LOOPS
            if is_loop or (node.type in _STATEMENTS and _stands_alone(node)):
                stem = f"{loops[-1] if loops else function.key}/{'loop' if is_loop else 'stmt'}"
                key = f"{stem}{counts[stem]}"
                counts[stem] += 1
                self.statements.append(Statement(key, function.text, node, loops))
                loops = (*loops, key) if is_loop else loops
            stack.extend((child, loops) for child in reversed(node.children))


def _functions(
    text: Text, node: Node, scopes: tuple[str, ...]
) -> Iterator[tuple[tuple[str, ...], Node, Node]]:
    """The device functions in a declaration: qualified name, definition and body."""
    if node.type == "function_definition":
        body = node.child_by_field_name("body")
        names = declared_name(node.child_by_field_name("declarator"))
        if body and body.text and body.text.endswith(b"}") and names and runs_on_device(text, node):
            yield (*scopes, *names), node, body
    elif node.type != "compound_statement":
        if node.type in TYPES:
            scopes = (*scopes, *declared_name(node.child_by_field_name("name")))
        for child in node.named_children:
            yield from _functions(text, child, scopes)


def _stands_alone(node: Node) -> bool:
    """False for the declaration in a loop's head, or in a condition."""
    parent = node.parent
    return node.type != "declaration" or parent is None or parent.type in _BLOCKS


def _token_before(node: Node | None) -> Node | None:
    while node is not None:
        if node.prev_sibling is None:
            node = node.parent
            continue
        node = node.prev_sibling
        while node.children:
            node = node.children[-1]
        if node.type != "comment" and (node.text or b"").strip():
            return node
    return None


def _qualifiers(declaration: Node) -> set[str]:
    if declaration.type == "template_declaration":
        return _qualifiers(declaration.children[-1])
    return {word for n in declaration.children if n.type == "type_qualifier" for word in tokens(n)}
