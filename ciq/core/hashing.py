"""The one hash that cache keys and file formats use."""

from hashlib import sha256


def digest(*parts: bytes | str) -> str:
    """SHA-256, in hex, of the parts, each preceded by its length."""
    state = sha256()
    for part in parts:
        data = part if isinstance(part, bytes) else part.encode(errors="surrogateescape")
        state.update(len(data).to_bytes(8, "little"))
        state.update(data)
    return state.hexdigest()
