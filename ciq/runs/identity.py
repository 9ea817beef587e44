"""Whether two records are of one search, and what differs if not."""

from collections.abc import Iterator
from typing import Any

from ciq.runs.record import Record

_MOST_NAMED = 5
_WORDS: dict[tuple[str, ...], str] = {
    ("workload", "tokens"): "source",
    ("workload", "source"): "source file's name",
    ("workload", "code"): "function's code",
    ("workload", "gpu"): "GPU",
}


def differences(old: Record, new: Record) -> str:
    """What differs, in words. Nothing if `new` can resume `old`."""
    before, now = _identity(old), _identity(new)
    if old.workload.get("kind") != new.workload.get("kind"):
        return _describe(("kind of workload",), old.workload.get("kind"), new.workload.get("kind"))
    if old.algorithm["name"] != new.algorithm["name"]:
        before["algorithm"], now["algorithm"] = old.algorithm["name"], new.algorithm["name"]
    found = list(_compare((), before, now))
    if not found and list(before["space"]) != list(now["space"]):
        return "the order of the controls"
    return "; ".join(found[:_MOST_NAMED] + ["and more"] * (len(found) > _MOST_NAMED))


def _identity(record: Record) -> dict[str, Any]:
    fields = record.model_dump(mode="json", include={"workload", "algorithm", "seed"})
    fields["workload"].pop("entry", None)  # In an anonymous namespace, it varies with the path.
    names = [f"{o.name}{' (maximised)' * o.maximize}" for o in record.objectives]
    space = {control.key: control.choices for control in record.space}
    return fields | {"objectives": ", ".join(names), "space": space}


def _compare(path: tuple[str, ...], old: Any, new: Any) -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from _compare((*path, key), old.get(key), new.get(key))
    elif repr(old) != repr(new) if path[0] == "space" else old != new:  # 1 is not the choice 1.0.
        yield _describe(path, old, new)


def _describe(path: tuple[str, ...], old: Any, new: Any) -> str:
    if path[:2] == ("workload", "uses"):
        return f"`{path[-1]}`, which the function uses"
    if path[:2] == ("workload", "parts"):
        return f"`{path[-1]}` in the source"
    if path[0] == "space":
        name = f"the choices of {path[1]}"
    else:
        name = _WORDS.get(path[:2]) or " ".join(path[path[0] == "workload" :])
    values = f" ({'none' if old is None else old}, now {'none' if new is None else new})"
    return name + values * (len(values) < 70)
