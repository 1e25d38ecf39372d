"""A secret reaches nothing that a run writes, in any form that tests tend to print it in."""

import base64
import json
import os
import pprint
import random
import subprocess
import sys
import textwrap
from urllib.parse import quote, quote_plus

import pytest

from helpers.project import HELD, ROOT, wait_for
from orchestrator.runner.hooks.mlmatrix_mask import Mask

TOKEN = "Xr4/b9Kq+T2m~Wz7 Lp0&Vd5?Hs8>Gn3Jc6Yf1Ue"
SECRETS = [TOKEN, "9f3a7c1e5b2d48a6c0e9", "correct horse battery staple", "pä'ß\"wört\\/<1>", "hunter2!x"]


@pytest.fixture
def mask_of(monkeypatch):
    def make(*values):
        for number, value in enumerate(values):
            monkeypatch.setenv(f"SECRET_{number}", value)
        return Mask(f"SECRET_{number}" for number in range(len(values)))

    return make


def streamed(mask, chunks):
    passed, held = b"", b""
    for chunk in chunks:
        ready, held = mask.stream(held + chunk)
        passed += ready
    return passed + mask.data(held)


def lower_hex(quoted):
    first, *rest = quoted.split("%")
    return "%".join([first, *(piece[:2].lower() + piece[2:] for piece in rest)])


def printed_forms(secret):
    quoted = [quote(secret), quote(secret, safe=""), quote_plus(secret), quote(quote(secret, safe=""), safe="")]
    escaped = [repr(secret)[1:-1], repr(secret.encode())[2:-1], json.dumps(secret)[1:-1], ascii(secret)[1:-1]]
    wrapped = [f"{secret[:at]}{mark}{secret[at:]}" for at in (1, 5, -2) for mark in ("\n", "\r\n  ", "\nE       ")]
    return [secret, *quoted, *map(lower_hex, quoted), *escaped, *wrapped]


@pytest.mark.parametrize("secret", SECRETS)
def test_a_secret_is_hidden_quoted_escaped_and_wrapped_wherever_a_stream_is_split(mask_of, secret):
    mask = mask_of(secret)
    for form in printed_forms(secret):
        data = f"(({form}))\n".encode()
        assert mask.value(data.decode()) == "((***))\n", form
        assert {streamed(mask, [data[:at], data[at:]]) for at in range(len(data))} == {b"((***))\n"}, form
        assert streamed(mask, [bytes([byte]) for byte in data]) == b"((***))\n", form


@pytest.mark.parametrize("secret", SECRETS)
@pytest.mark.parametrize("encode", [base64.b64encode, base64.urlsafe_b64encode, base64.encodebytes])
def test_base64_keeps_only_what_stands_around_the_secret_at_any_offset(mask_of, secret, encode):
    mask = mask_of(secret)
    for offset in range(60):
        data = encode(b"u" * offset + secret.encode() + b":rest")
        for masked in (mask.data(data), streamed(mask, [bytes([byte]) for byte in data])):
            before, after = masked.replace(b"\n", b"").rstrip(b"=").split(b"***")
            assert (len(before) <= offset * 4 // 3 + 1, len(after) <= 8) == (True, True), masked


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        (f"assert '{TOKEN[:6]}...{TOKEN[-8:]}' == 'x'", "assert '***' == 'x'"),
        (f"FAILED test_it - assert '{TOKEN[:4]}...", "FAILED test_it - assert '***"),
        (f"'{TOKEN[:6]}...{TOKEN[-9:-4]}...", "'***"),
        (f"'{TOKEN[:5]}[30 chars]{TOKEN[-5:]}' != 'x'", "'***' != 'x'"),
        (f"E   + {TOKEN[20:30]}\nE   ? ^", "E   + ***\nE   ? ^"),
        (pprint.pformat(TOKEN, width=20), "('***')"),
        (textwrap.fill(TOKEN, 5), "***"),
    ],
)
def test_what_is_left_of_a_shortened_secret_is_hidden(mask_of, text, masked):
    mask, data = mask_of(TOKEN), text.encode()
    assert mask.value(text) == masked
    assert {streamed(mask, [data[:at], data[at:]]) for at in range(len(data))} == {masked.encode()}


def test_ordinary_text_stays_although_a_secret_holds_its_words(mask_of):
    mask = mask_of(TOKEN, "postgresql://admin:Zq81mK4x@localhost:5432/database", "testpass", "my-password-for-ci")
    text = "test passed ... ok\nConnecting to localhost... postgresql database\ntest_password[é-\ud800] ....F.\n"
    text += (ROOT / "orchestrator/runner/evidence/bundle.py").read_text() + base64.encodebytes(
        bytes(range(256)) * 9
    ).decode()
    assert mask.value(text) == text
    assert mask.value("login with Zq81mK4x") == "login with ***"


def test_a_stream_gives_what_the_whole_would_give(mask_of):
    mask, rng = mask_of(*SECRETS), random.Random(1)
    forms = [form.encode() for secret in SECRETS for form in printed_forms(secret)]
    between = [b"...", b".....", b"\n", b"\nE  ", b" ", b"[12 chars]", b"word", b"\xff", b"'", b"\0"]
    for _ in range(300):
        pieces = (form[rng.randrange(len(form)) :][: rng.randrange(1, 40)] for form in rng.sample(forms, 4))
        data = b"".join(piece + rng.choice(between) for piece in pieces)
        cuts = sorted(rng.sample(range(len(data)), 4))
        chunks = [data[start:end] for start, end in zip([0, *cuts], [*cuts, len(data)], strict=True)]
        assert streamed(mask, chunks) == mask.data(data), chunks


@pytest.mark.parametrize("filling", [b"a", b" ", b"."])
def test_a_stream_holds_back_little_whatever_it_carries(mask_of, filling):
    ready, held = mask_of("a" * 40).stream(b"a" * 40 + filling * 30_000)
    assert (ready[:3], b"a" in ready, len(held) < 5000) == (b"***", False, True)


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_a_report_in_utf_16_is_masked_and_stays_readable(mask_of, encoding):
    assert mask_of(TOKEN).data(f"\ufeff<a>{TOKEN}</a>".encode(encoding)).decode("utf-16") == "<a>***</a>"


def test_masking_works_while_the_standard_library_is_mocked():
    script = """
        import base64, builtins, html, itertools, json, os, re, time, urllib.parse
        from orchestrator.runner.hooks.mlmatrix_mask import Mask
        mask, token = Mask(["TOKEN"]), os.environ["TOKEN"]
        modules = (base64, html, itertools, json, os, re, time, urllib.parse)
        saved = [dict(vars(module)) for module in modules]
        for module in modules:
            vars(module).clear()
        builtins.open = None
        answers = mask.value({"id": [token[:9] + "... é"]}), mask.stream(token.encode() + b")")
        for module, names in zip(modules, saved):
            vars(module).update(names)
        print(ascii(answers))
    """
    command = [sys.executable, "-c", textwrap.dedent(script)]
    printed = subprocess.check_output(command, env={**os.environ, "TOKEN": TOKEN}, text=True)
    assert printed == "({'id': ['*** \\xe9']}, (b'***)', b''))\n"


def test_no_part_of_a_secret_is_in_the_runs_folder(project):
    project.write(
        "test_it.py",
        """
        import base64, os, unittest, urllib.parse, warnings, pytest
        TOKEN = os.environ["TOKEN"]
        def test_shortened(): assert TOKEN == "something else"
        def test_diff(): assert "x" * 50 + TOKEN + "a" == "x" * 50 + TOKEN + "b"
        def test_nested(): assert {"key": [TOKEN] * 30} == {"key": [TOKEN.encode()]}
        def test_not_in(): assert TOKEN[5:20] not in "y" * 80 + TOKEN
        @pytest.mark.parametrize("value", [TOKEN, "Bearer " + TOKEN * 9])
        def test_argument(value, tmp_path, record_property):
            record_property("url", urllib.parse.quote_plus(TOKEN))
            warnings.warn(TOKEN)
            print(base64.encodebytes(b"user:" + TOKEN.encode()))
            assert not value
        def test_skipped(): pytest.skip(TOKEN)
        class TestOld(unittest.TestCase):
            def test_equal(self): self.assertEqual(TOKEN * 3, "other")
        """,
    )
    service = {"run": 'echo "$TOKEN" | base64; sleep 600', "ready": "true"}
    unit = {"run": "pytest -l -ra --junitxml=own.xml", "junit": "own.xml", "services": {"loud": service}}
    project.spec(requirements="pytest", secrets="TOKEN", suites={"unit": unit})
    ran = project.run(TOKEN=TOKEN)
    assert (ran.code, ran.cell["counts"]["failed"]) == (1, 7), ran
    encoded = [base64.b64encode(lead + TOKEN.encode()).decode()[8:-4] for lead in (b"", b"user:")]
    parts = {form[at : at + 6] for form in (TOKEN, quote_plus(TOKEN), *encoded) for at in range(len(form) - 5)}
    written = {path: path.read_text(errors="replace") for path in ran.out.rglob("*") if path.is_file()}
    assert {"report.html", "junit.xml", "1-own.xml", "loud.log", "tests.json"} <= {path.name for path in written}
    written["the terminal"] = repr(ran)
    assert [(place, part) for place, text in written.items() for part in parts if part in text] == []


def test_a_line_that_ends_like_a_secret_is_still_shown_live(project, engine):
    project.spec(secrets="TOKEN", suites={"unit": HELD})
    started = project.start_run(TOKEN="ding-dong-4711")
    started.wait_until_it_says("running")
    (container,) = engine.containers(started.run)
    wait_for(lambda: b"holding\n" in engine.client.api.logs(container["Id"]), "live output")
    assert started.release(engine).code == 0
