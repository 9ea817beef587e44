"""Whether each kernel can be tuned, and from what."""

from dataclasses import dataclass, field
from pathlib import Path

from elftools.common.exceptions import ELFError

from ciq.capture import images
from ciq.capture.format import Code, CompileCommand, NvrtcInput
from ciq.capture.records import Record
from ciq.capture.sources import CompileCommands, CompilerRun, read_compiler_run
from ciq.capture.store import Store
from ciq.core.errors import CiqError


@dataclass(frozen=True)
class Origin:
    """A kernel's code, or else the obstacle to tuning it."""

    code: Code | None = None
    obstacle: str | None = None
    variables: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class _Module:
    image: bytes
    ptx_texts: list[str]
    source: NvrtcInput | CompileCommand | None


class Origins:
    """Looks into the code that the program has loaded, and keeps what can be tuned in `store`."""

    def __init__(self, raw: Path, store: Store, commands: CompileCommands | None) -> None:
        self._raw = raw
        self._store = store
        self._commands = commands
        self._compiler_runs: dict[Path, CompilerRun] = {}
        self._modules: dict[str, _Module | str] = {}
        self._origins: dict[str, Origin] = {}

    def of(self, record: Record) -> Origin:
        if record.file not in self._origins:
            try:
                self._origins[record.file] = self._trace(record)
            except (CiqError, ELFError, OSError, ValueError) as error:
                self._origins[record.file] = Origin(obstacle=str(error))
        return self._origins[record.file]

    def _trace(self, record: Record) -> Origin:
        if record.library:
            raise CiqError(f"it is NVIDIA's ({record.library})")
        if not record.image:
            raise CiqError("its code was loaded in a way that ciq cannot keep")
        if record.image not in self._modules:
            self._modules[record.image] = self._open(self._raw / record.image)
        module = self._modules[record.image]
        if isinstance(module, str):
            raise CiqError(module)
        ptx = images.ptx_for(module.ptx_texts, record.name, record.arch)
        if not ptx and not module.source:
            raise CiqError(self._no_ptx())
        code = Code(
            image=self._store.put(module.image),
            ptx=self._store.put(ptx.encode()) if ptx else None,
            source=module.source,
        )
        return Origin(code, variables=images.variables(module.image, ptx))

    def _open(self, file: Path) -> _Module | str:
        """The module, or why none of its kernels can be tuned."""
        try:
            image = images.read_image(file)
            if run := self._compiler_run(image):
                texts = [text for ptx in run.ptx for text in images.ptx_texts(ptx)]
                return _Module(image, texts, run.input)
            source = self._commands.that_made(image) if self._commands else None
            texts = images.ptx_texts(image)
        except CiqError as error:
            return str(error)
        return _Module(image, texts, source) if texts or source else self._no_ptx()

    def _no_ptx(self) -> str:
        hint = "no compile command's output holds it" if self._commands else "its source is unknown"
        return f"its binary has no PTX, and {hint}"

    def _compiler_run(self, image: bytes) -> CompilerRun | None:
        for path in set(self._raw.glob("*.job")) - self._compiler_runs.keys():
            if run := read_compiler_run(path):
                self._compiler_runs[path] = run
        return next((run for run in self._compiler_runs.values() if run.made(image)), None)
