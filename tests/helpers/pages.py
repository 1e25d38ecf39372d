"""Run folders for the tests of report.html, each written without running anything."""

import itertools
import struct
import zlib
from dataclasses import replace

from helpers.runs import case, write_run
from orchestrator.report.write import write_reports
from orchestrator.resolve.lockfile import LockFile
from orchestrator.results.comparisons import ValueRule
from orchestrator.results.folder import RunFolder
from orchestrator.results.model import CellRecord, Inputs, Outcome, RunPlan, TaskResult
from orchestrator.runner.evidence.cases import Case, count

MARKUP = "</script><img src=x onerror=alert(1)><b>bold</b>"
ODD_TEST = "tests/test_io.py::test_path[a b/#1?x=%20&y=\"<i>'+]"
ODD_FILE = "plots/loss #1 100% <b>'\".png"
SCRIPT = "<script>console.log('an artifact ran')</script>"
LARGE_AXES = {
    "python": [f"3.{n}" for n in range(9, 14)],
    "torch": [f"2.{n}" for n in range(10)],
    "seed": list("0123456789"),
}
TRACEBACK = "\n".join(
    [
        *(f"    step_{number}(model)" for number in range(150)),
        ">   return torch.load(path)",
        "E   {message}",
        "",
        *(f"local_{number} = {number}" for number in range(100)),
    ]
)


def png(width=320, height=200):
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    rows = b"".join(b"\0" + bytes([row % 256]) * width for row in range(height))
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 0, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")


class Run:
    """A run that is written cell by cell."""

    def __init__(self, path, records):
        self.folder, self.clock = RunFolder(path), 1000.0
        plan = RunPlan("20260101-000000-abcdef", "mylib", "local", "2026-01-01", "", {}, [cell.id for cell in records])
        with self.folder.held():
            self.folder.begin(plan, records, LockFile(), {})

    def task(self, cell, part, cases=(), packages=(), log="", files=(), outcome=None, **keys):
        cases, self.clock = list(cases), self.clock + 5
        failed = Outcome("tests", "tests failed") if any(result.is_bad for result in cases) else Outcome()
        spans = {part: [("wait", self.clock - 3, self.clock), ("run", self.clock, self.clock + 9)]}
        observed = {"python": "3.12.1", "packages": dict(packages)}
        result = TaskResult(part.split("/")[0], outcome or failed, count(cases), observed, seconds=9.0, spans=spans)
        for name, content in {"output.log": log, **dict(files)}.items():
            path = self.folder.task(cell, part) / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        self.folder.write_result(cell, part, replace(result, logs=["output.log"], **keys), cases)

    def finish(self):
        write_reports(self.folder)
        return self.folder.path


def _failed(test, message, output=""):
    return replace(case(test, "failed", message), text=TRACEBACK.format(message=message), output=output)


def _unit_tests(python, torch):
    if torch == "latest":
        yield _failed("tests/test_io.py::test_load", "UnpicklingError: weights only", f"loading on {python}")
        yield case("tests/test_amp.py", "errored", "ImportError: cannot import name 'autocast'")
    else:
        yield from (case("tests/test_io.py::test_load"), case("tests/test_amp.py::test_half"))
    yield _failed(ODD_TEST, f"OSError: {MARKUP}") if python == "3.12" else case(ODD_TEST)
    cold = Case("", "", "", "failed", "TimeoutError: cold", "cold start", "first try printed this").as_failure()
    is_flaky = (python, torch) == ("3.9", "2.9")
    yield replace(case("tests/test_net.py::test_fetch"), flaky=is_flaky, failures=[cold] * is_flaky)
    yield replace(
        case("tests/test_fit.py::test_fit"), time=75.0 if torch == "2.10" else 2.0, properties=[["seed", "7"]]
    )
    yield case("tests/test_tpu.py::test_tpu", "skipped", "needs a TPU")
    yield from (case(f"tests/test_ops.py::test_op[{number}]") for number in range(120))


def failing_run(path):
    """Two causes that share a cell, a broken module, a retry, an eviction, a task out of memory and artifacts."""
    records = [
        CellRecord(
            f"py{python}-torch{torch}",
            {"python": python, "torch": torch, **({"accelerator": "cpu"} if torch == "2.9" else {})},
            suites=["unit", "train"],
            floating={"torch": {"version": "2.11.0", "date": "", "capped": ""}} if torch == "latest" else {},
            spans=[("lock", 990.0, 992.0), ("build", 992.0, 1000.0)],
            warnings=[f"warning {number}" for number in range(12)] if torch == "2.9" else [],
        )
        for python, torch in itertools.product(["3.12", "3.9"], ["latest", "2.10", "2.9"])
    ]
    run = Run(path, records)
    files = {
        f"artifacts/{ODD_FILE}": png(),
        "artifacts/chart.svg": f'<svg xmlns="http://www.w3.org/2000/svg" width="9" height="9">{SCRIPT}</svg>',
        "artifacts/page.html": SCRIPT,
        "artifacts/notes.txt": "kept notes",
        "services/db.log": "ready",
    }
    log = "the first line\n" + "".join(f"line {number}\n" for number in range(9000))
    for record in records:
        python, torch = record.axes["python"], record.axes["torch"]
        packages = {"torch": "2.11.0" if torch == "latest" else f"{torch}.0", "numpy": "2.1.0", "pytest": "9.0.0"}
        packages.update({"triton": "3.5.0"} if torch == "latest" else {})
        run.task(record.id, "unit", _unit_tests(python, torch), packages, log, files)
        if record.id == "py3.9-torch2.10":
            fault = {"attempt": 1, "reason": "evicted", "detail": "node-2 was drained"}
            run.task(
                record.id, "train", [], packages, "epoch 1", outcome=Outcome("oom", "killed at 4Gi"), faults=[fault]
            )
        else:
            run.task(record.id, "train", [case("train.py::test_epoch")], packages)
    return run.finish()


def passing_run(path):
    write_reports(write_run(path, [{"python": "3.12"}], lambda _: [case("t.py::test_it")]))
    return path


def incomplete_run(path):
    ended = {"n2": Outcome("no-solution", "torch 2.0 has no wheel"), "n3": Outcome("image", "the pull was denied")}
    names = ["n1", "n2", "n3", "n4"]
    run = Run(path, [CellRecord(name, {"n": name[1]}, suites=["unit"], outcome=ended.get(name)) for name in names])
    run.task("n1", "unit", [case("t.py::test_it")])
    return run.finish()


def sharded_run(path):
    run = Run(path, [CellRecord("n1", {"n": "1"}, suites=["unit"], shards={"unit": 2})])
    run.task("n1", "unit/shard-1", [case("t.py::test_a")], log="first shard", files={"artifacts/a.png": png()})
    many = {f"artifacts/{number:03}.txt": "" for number in range(250)}
    run.clock += 86_400  # it was resumed on the next day
    run.task("n1", "unit/shard-2", [case("t.py::test_b", "failed", "no")], log="second shard", files=many)
    return run.finish()


def linked_run(path):
    """Three releases. The loss drifts in the last and is NaN in the second, and none loads what a newer one saved."""
    names = {f"r{release}": f"release={release}" for release in "123"}
    rule = ValueRule(0, "loss*", 0.01, 0.0, "fit", {"release": "1"}, "r1", is_whole=True)
    inputs = {"load": Inputs("fit", True, names)}
    records = [
        CellRecord(name, {"release": name[1]}, suites=["fit", "load"], rules=[rule], inputs=inputs) for name in names
    ]
    run = Run(path, records)
    for name, loss, other in [("r1", "2.0", "1"), ("r2", "2.01", "NaN"), ("r3", "2.1", "1")]:
        properties = [["loss", loss], ["loss <b>", other], ["losses", f"[1, {loss}]"], ["device", "cpu"]]
        run.task(name, "fit", [replace(case("t.py::test_fit"), properties=properties)], {"lib": name[1]})
        for source in names:
            outcome = ["failed", f"{source} is too new"] if source > name else []
            run.task(name, f"load/from-{source}", [case("t.py::test_load", *outcome)], log=f"loading {source}")
    return run.finish()


def large_run(path, tests=40):
    def cases(axes):
        broken = case("t.py::test_broken", *(["failed", MARKUP] if axes["torch"] >= "2.8" else []))
        return [broken, *others]

    others = [case(f"t.py::test_many[{number}]") for number in range(tests)]
    cells = [dict(zip(LARGE_AXES, row, strict=True)) for row in itertools.product(*LARGE_AXES.values())]
    write_reports(write_run(path, cells, cases))
    return path
