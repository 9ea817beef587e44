"""A saved launch, in a capture's `triton/memory/`."""

from dataclasses import dataclass, replace
from typing import Any

from ciq.capture.store import Store
from ciq.core.errors import CiqError, describe
from ciq.kernels.triton.captured import plain
from ciq.kernels.triton.captured.forms import Form, Source
from ciq.kernels.triton.captured.storages import Span
from ciq.kernels.triton.captured.tensors import Place
from ciq.kernels.triton.internals import TensorDescriptor

_RECORDS = Form, Source, Place, TensorDescriptor


@dataclass(frozen=True)
class Saved:
    """`arguments` has a Place for each tensor. `before` and `after` name their regions' contents,
    and `storages` has where each argument's lay."""

    source: Source
    arguments: dict[str, Any]
    before: list[str]
    after: list[str]
    storages: dict[str, Span]

    def put(self, store: Store) -> str:
        source = replace(self.source, cubin=b"")
        fields = {"source": source, "cubin": store.put(self.source.cubin)}
        return store.put(plain.dumps(vars(self) | fields, _RECORDS))

    @classmethod
    def get(cls, store: Store, name: str) -> "Saved":
        content = store.get(name)
        try:
            fields = plain.loads(content, _RECORDS)
            source = replace(fields.pop("source"), cubin=store.get(fields.pop("cubin")))
            return cls(source, **fields)
        except Exception as error:
            raise CiqError(f"the saved launch {name} cannot be read: {describe(error)}") from None
