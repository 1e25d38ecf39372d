"""`mlmatrix list` on 1,000 cells, against importing its libraries."""

import sys

from benchmarks.measure import MLMATRIX, compare, measure, median_costs

SPEC = """matrix:
  python: [3.10, 3.11, 3.12, 3.13]
  accelerator: [cpu, cuda]
  torch: [2.4, 2.5, 2.6, 2.7, latest]
  numpy: [1.26.4, 2.0.2, 2.1.3, 2.2.6, 2.3.0]
  precision: [fp32, fp16, bf16, fp8, int8]
frameworks: [torch, numpy]
suites:
  unit:
    run: pytest --precision ${{ matrix.precision }}
"""


def run(folder):
    (folder / "matrix.yaml").write_text(SPEC)
    ours, theirs = median_costs(
        31,
        lambda: measure([MLMATRIX, "list"], folder),
        lambda: measure([sys.executable, "-c", "import yaml, pydantic, typer"]),
    )
    compare("1,000 cells, median of 31", ours.seconds, theirs.seconds, "the imports")
