"""Finding a site of one outline in another outline of the same files.

Keys count statements, so they differ before and after the preprocessor. Lines do not.
"""

from ciq.source.outline import Outline, Statement


def counterpart(site: str, origin: Outline, other: Outline) -> Statement | None:
    """The statement in the same place, unless a macro has changed what its line holds."""
    statement = origin.by_key.get(site)
    if statement is None:
        return None
    ours, theirs = (
        [
            s
            for s in outline.statements
            if (s.is_loop, s.label) == (statement.is_loop, statement.label)
        ]
        for outline in (origin, other)
    )
    return theirs[ours.index(statement)] if len(ours) == len(theirs) else None
