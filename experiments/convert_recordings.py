"""Convert the public recordings of docs/research.md to CSV tables.

CHECKOUTS holds a folder for each repository, under that repository's name. A file may be packed
with gzip. One that is absent is named, with where to find it, and passed over.
"""

import argparse
import gzip
import sys
from pathlib import Path

import pandas as pd

import ciq

HUB, METER, DASHBOARD = "benchmark_hub", "powersensor3-results", "dashboard"
REPOSITORIES = {
    HUB: "AutoTuningAssociation/benchmark_hub at 8eeb99e",
    METER: "nlesc-recruit/powersensor3-results at 8a7568e",
    DASHBOARD: "KernelTuner/dashboard at 6b714cb",
}
_OLDER = "currently_unused/cachefiles"
SOURCES = {
    "beamformer_ad4000": (METER, "GPU-tuning/AD4000_wmma_complex_gemm_opt_16bit_1x4096x4096x4096"),
    "gemm_a100_energy": (DASHBOARD, "tests/test_cache_1000"),
    "conv_a100": (HUB, "cachefiles/convolution_milo/A100"),
    "conv_a4000": (HUB, "cachefiles/convolution_milo/A4000"),
    "conv_a6000": (HUB, "cachefiles/convolution_milo/A6000"),
    "conv_mi250x": (HUB, "cachefiles/convolution_milo/MI250X"),
    "conv_rtx3090": (HUB, f"{_OLDER}/convolution/RTX_3090"),
    "dedisp_a100": (HUB, "cachefiles/dedispersion_milo/A100"),
    "dedisp_mi250x": (HUB, "cachefiles/dedispersion_milo/MI250X"),
    "dedisp_w7800": (HUB, "cachefiles/dedispersion_milo/W7800"),
    "gemm_rtx2080ti": (HUB, f"{_OLDER}/KernelTuner data/gemm/RTX_2080_Ti"),
    "gemm_rtx3090": (HUB, f"{_OLDER}/KernelTuner data/gemm/RTX_3090"),
    "pnpoly_rtx2080ti": (HUB, f"{_OLDER}/pnpoly/RTX_2080_Ti"),
    "pnpoly_rtx3090": (HUB, f"{_OLDER}/pnpoly/RTX_3090"),
}
QUANTITIES = ["runtime", "energy", "compile_time"]
CLOCK = "nvml_gr_clock"
CACHE_HIT = 0.02  # Seconds in which no compiler ends.


def convert(source: Path) -> pd.DataFrame:
    """The parameters that vary, the quantities and the status. A cache hit is no compile time."""
    landscape = ciq.Replay(source, "runtime").prepare(None, Path()).landscape
    names, rows = [control.name for control in landscape.controls], landscape.entries.values()
    table = pd.DataFrame([row.settings for row in rows], columns=names)
    table = table.loc[:, table.nunique() > 1]
    values = pd.DataFrame([row.values for row in rows]).filter(QUANTITIES)
    if "compile_time" in values:
        seconds = values["compile_time"]
        if CLOCK in table:  # A variant is compiled for the first of its clocks only.
            seconds = seconds.groupby([table[n] for n in table if n != CLOCK]).transform("max")
        values["compile_time"] = seconds.where(seconds > CACHE_HIT)
    return table.join(values).assign(status=[row.status for row in rows])


def main() -> None:
    command = argparse.ArgumentParser(description=__doc__)
    command.add_argument("checkouts", type=Path)
    command.add_argument("data", type=Path, help="the folder to write to")
    command.add_argument("--names", nargs="+", choices=SOURCES, default=list(SOURCES))
    options = command.parse_args()
    options.data.mkdir(parents=True, exist_ok=True)
    absent = []
    for name in options.names:
        repository, stem = SOURCES[name]
        paths = [options.checkouts / repository / (stem + end) for end in (".json", ".json.gz")]
        if source := next(filter(Path.is_file, paths), None):
            table = convert(source)
            text = table.to_csv(index=False, float_format="%.9g")
            (options.data / f"{name}.csv.gz").write_bytes(gzip.compress(text.encode(), mtime=0))
            print(f"{name}: {len(table):,} rows")
        else:
            absent.append(f"{paths[0]} is absent; it is in {REPOSITORIES[repository]}")
    sys.exit("\n".join(absent) or None)


if __name__ == "__main__":
    main()
