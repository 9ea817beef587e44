"""Files named by the SHA-256 of their content, so that equal content is stored once."""

import os
from collections.abc import Callable, Iterable, Set
from hashlib import sha256
from pathlib import Path

from ciq.core.errors import CiqError
from ciq.core.files import partial_of, trying_to


def make_private_folder(folder: Path, parts: Iterable[str] = ()) -> None:
    """Make a folder that only its owner can open, or take an empty one."""
    with trying_to("make the folder", folder):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if any(folder.iterdir()):
            raise CiqError(f"{folder} is not empty; name a new folder")
        folder.chmod(0o700)
        for part in parts:
            (folder / part).mkdir(mode=0o700)


def write_private(path: Path, content: bytes) -> None:
    """Write a file that only its owner can read, and that a kill leaves whole or absent."""
    partial = partial_of(path)
    try:
        with open(partial, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(content)
        partial.replace(path)
    except OSError as error:
        partial.unlink(missing_ok=True)
        raise CiqError(f"cannot write to {path.parent}: {error.strerror}") from None


def name_of(content: bytes) -> str:
    return sha256(content).hexdigest()


class Store:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._sizes: dict[str, int] = {}
        self.size = 0
        """The bytes that this object has stored, and not removed."""

    def put(self, content: bytes) -> str:
        """The content's name."""
        return self.put_as(name_of(content), content, lambda size: None)

    def put_as(self, name: str, content: bytes, make_room: Callable[[int], None]) -> str:
        """For a caller that has the name already. `make_room` is first given its size, if new."""
        if name not in self._sizes:
            make_room(len(content))
            write_private(self._folder / name, content)
            self._sizes[name] = len(content)
            self.size += len(content)
        return name

    def get(self, name: str) -> bytes:
        path = self._folder / name
        with trying_to("read", path):
            content = path.read_bytes()
        if name_of(content) != name:
            raise CiqError(f"{path} is damaged: its content does not match its name")
        return content

    def keep_only(self, names: Set[str]) -> None:
        for name in self._sizes.keys() - names:
            (self._folder / name).unlink()
            self.size -= self._sizes.pop(name)
