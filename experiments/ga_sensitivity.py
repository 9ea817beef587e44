"""Vary the pool/cull GA's pool, cull and mutation, one at a time, on recordings."""

from recordings import ALONE, SEVERAL, SMALL_ALONE, SMALL_SEVERAL, at_marks, parser, replays

import ciq

SETTINGS = [
    (32, 24, 0.1),
    *((pool, pool * 3 // 4, 0.1) for pool in (8, 16, 64)),
    *((32, cull, 0.1) for cull in (8, 16, 30)),
    *((32, 24, rate) for rate in (0.0, 0.25, 0.5)),
]
MARKS = [100, 200]


def main():
    options = parser(__doc__, "ga-sensitivity").parse_args()
    alone, several = (ALONE, SEVERAL) if options.data else (SMALL_ALONE, SMALL_SEVERAL)
    algorithms = {
        f"{pool}/{cull}/{rate}": ciq.PoolCullGA(pool, cull, mutate_rate=rate)
        for pool, cull, rate in SETTINGS
    }
    study = ciq.compare(
        replays(options.data, alone | several),
        algorithms,
        seeds=options.seeds,
        budget=MARKS[-1],
        out=options.out,
        workers=options.workers,
        blocks="seeds",
    )
    print(f"runtime\n{at_marks(study, alone, MARKS)}\nfronts\n{at_marks(study, several, MARKS)}")
    print((study.path / "tables/ranks.md").read_text())


if __name__ == "__main__":
    main()
