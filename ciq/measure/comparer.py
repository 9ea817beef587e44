"""The source of the kernel that compares outputs where they are, on the GPU."""

from importlib.resources import files

import numpy as np

_INTEGERS = {"8": "char", "16": "short", "32": "int", "64": "long long"}
_TYPES = {
    "float8_e4m3fn": ("unsigned char", "float", "from_e4m3"),
    "float8_e5m2": ("unsigned char", "float", "from_e5m2"),
    "float16": ("unsigned short", "float", "from_half"),
    "bfloat16": ("unsigned short", "float", "from_bfloat"),
    "float32": ("float", "float", "same"),
    "float64": ("double", "double", "same"),
    **{f"int{bits}": (f"signed {c}", f"signed {c}", "same") for bits, c in _INTEGERS.items()},
    **{f"uint{bits}": (f"unsigned {c}", f"unsigned {c}", "same") for bits, c in _INTEGERS.items()},
}
KINDS = tuple(_TYPES)


def source(kind: str) -> str:
    got, want, value = _TYPES[kind]
    kernel = files(__package__).joinpath("compare.cu").read_text()
    return f"#define GOT {got}\n#define WANT {want}\n#define VALUE {value}\n{kernel}"


def expected_type(kind: str) -> np.dtype[np.generic]:
    """The type in which the expected values of an output are held."""
    return np.dtype("float32" if _TYPES[kind][1] == "float" else kind)
