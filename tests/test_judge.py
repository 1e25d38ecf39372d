"""The judge alone, on evidence that each test writes."""

from typing import get_args

import pytest

from helpers.evidence import SITE, Attempt, begin, end, environment, ran, report
from orchestrator.results.model import REASONS
from orchestrator.runner.judging.retries import next_round
from orchestrator.runner.reasons import Reason

GPU = {"names": ["H100"], "error": None}
NO_GPU = {"names": [], "error": None}


@pytest.fixture
def attempt(tmp_path):
    return Attempt(tmp_path)


@pytest.fixture
def passing(attempt):
    attempt.pytest(a="passed")
    return attempt


def assert_fails(judgement, reason, words):
    assert judgement.reason == reason, judgement.detail
    assert words in judgement.detail


def outcomes(judgement):
    return {case.id: case.outcome for case in judgement.cases}


def test_each_reason_has_exactly_one_status():
    with_status = [reason for reasons in REASONS.values() for reason in reasons if reason]
    assert sorted(with_status) == sorted(get_args(Reason))


def test_a_passed_test_in_the_planned_environment_passes(attempt):
    attempt.pytest(a="passed", b="skipped")
    judgement = attempt.judge()
    assert (judgement.reason, judgement.detail, judgement.warnings) == (None, "", [])
    assert outcomes(judgement) == {"a": "passed", "b": "skipped"}


def test_the_reported_environment_has_the_devices_and_the_project_but_no_private_paths(attempt):
    attempt.task.plan.accelerator, attempt.task.plan.project = "cuda", "mylib"
    attempt.record(devices={"torch": GPU}, owned={"mylib": {"home": SITE, "modules": ["mylib"]}})
    attempt.journal(["a"], ran(a="passed"), status=0, modules={"mylib": f"{SITE}/mylib.py"})
    private = ("executable", "base_executable", "prefix")
    assert attempt.judge().observed == {
        **{key: value for key, value in environment().items() if key not in private},
        "devices": [{"seen_by": "torch", "name": "H100"}],
        "asked_for_devices": ["torch"],
        "project": {"name": "mylib", "installed_in": SITE, "imported_from": f"{SITE}/mylib.py"},
    }


@pytest.mark.parametrize(
    ("facts", "reason", "words"),
    [
        ({"exit": 3}, "tests", "no test failed, but the command exited with code 3"),
        ({"exit": None}, "tests", "no test failed"),
        ({"exit": -11}, "crash", "killed by SIGSEGV at exit"),
        ({"exit": 139}, "crash", "killed by SIGSEGV at exit"),
        ({"finished": False}, "crash", "the runner was killed"),
        ({"peer_failed": True}, "crash", "another host had failed"),
        ({"timed_out": True}, "timeout", "stopped after 60s"),
        ({"oom": True, "exit": -9}, "oom", "killed for lack of memory"),
        ({"setup_exit": 2}, "setup", "setup exited with code 2"),
        ({"unstartable": "service db cannot start"}, "setup", "service db cannot start"),
        ({"incomplete": [1, 2]}, "setup", "these hosts did not come up: 1, 2"),
        ({"report_problems": ["it wrote no out.xml"]}, "no-report", "it wrote no out.xml"),
        ({"omitted": ["mylib/data.json"]}, "install", "lacks what its source has: mylib/data.json"),
        ({"unimportable": {"torch": "no libcudnn"}}, "install", "torch is installed, but cannot be imported"),
        ({"broken": "no answer"}, "mismatch", "no answer"),
        ({"observed": environment(python="3.11.9")}, "mismatch", "Python is 3.11.9, not 3.12"),
        ({"observed": environment(python="3.120.0")}, "mismatch", "Python is 3.120.0, not 3.12"),
        ({"observed": environment(implementation="pypy")}, "mismatch", "Python is pypy, not CPython"),
        ({"observed": environment(os="macos")}, "mismatch", "the os is macos, not linux"),
        ({"observed": environment(arch="arm64")}, "mismatch", "the arch is arm64, not x86_64"),
        ({"observed": environment(packages={"torch": "2.4.0"})}, "mismatch", "numpy is not installed"),
        ({"after": environment(packages={"torch": "2.5.0"})}, "mismatch", "after the command torch is 2.5.0"),
        ({"devices": {"torch": GPU}}, "mismatch", "torch sees H100 in a cpu cell"),
        ({"devices": {"check": {"names": [], "error": "no AVX"}}}, "mismatch", "cpu.check failed: no AVX"),
        ({"clashes": [("torch", "other", 1, ["torch/nn.py"])]}, "mismatch", "different contents to torch/nn.py"),
    ],
)
def test_passed_tests_do_not_outweigh_what_else_was_recorded(passing, facts, reason, words):
    passing.record(**facts)
    assert_fails(passing.judge(), reason, words)


@pytest.mark.parametrize("check", ["observed", "devices", "after"])
def test_passed_tests_do_not_count_without_each_check_of_the_environment(passing, check):
    passing.forget(check)
    judgement = passing.judge()
    assert_fails(judgement, "mismatch", "no record")
    assert not judgement.is_waivable


@pytest.mark.parametrize("check", ["observed", "devices", "after"])
def test_a_host_that_ran_nothing_is_not_excused_without_each_check_of_the_environment(attempt, check):
    attempt.pytest(a="skipped")
    assert not attempt.judge().has_failed
    attempt.forget(check)
    assert attempt.judge().has_failed


@pytest.mark.parametrize("text", ["", '{"finished": tr', "[]"])
def test_a_damaged_state_does_not_pass(passing, text):
    passing.evidence.state_file.write_text(text)
    assert_fails(passing.judge(), "crash", "the runner was killed")


def test_a_python_that_never_described_itself_is_a_failed_install(attempt):
    attempt.forget("observed")
    attempt.record(broken="exit code 1")
    judgement = attempt.judge()
    assert_fails(judgement, "install", "exit code 1")
    assert judgement.observed is None


def test_another_spelling_of_the_planned_version_passes(passing):
    passing.task.plan.packages["torch"] = "v2.4"
    assert passing.judge().reason is None


def test_a_clash_outside_the_frameworks_is_only_a_warning(passing):
    passing.record(clashes=[("torch", "other", 3, ["README.md"])])
    judgement = passing.judge()
    assert judgement.reason is None
    assert "README.md and 2 more" in judgement.warnings[0]


def test_a_wrong_environment_explains_failed_tests_and_is_not_retried(attempt):
    attempt.journal(["a"], ran(a="failed"), status=1, observed=environment(packages={"torch": "2.5.0"}))
    judgement = attempt.judge()
    assert_fails(judgement, "mismatch", "in pytest torch is 2.5.0, not 2.4.0")
    assert not judgement.may_retry


@pytest.mark.parametrize(("torch", "reason"), [("2.4.0", None), ("2.5.0", "mismatch")])
def test_an_environment_that_nox_made_is_held_only_to_the_frameworks(attempt, torch, reason):
    attempt.journal(["a"], ran(a="passed"), status=0, observed=environment(prefix="/nox", packages={"torch": torch}))
    assert attempt.judge().reason == reason


@pytest.mark.parametrize(("existing", "reason"), [(False, None), (True, "mismatch")])
def test_only_in_an_existing_environment_must_unplanned_packages_stay_as_they_are(passing, existing, reason):
    passing.task.existing = existing
    del passing.task.plan.packages["numpy"]
    passing.record(after=environment(packages={"torch": "2.4.0", "numpy": "1.26.0"}))
    assert passing.judge().reason == reason


@pytest.mark.parametrize("name", ["torch", "mylib"])
def test_a_framework_or_project_imported_from_elsewhere_is_a_mismatch(attempt, name):
    attempt.task.plan.project, attempt.task.plan.installed_project = "mylib", True
    attempt.record(owned={name: {"home": SITE, "modules": [name]}}, project_copies=[SITE])
    attempt.journal(["a"], ran(a="passed"), status=0, modules={name: f"{SITE}-old/{name}.py"})
    assert_fails(attempt.judge(), "mismatch", f"the tests imported {name} from {SITE}-old")


@pytest.mark.parametrize(
    ("devices", "on_device", "words"),
    [
        ({}, [], "nothing in this cell can prove that it has a cuda device"),
        ({"torch": NO_GPU}, [], "torch sees only the CPU on node-1"),
        ({"torch": {**GPU, "error": "1 + 1 was not 2"}}, [], "torch could not use the cuda device"),
        ({"torch": GPU, "jax": NO_GPU}, ["jax"], "jax sees only the CPU"),
        ({"torch": GPU}, ["jax"], "jax is listed under on-device, but is not installed"),
        ({"torch": GPU, "check": {"names": [], "error": "exit code 1"}}, [], "check could not use"),
    ],
)
def test_an_accelerator_must_be_proved(passing, devices, on_device, words):
    passing.task.plan.accelerator, passing.task.plan.on_device = "cuda", on_device
    passing.record(devices=devices)
    assert_fails(passing.judge(), "no-accelerator", words)


@pytest.mark.parametrize(("wanted", "reason"), [(1, None), (2, "no-accelerator")])
def test_one_framework_proves_the_accelerator_if_it_sees_enough_devices(passing, wanted, reason):
    passing.task.plan.accelerator, passing.task.plan.devices = "cuda", wanted
    passing.record(devices={"torch": GPU, "jax": NO_GPU})
    assert passing.judge().reason == reason


def test_a_failed_test_fails_even_if_the_command_hides_its_exit_code(attempt):
    attempt.pytest(a="passed", b="failed")
    attempt.record(exit=0)
    assert_fails(attempt.judge(), "tests", "b: it went wrong")


def test_a_pytest_that_fails_outside_its_tests_fails_and_is_not_retried(attempt):
    attempt.journal(["a"], ran(a="passed"), status=3)
    judgement = attempt.judge()
    assert_fails(judgement, "tests", "pytest had an internal error")
    assert not judgement.may_retry


@pytest.mark.parametrize(("when", "outcome"), [("teardown", "errored"), ("subtest", "failed")])
def test_a_failed_teardown_or_subtest_fails_a_test_whose_body_passed(attempt, when, outcome):
    attempt.journal(["a"], [begin("a"), report("a", "passed"), report("a", "failed", when), end("a")], status=0)
    judgement = attempt.judge()
    assert (judgement.reason, outcomes(judgement)) == ("tests", {"a": outcome})


def test_a_failure_that_a_plugin_set_aside_counts_if_the_rerun_never_came(attempt):
    attempt.journal(["a"], ran(a="rerun"), status=0)
    assert_fails(attempt.judge(), "tests", "a: it went wrong")


def test_a_test_whose_body_never_ran_has_not_passed(attempt):
    attempt.journal(["a", "b"], [*ran(a="passed"), begin("b"), report("b", "passed", "setup"), end("b")], status=0)
    assert_fails(attempt.judge(), "crash", "pytest never reached 1 of its tests, first b")


def test_a_pytest_that_exits_early_with_0_has_crashed(attempt):
    attempt.journal(["a", "b"], [*ran(a="passed"), {"event": "interrupt", "message": "enough"}], status=0)
    assert_fails(attempt.judge(), "crash", "pytest stopped after 1 of its 2 tests: enough")


def test_a_crash_keeps_the_finished_tests_and_blames_the_running_one(attempt):
    attempt.journal(["a", "b", "c"], [*ran(a="passed"), begin("b")])
    attempt.record(exit=-11)
    judgement = attempt.judge()
    assert_fails(judgement, "crash", "killed by SIGSEGV while running b")
    assert outcomes(judgement) == {"a": "passed", "b": "errored"}
    assert judgement.tally.unreached == ["c"]
    assert (judgement.may_retry, judgement.has_new_crash, judgement.is_waivable) == (True, True, False)


def test_a_dead_xdist_worker_is_a_crash(attempt):
    died = report("a", "failed", "???", "worker 'gw0' crashed while running 'a'")
    attempt.journal(["a"], [begin("a"), died], status=1)
    assert_fails(attempt.judge(), "crash", "an xdist worker crashed while running a")


def test_a_journal_that_breaks_off_is_a_crash_even_with_exit_code_0(attempt):
    attempt.journal(["a"], ran(a="passed"))
    assert_fails(attempt.judge(), "crash", "pytest ended abruptly")


def test_pytest_exit_during_a_test_fails_with_its_message(attempt):
    attempt.journal(["a", "b"], [*ran(a="passed"), begin("b"), {"event": "interrupt", "message": "no db"}], status=0)
    assert_fails(attempt.judge(), "crash", "while running b: no db")


@pytest.mark.parametrize("line", ["not json", '{"event": "unknown"}', '{"event": "report"}'])
def test_a_journal_with_a_damaged_line_is_not_trusted(attempt, line):
    with attempt.pytest(a="passed").open("a") as journal:
        journal.write(line + "\n")
    assert_fails(attempt.judge(), "crash", "pytest ended abruptly")


def test_a_crash_at_exit_fails_even_with_exit_code_0_and_is_not_retried(attempt):
    attempt.pytest(a="passed").with_suffix(".fatal").write_text("Fatal Python error: Aborted\n")
    judgement = attempt.judge()
    assert_fails(judgement, "crash", "Python crashed at exit")
    assert not judgement.may_retry


def test_only_a_timeout_of_one_test_may_be_retried(attempt):
    attempt.journal(["a"], [begin("a"), {"event": "timeout", "id": "a", "seconds": 5}])
    judgement = attempt.judge()
    assert_fails(judgement, "timeout", "pytest-timeout ended pytest after 5s while running a")
    assert judgement.may_retry
    attempt.record(timed_out=True)
    assert not attempt.judge().may_retry


def test_a_test_that_passed_only_after_the_timeout_did_not_finish(passing):
    passing.record(timed_out=True, stopped_in=["a"])
    assert outcomes(passing.judge()) == {"a": "errored"}


def test_an_oom_kill_counts_unless_the_tests_and_the_checks_outlived_it(passing):
    passing.task.memory = 512 << 20
    assert passing.judge(oom=True).reason is None
    passing.forget("after")
    assert_fails(passing.judge(oom=True), "oom", "killed at 512Mi")


@pytest.mark.parametrize(
    ("tests", "words"), [({}, "no test was collected"), ({"a": "skipped", "b": "skipped"}, "skipped (2 tests)")]
)
def test_a_pytest_with_no_passed_test_does_not_pass(attempt, tests, words):
    attempt.pytest(**tests)
    judgement = attempt.judge()
    assert_fails(judgement, "no-tests", words)
    assert judgement.is_idle


def test_a_framework_that_cannot_be_imported_explains_skipped_tests(attempt):
    attempt.pytest(a="skipped")
    attempt.record(unimportable={"torch": "no libcudnn"})
    judgement = attempt.judge()
    assert_fails(judgement, "install", "no libcudnn")
    assert not judgement.is_idle


def test_exit_code_0_and_what_was_printed_prove_nothing(attempt):
    attempt.prints("all good\n")
    assert_fails(attempt.judge(), "no-report", "it ran no pytest")


@pytest.mark.parametrize(("summary", "junit"), [("3 passed in 0.12s", []), ("1 failed, 2 passed in 0.12s", ["r.xml"])])
def test_a_pytest_without_the_plugin_is_no_pass_beside_one_with_it(attempt, summary, junit):
    attempt.task.junit, words = junit, "without mlmatrix's plugin"
    attempt.pytest(one="passed")
    attempt.record(unseen=["1 passed in 0.01s", summary])
    assert_fails(attempt.judge(), "no-report", words)


def test_a_traceback_stands_in_for_a_missing_report(attempt):
    attempt.prints('Traceback (most recent call last):\n  File "run.py", line 1\nImportError: no mylib\n')
    attempt.record(exit=1)
    judgement = attempt.judge()
    assert_fails(judgement, "tests", "ImportError: no mylib")
    assert not judgement.may_retry


@pytest.mark.parametrize(
    ("cases", "reason"), [(["passed", "skipped"], None), (["passed", "failed"], "tests"), ([], "no-tests")]
)
def test_the_suites_own_report_is_judged_by_its_cases(attempt, cases, reason):
    attempt.junit(*cases)
    assert attempt.judge().reason == reason


def test_a_doubtful_pass_is_no_proof(attempt):
    attempt.junit("passed", doubtful=True)
    assert attempt.judge().reason == "no-tests"


@pytest.mark.parametrize(
    ("code", "reason", "outcome"), [(0, None, "passed"), (1, "tests", "failed"), (-9, "crash", "errored")]
)
def test_without_junit_the_exit_code_is_the_one_test(attempt, code, reason, outcome):
    attempt.task.junit = None
    attempt.record(exit=code)
    judgement = attempt.judge()
    assert (judgement.reason, outcomes(judgement)) == (reason, {"unit": outcome})


@pytest.mark.parametrize(
    ("nodes", "is_idle", "code", "has_failed"),
    [(2, True, 0, False), (1, True, 0, True), (2, False, 0, True), (2, True, 1, True)],
)
def test_only_one_of_several_hosts_may_have_nothing_to_run(attempt, nodes, is_idle, code, has_failed):
    attempt.task.nodes = nodes
    attempt.record(is_idle=is_idle, exit=code)
    judgement = attempt.judge()
    assert (judgement.reason, judgement.has_failed) == ("no-report", has_failed)


@pytest.mark.parametrize(
    ("is_command", "is_complete", "is_waivable"), [(True, False, True), (False, False, False), (False, True, True)]
)
def test_a_failure_can_be_waived_only_if_it_kept_no_later_step_from_running(
    attempt, is_command, is_complete, is_waivable
):
    attempt.journal(["a"], ran(a="failed"), status=1, is_command=is_command)
    attempt.record(exit=1, is_complete=is_complete)
    assert attempt.judge().is_waivable == is_waivable


@pytest.fixture
def retried(attempt):
    """An attempt in its second round, after test a has passed and test b has failed."""
    attempt.task.retries = 1
    attempt.pytest(a="passed", b="failed")
    attempt.next_round()
    return attempt


def test_a_pass_on_a_retry_clears_the_failure_and_marks_the_test_flaky(retried):
    retried.pytest(b="passed")
    judgement = retried.judge()
    assert judgement.reason is None
    assert [(case.id, case.is_flaky) for case in judgement.cases] == [("a", False), ("b", True)]


@pytest.mark.parametrize("second_round", [{"b": "failed"}, {"b": "skipped"}, {"a": "passed"}, {}])
def test_nothing_else_on_a_retry_clears_the_failure(retried, second_round):
    retried.pytest(**second_round)
    assert_fails(retried.judge(), "tests", "b: it went wrong")


def test_a_pass_beyond_the_retries_does_not_clear_the_failure(retried):
    retried.pytest(b="failed")
    retried.next_round()
    retried.pytest(b="passed")
    assert_fails(retried.judge(), "tests", "b: it went wrong")


def test_the_next_round_runs_the_failed_and_the_unreached_tests_with_the_crashed_one_last(attempt):
    attempt.journal(["a", "b", "c", "d"], [*ran(a="passed", b="failed"), begin("c")])
    retry = next_round([attempt.judge(midway=True).tally.progress(retries=1)])
    assert (retry["settled"], retry["again"], retry["last"]) == (["a"], ["b", "c"], ["c"])
