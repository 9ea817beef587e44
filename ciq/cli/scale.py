"""The options that spread a command over several GPUs or machines."""

from typing import Annotated, Any

from typer import Option

Gpus = Annotated[
    str | None, Option(metavar="N|all", help="GPUs to measure on. By default one; on Ray, all.")
]
Ray = Annotated[
    str | None, Option(metavar="HOST:PORT|auto", help="The Ray cluster to build and measure on.")
]


def scale(gpus: str | None, ray: str | None) -> dict[str, Any]:
    return {"gpus": int(gpus) if gpus and gpus.isdecimal() else gpus, "ray": ray}
