"""`lock`, `list` and a sample on 10,000 cells: their time and their peak memory."""

from benchmarks.measure import MLMATRIX, measure

SPEC = """matrix:
  row: VALUES
  column: VALUES
  six: latest
frameworks: [six]
requirements: [pytest]
rules:
  - {when: {row: [1, 2, 3]}, requirements: [attrs]}
suites:
  unit: {run: "pytest tests/unit --row ${{ matrix.row }}"}
  slow: {run: "pytest tests/slow --column ${{ matrix.column }}", shards: 2}
"""
COMMANDS = (
    "list",
    "list --sample pairwise",
    "lock --backend local",
)


def run(folder):
    (folder / "matrix.yaml").write_text(SPEC.replace("VALUES", str(list(range(100)))))
    for command in COMMANDS:
        cost = measure([MLMATRIX, *command.split()], folder)
        print(f"  {command}, 100 by 100: {cost.seconds:,.1f} s, {cost.megabytes:,.0f} MB", flush=True)
