"""The way to a captured kernel's PTX: from its source if that is still the program's, or else from
the PTX in its binary."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from ciq.acf.fingerprint import Fingerprint
from ciq.capture import images
from ciq.capture.folder import Capture
from ciq.capture.format import CompileCommand, Kernel, NvrtcInput
from ciq.controls.family import Code
from ciq.core.architectures import capability, runs_on
from ciq.core.errors import CiqError, TrialError
from ciq.kernels.compiler import Compiler
from ciq.kernels.cuda.language import CudaLanguage
from ciq.kernels.language import Request
from ciq.ptx import names
from ciq.ptx.module import Module
from ciq.toolchain import compile_commands
from ciq.toolchain.cache import StageCache
from ciq.toolchain.choose import choose
from ciq.toolchain.front_end import FrontEnd
from ciq.toolchain.locate import Tool
from ciq.toolchain.nvcc import Nvcc, cubin_arguments

# Options of NVRTC that choose the output, and leave the kernel's meaning alone.
_OF_THE_OUTPUT = ("-arch", "--gpu-architecture", "--no-cache", "-no-cache", "--pch", "-pch")


@dataclass
class CapturedLanguage(CudaLanguage):
    """`symbols` has the program's own by signature. Those of anonymous namespaces and of static
    variables differ in every other compile, and a build must have them to stand in."""

    symbols: dict[str, str] = field(default_factory=dict)
    source: str = ""
    flags: list[str] = field(default_factory=list)
    serves_a_build: bool = False
    """Whether `ciq nvcc` could apply an ACF of it to the program's build."""

    def confine(self, tuned: Code, request: Request) -> Code:
        return self.with_own_symbols(super().confine(tuned, request))

    def with_own_symbols(self, code: Code) -> Code:
        named = (item.name for item in code.module.items if item.kind in ("entry", "variable"))
        own = {name: self.symbols.get(names.demangle(name), name) for name in named}
        changed = {old: new for old, new in own.items() if old != new}
        module = Module(tuple(item.renamed(changed) for item in code.module.items))
        return replace(code, module=module, name=own[code.name])


class Rebuilder:
    def __init__(
        self, capture: Capture, kernel: Kernel, driver: str | None, cache: StageCache
    ) -> None:
        assert kernel.code is not None and cache.folder is not None
        self._kernel, self._driver, self._cache = kernel, driver, cache
        self._source, self._cwd = kernel.code.source, Path(capture.index.cwd)
        self._folder = cache.folder / "captured"
        self._folder.mkdir(exist_ok=True)
        self._ptx = (
            Module.parse(capture.code(kernel.code.ptx).decode()) if kernel.code.ptx else None
        )
        self._symbols = [kernel.name, *capture.launch(kernel.samples[0]).variables]
        self._written_for = self._ptx.directive("target").partition(",")[0] if self._ptx else ""
        cubins = images.cubins(capture.code(kernel.code.image), self._written_for or kernel.arch)
        usable = [arch for arch in cubins if runs_on(arch, kernel.arch)]
        self._ran = max(usable, key=lambda arch: (capability(arch), arch), default=None)
        self._text = self._ran and images.kernel_text(cubins[self._ran], kernel.name)
        specific = self._written_for.endswith(("a", "f")) and self._written_for
        self._arch = self._ran or specific or kernel.arch

    def language(self, notes: list[str]) -> CapturedLanguage:
        if self._source:
            try:
                return self._from_source(self._source, notes)
            except (CiqError, TrialError) as error:
                lines = str(error).splitlines()
                reason = next((line for line in lines if "error" in line), lines[0])
                if not self._ptx:
                    raise CiqError(
                        f"its binary has no PTX, and its source fails: {reason}"
                    ) from None
                notes.append(f"it is tuned from its PTX, since its source fails: {reason}")
        return self._from_ptx(notes)

    def _from_source(
        self, source: NvrtcInput | CompileCommand, notes: list[str]
    ) -> CapturedLanguage:
        own: list[str] = []
        if isinstance(source, NvrtcInput):
            file, flags = self._written(source), _nvrtc_flags(source.options)
            front_end = choose(file, self._arch, flags, self._cwd, "nvrtc", self._driver)
        else:
            file = Path(source.file)
            front_end, flags = self._nvcc(source)
        language = self._prepared(front_end, file, flags, own)
        language.serves_a_build = isinstance(source, CompileCommand) and bool(self._ran)
        if not (self._has_the_machine_code(language) or self._has_the_ptx(language)):
            raise CiqError(
                f"{file.name} does not give the program's code; it has changed since the build, or "
                "the compiler has"
            )
        notes += own
        return language

    def _from_ptx(self, notes: list[str]) -> CapturedLanguage:
        assert self._ptx is not None
        file = self._folder / "program.ptx"
        file.write_text(self._ptx.text, "utf-8")
        front_end = choose(file, self._arch, [], self._cwd, None, self._driver)
        language = self._prepared(front_end, file, [], notes)
        if self._ran not in (None, self._written_for) and not self._has_the_machine_code(language):
            raise CiqError(
                f"its PTX is for {self._written_for}, and is not that of the code that ran, for "
                f"{self._ran}; give its source, or build it with -arch={self._ran}"
            )
        return language

    def _nvcc(self, source: CompileCommand) -> tuple[FrontEnd, list[str]]:
        file, cwd = Path(source.file), Path(source.directory)
        command = compile_commands.one(file, cwd, source.arguments)
        if command.options.unfit:
            raise CiqError(f"it is built with {' '.join(command.options.unfit)}")
        flags, nvcc = command.options.flags, command.nvcc
        front_end = choose(file, self._arch, flags, cwd, str(nvcc or "nvcc"), self._driver)
        if self._ptx and not self._ran and isinstance(front_end, Nvcc):  # The driver compiled it.
            arguments = cubin_arguments(file, self._arch, flags, self._written_for)
            front_end = Nvcc(
                Tool(front_end.path, front_end.version), arguments, file, self._arch, cwd
            )
        return front_end, flags

    def _written(self, source: NvrtcInput) -> Path:
        for name, text in {**source.headers, "program.cu": source.source}.items():
            if Path(name).is_absolute() or ".." in Path(name).parts:
                raise CiqError(f"NVRTC was given the header {name} by a path that leads elsewhere")
            (self._folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self._folder / name).write_text(text, "utf-8")
        return self._folder / "program.cu"

    def _prepared(
        self, front_end: FrontEnd, file: Path, flags: list[str], notes: list[str]
    ) -> CapturedLanguage:
        language = CapturedLanguage(
            front_end,
            names.demangle(self._kernel.name),
            arch=self._arch,
            cache=self._cache,
            symbols={names.demangle(symbol): symbol for symbol in self._symbols},
            source=file.name,
            flags=flags,
        )
        if front_end.name == "nvrtc" and not names.matching(
            language.kernel, language.module().entries
        ):
            language.kernel = names.readable(self._kernel.name)  # The program named an instance.
        language.find_kernel()
        notes += filter(None, [language.go_alone()])
        return language

    def _has_the_machine_code(self, language: CapturedLanguage) -> bool:
        built = Compiler(language).compile({})
        return bool(self._text) and images.kernel_text([built.cubin], built.entry) == self._text

    def _has_the_ptx(self, language: CapturedLanguage) -> bool:
        if not self._ptx:
            return False
        code = language.with_own_symbols(Code(language.module(), language.untouched().name))
        pair = (Fingerprint.of_ptx(module, code.name) for module in (code.module, self._ptx))
        return len({each.tokens for each in pair}) == 1


def _nvrtc_flags(options: list[str]) -> list[str]:
    flags, rest = [], iter(options)
    for option in rest:
        if option in _OF_THE_OUTPUT[:2]:
            next(rest, None)
        elif not option.startswith(_OF_THE_OUTPUT):
            flags.append(option)
    return flags
