"""python -m benchmarks.survey [AREA[.GROUP] ...] [-k TEXT ...]"""

import argparse
import importlib

from benchmarks.harness import MissingData, on_fastest_blas, table

AREAS = ["solving", "imaging", "convex", "learning", "theory", "start_up"]

parser = argparse.ArgumentParser(prog="python -m benchmarks.survey")
parser.add_argument("groups", nargs="*", default=AREAS, metavar="AREA[.GROUP]")
parser.add_argument("-k", nargs="+", default=[""], metavar="TEXT", help="only cases so named")
options = parser.parse_args()
on_fastest_blas()

for wanted in options.groups:
    area, _, name = wanted.partition(".")
    module = importlib.import_module(f"benchmarks.survey.{area}")
    for group in [getattr(module, name)] if name else module.GROUPS:
        cases = (case for case in group() if any(text in case.name for text in options.k))
        try:
            table(f"{group.__doc__} `{area}.{group.__name__}`", (case.measure() for case in cases))
        except MissingData as missing:
            print(f"Skipped: {missing}.")
