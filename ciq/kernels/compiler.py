"""The stages of a build. They name no family and no language."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Generic, TypeVar

from ciq.controls.families import FAMILIES
from ciq.controls.family import Code, Family, Settings, Tools
from ciq.controls.keys import Block, kind_of
from ciq.controls.sites import Sites
from ciq.core.hashing import digest
from ciq.core.space import Config
from ciq.kernels.language import Language, Request
from ciq.ptx import body
from ciq.source.triton import TritonEdits, TritonOutline
from ciq.toolchain.ptxas import Compiled, assemble, newest_ptx

L = TypeVar("L", bound=Language, covariant=True)


@dataclass(frozen=True)
class Compiler(Generic[L]):
    """The stages are: edit the source, front end, rewrite the PTX, ptxas."""

    language: L
    tools: Tools = field(default_factory=Tools)
    families: Sequence[Family] = field(default_factory=lambda: tuple(FAMILIES))

    def edited(self, config: Config) -> "Compiler[L]":
        """One whose language knows how the configuration's build is launched."""

        def edits(outline: TritonOutline) -> TritonEdits:
            found = TritonEdits()
            for family in self._acting(config):
                found = family.edit_triton(Settings(config, None, self.tools), outline, found)
            return found

        return replace(self, language=self.language.edited(edits))

    def compile(self, config: Config, block: Block | None = None) -> Compiled:
        language, settings = self.edited(config).language, Settings(config, block, self.tools)
        acting = self._acting(config)
        traced = {name for family in acting for name, kind in family.kinds.items() if kind.traced}
        request = Request(
            [option for family in acting for option in family.front_end_options(settings)],
            lambda outline: [edit for f in acting for edit in f.edit_source(settings, outline)],
            [key for key in config if kind_of(key) in traced],
        )
        translation = language.translate(request)
        code = translation.code
        if request.traced:
            code = _rewrite_sites(code, translation.tagged, acting, settings)
        ptxas = language.ptxas
        for family in acting:
            code = family.rewrite_ptx(settings, code, replace(language, fresh=False).untouched)
            ptxas = family.choose_ptxas(settings, ptxas)
        code = language.confine(code, request)
        module = code.module
        if ptxas != language.ptxas and module.version > newest_ptx(ptxas):
            module = module.with_version(newest_ptx(ptxas))  # It still rejects what it lacks.
        options = [option for family in acting for option in family.ptxas_options(settings, ptxas)]
        options, text = [*translation.ptxas_options, *options], module.text
        cubin = language.timed.get(
            digest(ptxas.version, text, *options, *self.tools.binary_controls),
            lambda: assemble(ptxas, text, options, language.limit),
        )
        return Compiled.of(module, code.name, ptxas, options, cubin, translation.seconds)

    def _acting(self, config: Config) -> list[Family]:
        return [f for f in self.families if not f.kinds.keys().isdisjoint(map(kind_of, config))]


def _rewrite_sites(code: Code, tagged: bool, acting: list[Family], settings: Settings) -> Code:
    """Only the source gives sites to the functions that the kernel calls."""
    module = code.module
    for function in module.reached_from(code.name) if tagged else [code.entry]:
        sites = Sites(function, code.outline if tagged else None)
        for family in acting if function.body else ():
            family.rewrite_sites(settings, sites)
        if function.name == code.name or tuple(sites.lines) != body.parse(function.body):
            module = module.replacing(function, [replace(function, body=body.emit(sites.lines))])
    return replace(code, module=module)
