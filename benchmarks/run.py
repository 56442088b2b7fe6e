"""Time softcount beside its peers, and print Markdown tables: python benchmarks/run.py [PART...]"""

import argparse
import importlib
import os
import platform
import warnings
from importlib.metadata import version

PARTS = [
    "defaults",
    "tables",
    "iteration",
    "structured",
    "jobs",
    "scaling",
    "optima",
    "inference",
    "large",
]

# These hold OpenBLAS to an older processor's kernels, which would slow the peers.
for variable in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
    os.environ.pop(variable, None)


def describe_machine():
    import numpy  # noqa: F401  (loads OpenBLAS)
    from threadpoolctl import threadpool_info

    blas = {pool.get("architecture") for pool in threadpool_info()} - {None}
    packages = "softcount", "numpy", "numba", "scikit-learn", "stepmix", "polars", "dask"
    print(f"{os.cpu_count()} cores, {platform.machine()}, OpenBLAS for {', '.join(blas)}.")
    print(f"Python {platform.python_version()},", ", ".join(f"{p} {version(p)}" for p in packages))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"among {', '.join(PARTS)}")
    parser.add_argument("--reference", help="a folder of reference cases, for the part 'optima'")
    parser.add_argument("--tables", help="a folder with tables.json, for the part 'tables'")
    parser.add_argument("--earlier", help="another version's src folder, to time beside this one")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--quick", action="store_true", help="skip the peers' longest jobs")
    settings = parser.parse_args()
    if unknown := set(settings.parts) - set(PARTS):
        parser.error(f"unknown part: {', '.join(unknown)}")
    describe_machine()
    warnings.simplefilter("ignore")
    for part in settings.parts or PARTS:
        importlib.import_module(part).run(settings)


if __name__ == "__main__":
    main()
