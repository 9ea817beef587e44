"""Compare ciq's algorithms on recordings: its own landscapes, or the public ones in a folder."""

from recordings import ALONE, OWN, SEVERAL, UNSEEN, at_marks, parser, replays

import ciq

ALGORITHMS = ["random", "ga", "nsga2", "nsga3", "smsemoa", "tpe", "surrogate"]
SETS = {"runtime": ALONE, "fronts": SEVERAL, "unseen": UNSEEN}


def main():
    command = parser(__doc__, "algorithms")
    command.add_argument("--algorithms", nargs="+", default=ALGORITHMS)
    command.add_argument("--sets", nargs="+", choices=SETS, default=list(SETS), help="of DATA")
    command.add_argument("--unlisted", choices=["nearest", "fail"], default="nearest")
    command.add_argument("--budget", type=int, default=200)
    options = command.parse_args()
    marks = sorted({50, 100, options.budget})
    for name, problems in ({n: SETS[n] for n in options.sets} if options.data else OWN).items():
        study = ciq.compare(
            replays(options.data, problems, unlisted=options.unlisted),
            options.algorithms,
            seeds=options.seeds,
            budget=options.budget,
            out=options.out / f"{name}-{options.unlisted}",
            workers=options.workers,
            blocks="seeds",
        )
        print(f"\n{name}: medians\n{at_marks(study, problems, marks)}")
        print(f"10th percentiles\n{at_marks(study, problems, marks, 0.1)}")


if __name__ == "__main__":
    main()
