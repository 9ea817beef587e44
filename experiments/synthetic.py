"""Made-up problems with the shape of a kernel's space, for developing and testing algorithms.

Nothing here is a measurement. A problem has dozens of controls that good configurations mostly
leave alone. A few matter much, some only together, many not at all. Unrolling costs registers and
compile time, some candidates fail, readings are noisy, and equal "machine code" is read once.
"""

import math

import numpy as np

from ciq.core.errors import TrialError
from ciq.core.objective import as_objectives
from ciq.core.space import Space, option
from ciq.core.workload import Build, Job, Shipment

NOISE = {"runtime": 0.01, "compile_time": 0.08}
FACTORS = (1, 2, 4, 8, 16, 32)
FLAGS = {"restrict": (1, 1), "exact_block": (1, 0.8), "vectorize": (1, 0.4), "usage": (6, 0.6)}
FLAGS |= {"fast_compile": (3, 0.06), "opt_level": (2, 0.1), "expensive": (1, 0.15)}
FLAGS |= {"load_cache": (2, 0.1), "store_cache": (3, 0.1), "shared_spills": (1, 0.15)}


class Synthetic(Job):
    """The problem that `number` draws. It is a workload, its job and its builder in one."""

    in_process = True

    def __init__(self, number, objectives=("runtime", "compile_time")):
        self.name, self.notes, self.builder = f"synthetic{number}", [], self
        self.objectives = as_objectives(objectives)
        self.built_objectives = frozenset(o.name for o in self.objectives)
        self.resolution = dict.fromkeys(self.built_objectives, 0.0)
        self._seed = self._rebuilds = 0
        rng = np.random.default_rng(number)

        def sites(kind, low, high, values, weight):
            heats = np.maximum(0.15, rng.random(rng.integers(low, high)) ** 0.8)
            return [option(f"{kind}{i}", values, kind, weight * h) for i, h in enumerate(heats)]

        self._loops = sites("unroll", 4, 12, FACTORS, 1)
        others = sites("load", 6, 20, "abcdefghij", 0.6) + sites("store", 2, 6, "abcde", 0.6)
        others += sites("schedule", 2, 6, "abcdef", 0.5)
        others += [option(name, "abcdef"[:n], "flags", w) for name, (n, w) in FLAGS.items()]
        limit = option("max_registers", (40, 48, 56, 64, 80, 96, 128, 168), "registers", 0.3)
        self.space = Space((*self._loops, *others, limit))

        # A control's weight is only a rough guide to how much it matters.
        size = {c.key: c.weight**2 * rng.lognormal(0, 0.9) for c in self.space.controls}
        self._effects, self._gates = {}, {}
        for control in self._loops:
            best, levels = rng.uniform(1, 5), np.arange(len(FACTORS))
            curve = np.minimum(((levels - best) / 2) ** 2, 2) - rng.uniform(0, 1.2)
            self._effects[control.key] = 0.09 * size[control.key] * (curve + rng.normal(0, 0.25, 6))
        for control in others:
            count = len(control.choices) - 1
            effect = rng.normal(0.25, 0.6) + rng.normal(0, 0.8, count)
            self._effects[control.key] = 0.06 * size[control.key] * effect * (rng.random() < 0.65)
        self._effects["fast_compile"] = np.array([0.1, 0.5, 1.5]) * rng.uniform(0.5, 1.5)
        self._effects["opt_level"] = np.array([0.02, 0.4]) * rng.uniform(0.5, 1.5)
        for control in (*self._loops, *others):
            if control.family != "flags" and rng.random() < 0.35:
                self._gates[control.key] = rng.choice(["restrict", "exact_block"])
        self._pairs = [
            (*rng.choice(self.space.controls, 2, replace=False), rng.normal(0.005, 0.02, (11, 11)))
            for _ in range(12)
        ]
        self._pressure = {c.key: rng.uniform(0, 10) * c.weight for c in self._loops}
        self._bulk = {c.key: rng.lognormal(-4.6, 0.8) for c in self._loops}

    def prepare(self, objectives, scratch):
        self._rebuilds = 0
        return self

    def seed(self, seed):
        self._seed = seed

    def discover(self, build_all):
        return self.space

    def identity(self):
        return {"kind": "synthetic", "name": self.name}

    def ship(self, space, config, build):
        return Shipment({"target": {"kind": "function", "name": self.name}, "parameters": config})

    def recorded(self, genes):
        """The objectives without noise."""
        config = self.space.config(genes)
        choice = {c.key: gene for c, gene in zip(self.space.controls, genes, strict=True)}
        log = sum(
            pair[choice[a.key], choice[b.key]]
            for a, b, pair in self._pairs
            if choice[a.key] * choice[b.key]
        )
        for key, effect in self._effects.items():
            if choice[key]:
                gain = effect[choice[key] - 1]
                log += gain if gain > 0 or self._gates.get(key, key) in config else 0.2 * gain
        factors = [config.get(loop.key, 2) for loop in self._loops]
        wanted = 48 + sum(
            p * math.log2(f / 2) for p, f in zip(self._pressure.values(), factors, strict=True)
        )
        registers = min(wanted, config.get("max_registers", 255))
        log += 0.012 * (wanted - registers) + 0.06 * (registers > 64) + 0.12 * (registers > 96)
        nested = factors[0] * factors[1] + factors[2] * factors[3]
        bulk = sum(b * f for b, f in zip(self._bulk.values(), factors, strict=True)) + nested / 100
        seconds = 0.4 * (1 + bulk) * 0.85 ** (choice["fast_compile"] + 0.5 * choice["opt_level"])
        if seconds > 1.1:
            raise TrialError("timeout", "it is unrolled too far")
        if wanted - registers > 20 and "shared_spills" in config:
            raise TrialError("compile_error", "it spills too much")
        if choice["schedule0"] > 3 and factors[0] > 2:
            raise TrialError("wrong_output", "two controls clash")
        values = {"runtime": 1e-3 * (0.35 + 0.65 * math.exp(1.5 * log)), "compile_time": seconds}
        return {o.name: values[o.name] for o in self.objectives}

    def build(self, config, fresh):
        genes = [c.choices.index(config.get(c.key, "default")) for c in self.space.controls]
        self._rebuilds += fresh
        values = {}
        for name, value in self.recorded(genes).items():
            same = [round(value * 1e15)] if name == "runtime" else genes
            rng = np.random.default_rng([self._seed, self._rebuilds * fresh, *same])
            values[name] = value * math.exp(NOISE[name] * rng.standard_t(5))
        return Build(values)
