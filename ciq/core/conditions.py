"""What may have disturbed a reading. A measurer reports these among its values, when they occur."""

from collections.abc import Mapping, Sequence

DRIFT = "drift"
"""The default's runtime now over its runtime at the start, less one."""

GPU_INDEX = "gpu_index"
"""With several GPUs, which entry of the record's `gpus` took the reading."""

SHARED, POWER_CAPPED, OVERHEATED = "shared_gpu", "power_capped", "overheated"
FLAGS = {
    SHARED: "another process had the GPU open, so they may be far off",
    POWER_CAPPED: "the GPU was held back by its power limit",
    OVERHEATED: "the GPU was held back by heat or by its power supply",
}

_NOTABLE_DRIFT = 0.02

Values = Mapping[str, float]


def notes(searched: Sequence[Values], confirmed: Sequence[Values]) -> list[str]:
    """What the user should know about the readings of a search and of its confirmation."""
    found = []
    drift = max((values.get(DRIFT, 0.0) for values in searched), key=abs, default=0.0)
    if abs(drift) >= _NOTABLE_DRIFT:
        found.append(f"the default's runtime drifted by up to {drift:+.1%} during the search")
    for flag, meaning in FLAGS.items():
        counts = [
            f"{count} of {len(readings)} {name}"
            for name, readings in (("trials", searched), ("confirming readings", confirmed))
            if (count := sum(flag in values for values in readings))
        ]
        found += [f"in {' and '.join(counts)}, {meaning}"] if counts else []
    return found
