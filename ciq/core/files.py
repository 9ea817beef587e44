"""Writing files whole or not at all, and reading versioned JSON."""

import json
import os
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from ciq.core.errors import CiqError

Model = TypeVar("Model", bound=BaseModel)


def write_whole(path: Path, content: str | bytes) -> None:
    """Replace a file in one step, so that no reader and no crash sees half of it."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        with open(partial, "wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        partial.unlink(missing_ok=True)
        raise CiqError(f"cannot write {path}: {error.strerror}") from None


def read_versioned(path: Path, model: type[Model], name: str, newest: int, limit: int) -> Model:
    """Read JSON of at most `limit` bytes, whose `format` is `name` and whose `version` is known."""
    try:
        with open(path, "rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise CiqError(f"cannot read {path}: {error.strerror}") from None
    if len(data) > limit:
        raise CiqError(f"{path} is larger than {limit >> 20} MB, the limit of a {name} file")
    try:
        content = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise CiqError(f"{path} is not a {name} file: it is not JSON ({error})") from None
    if not isinstance(content, dict) or content.get("format") != name:
        raise CiqError(f"{path} is not a {name} file")
    version = content.get("version")
    if type(version) is not int or not 1 <= version <= newest:
        raise CiqError(f"{path} has format version {version!r}; this ciq reads up to {newest}")
    try:
        return model.model_validate(content)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"])) or "the file"
        reason = first["msg"].removeprefix("Value error, ")
        raise CiqError(f"{path} is not valid: {place}: {reason}") from None
