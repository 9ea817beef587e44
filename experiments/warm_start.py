"""After a small edit to a kernel, does `start_from` match a search in a fifth of the trials?

The kernel is tuned for runtime, and edited. It is then tuned afresh, and from the earlier run with
a fifth of the budget and with one trial. Each is a whole `ciq.tune`, so the same command resumes.
The figures are the confirmed speed-ups over the edited kernel's default, with their 95% intervals.
"""

import argparse
import runpy
import shutil
from pathlib import Path

import kernels

import ciq

EDITS = {
    "rmsnorm": ("  float s = 0;\n", "  if (n <= 0) return;\n  float s = 0;\n"),
    "nbody": ("  float4 m = p[i];\n", "  if (n < 256) return;\n  float4 m = p[min(i, n - 1)];\n"),
    "hgemm_wmma": ("  int t = threadIdx.x,", "  if (n % 128) return;\n  int t = threadIdx.x,"),
}
"""Each adds a check of the arguments, which moves the later lines and changes the machine code."""


def edited(kernel: str, folder: Path) -> ciq.CudaKernel:
    source = (kernels.WORKLOADS.parent / "kernels" / f"{kernel}.cu").read_text()
    assert source.count(EDITS[kernel][0]) == 1
    for name in ("kernels", "workloads"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    (folder / "kernels" / f"{kernel}.cu").write_text(source.replace(*EDITS[kernel]))
    copy = shutil.copy(kernels.WORKLOADS / f"{kernel}.py", folder / "workloads")
    return runpy.run_path(str(Path(copy).absolute()))["workload"]


def gain(run: ciq.Run) -> str:
    ratio = run.points[0].measurements[run.objectives[0].name].ratio
    return f"{1 / ratio.value:.3f} ({1 / ratio.high:.3f} to {1 / ratio.low:.3f})"


def main() -> None:
    command = argparse.ArgumentParser(description=__doc__)
    command.add_argument("--kernels", nargs="+", choices=EDITS, default=list(EDITS))
    command.add_argument("--objective", default="runtime")
    command.add_argument("--budget", type=int, default=150)
    command.add_argument("--seeds", type=int, default=1)
    command.add_argument("--out", type=Path, default=Path("runs/warm-start"))
    options = command.parse_args()
    common, budget = {"objectives": options.objective, "progress": False}, options.budget
    for kernel in options.kernels:
        home = options.out / kernel
        old = ciq.tune(kernels.workload(kernel), budget=budget, out=home / "before", **common)
        workload = edited(kernel, home / "edited")
        alone = ciq.tune(workload, budget=2, start_from=old, out=home / "alone", **common)
        print(f"{kernel}: the start alone gives {gain(alone)}")
        for seed in range(1, options.seeds + 1):
            fresh, warm = (
                ciq.tune(workload, budget=n, seed=seed, start_from=start, out=home / out, **common)
                for n, start, out in (
                    (budget, None, f"fresh{seed}"),
                    (budget // 5, old, f"warm{seed}"),
                )
            )
            print(f"{kernel}, seed {seed}: {budget} fresh trials give {gain(fresh)},", end=" ")
            print(f"and {budget // 5} from the earlier run give {gain(warm)}", flush=True)
        print(*(note for note in warm.record.notes if "carried over" in note))


if __name__ == "__main__":
    main()
