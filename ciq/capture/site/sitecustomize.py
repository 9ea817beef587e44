"""Python runs this as it starts, in a program that ciq captures or swaps Triton kernels into.

It waits until the program imports Triton or Inductor, and only then loads the ciq that it is part
of. It must work in any Python, where ciq need not be installed.
"""

import importlib
import importlib.util
import os
import sys

_HERE = os.path.dirname(os.path.abspath(__file__))
_STARTS = {"triton": "after_triton", "torch._inductor.runtime.triton_heuristics": "after_inductor"}


def _start(step: str) -> None:
    try:
        if "ciq" not in sys.modules:
            package = os.path.join(os.path.dirname(os.path.dirname(_HERE)), "__init__.py")
            spec = importlib.util.spec_from_file_location("ciq", package)
            assert spec is not None and spec.loader is not None
            sys.modules["ciq"] = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(sys.modules["ciq"])
        getattr(importlib.import_module("ciq.kernels.triton.captured.start"), step)()
    except Exception as error:  # Whatever fails in ciq, the program runs.
        print(f"ciq: Triton's kernels are left alone: {error!r}", file=sys.stderr)


class _Finder:
    def find_spec(self, name: str, path: object, target: object = None) -> object:
        if name not in _STARTS:
            return None
        others = (each for each in sys.meta_path if each is not self and hasattr(each, "find_spec"))
        specs = (each.find_spec(name, path, target) for each in others)  # type: ignore[arg-type]
        spec = next(filter(None, specs), None)
        if spec and spec.loader and spec.origin:
            execute = spec.loader.exec_module

            def exec_module(module: object) -> None:
                execute(module)  # type: ignore[arg-type]
                if getattr(module, "__name__", None) in _STARTS and name in _STARTS:
                    _start(_STARTS.pop(name))

            spec.loader.exec_module = exec_module  # type: ignore[method-assign]
        return spec


def _run_the_hidden_one() -> None:
    """The program's Python may have a `sitecustomize` of its own."""
    sys.path[:] = [each for each in sys.path if os.path.abspath(each) != _HERE]
    own = sys.modules.pop(__name__)
    try:
        if importlib.util.find_spec(__name__):
            importlib.import_module(__name__)
    finally:
        sys.modules.setdefault(__name__, own)


if __name__ == "sitecustomize":
    sys.meta_path.insert(0, _Finder())  # type: ignore[arg-type]
    _run_the_hidden_one()
