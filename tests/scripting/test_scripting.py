"""The scripting layer on its own, with real processes and a stand-in for Stackstep."""

import ast
import contextlib
import gzip
import json
import sys
import time
from pathlib import Path

import psutil
import pytest

from stackstep.formats import archive
from stackstep.model.redaction import Redactor
from stackstep_scripting import agent, build, job_files, supervisor
from stackstep_scripting.supervisor import Site, run_job
from stackstep_scripting.transcript import Transcript
from tests.support.runtime import until


class QuietLink:
    def ask(self, do, **fields):
        return {}


@pytest.fixture
def run(monkeypatch):
    monkeypatch.setattr(job_files, "fetch", lambda url: archive.pack([]))

    def run(source, site=None, operation="create", **fields):
        view = {
            "id": "n_1",
            "index": 1,
            "host": None,
            "node": "n",
            "type_hierarchy": ["T"],
            "properties": {"a": {"b": [0, 1]}},
        }
        job = {
            **dict.fromkeys(("id", "stack", "execution", "workflow", "script"), ""),
            "inputs": {},
            "retry": 0,
            "max_retries": 0,
            "timeout": None,
            "timeout_recoverable": True,
            "masks": [],
            "operation": operation,
            "source": source,
            "folder": {"id": "empty", "url": ""},
            "heartbeat": 60,
            "instances": [view | {"attributes": {}, "entries": [["old", [1], "v1"]], "more": False}],
        }
        return run_job(QuietLink(), job | fields, site or Site())

    return run


def test_a_script_that_lambdas_limit_cuts_off_fails_for_good_and_hears_of_codebuild(run):
    result = run("#!/bin/sh\nsleep 600\n", Site(deadline=time.monotonic() + 0.3))["result"]
    assert result == {"ending": "abort", "message": supervisor.CUT_OFF, "is_ours": True}
    assert "CodeBuild" in result["message"]


@pytest.mark.parametrize(("minutes", "least"), [(45, 33), (2160, 35 * 60)])
def test_a_build_gives_each_job_most_of_its_time_and_ends_it_before_codebuild_does(monkeypatch, minutes, least):
    served = []
    monkeypatch.setenv("STACKSTEP_SCRATCH", "unused")
    monkeypatch.setattr(build.runner, "serve", lambda *arguments: served.extend(arguments))
    build.serve(None, minutes * 60)
    _, site, last_start, patience = served
    assert site.deadline - last_start - patience >= least * 60 - 1
    assert site.deadline + site.grace + 300 < time.monotonic() + minutes * 60
    assert f"only {minutes} minutes" in site.cut_off


def test_at_a_builds_deadline_a_script_has_its_grace(run, tmp_path):
    saved = tmp_path / "saved"
    source = f"#!/bin/sh\ntrap 'sleep 0.3; touch {saved}; exit 1' INT\nsleep 600\n"
    result = run(source, Site(deadline=time.monotonic() + 2, grace=10, cut_off="Out of time."))["result"]
    assert (result["ending"], result["message"], saved.exists()) == ("abort", "Out of time.", True)


@pytest.mark.parametrize(
    ("source", "fields", "ending"),
    [
        ("#!/bin/sh\nsleep 600\n", {"timeout": 0.2, "timeout_recoverable": False}, "abort"),
        ("#!/bin/sh\nctx retry-operation later @5\n", {}, "retry"),
        ("#!/bin/sh\nctx abort-operation no || true\n", {}, "abort"),
        ("#!/bin/sh\ntrue\n", {"inputs": {"x": "a\0b"}}, "abort"),
        ("#!/bin/sh\ntrue\n", {"inputs": {"x": "a" * 3_000_000}}, "abort"),
        ("echo no shebang\nexit 0\n", {}, "done"),
        ("from cloudify import ctx\nif broken\n", {}, "failed"),
        ("from cloudify.exceptions import *\nraise RecoverableError('x', retry_after=1)\n", {}, "failed"),
        ("from cloudify.exceptions import *\nraise NonRecoverableError('x')\n", {}, "abort"),
        ("#!/bin/sh\nctx returns @false\n", {"operation": "cloudify.interfaces.host.get_state"}, "retry"),
        ("#!/bin/sh\nctx returns @true\n", {"operation": "cloudify.interfaces.host.get_state"}, "done"),
        ("from cloudify.workflows import ctx\n", {}, "abort"),
        ("ls -la\npwd\n", {}, "abort"),
        ("from cloudify import decorators, utils\ndecorators.operation(lambda ctx: ctx.node.id)()\n", {}, "done"),
    ],
    ids=range(14),
)
def test_endings(run, source, fields, ending):
    assert run(source, **fields)["result"]["ending"] == ending


@pytest.mark.parametrize(
    ("statement", "changes"),
    [
        ("kept['old']", []),
        ("kept['old'] = [1]", [{"key": "old", "version": None, "value": [1]}]),
        ("kept['old'].append(2)", [{"key": "old", "version": "v1", "value": [1, 2]}]),
        ("[value.clear() for value in kept.values()]", [{"key": "old", "version": "v1", "value": []}]),
        ("kept['new'] = kept.get('new')", [{"key": "new", "version": "", "value": None}]),
        ("kept[f'n{len(kept)}'] = 0", [{"key": "n1", "version": "", "value": 0}]),
        ("del kept['old']", [{"key": "old", "version": "v1"}]),
        ("ctx.instance.runtime_properties = {}", [{"key": "old", "version": "v1"}]),
    ],
)
def test_only_a_key_that_was_read_is_saved_on_condition(run, statement, changes):
    report = run(f"from cloudify import ctx\nkept = ctx.instance.runtime_properties\n{statement}\n")
    assert report["changes"] == [{"instance": "n_1", **change} for change in changes]


def test_a_job_has_nothing_of_the_one_before_even_if_that_killed_its_parent(run):
    spoil = "import json, os\njson.left = os.environ['LEFT'] = 'behind'\nos.umask(0o777)\n"
    look = "import json, os\nprint(vars(json).get('left'), os.getenv('LEFT'), os.umask(0) == 0o777, os.getcwd())\n"
    folders = set()
    for source in (spoil, "import os\nos.kill(os.getppid(), 9)\n"):
        run(source)
        [(_, _, line)] = run(look)["lines"]
        assert line.startswith("None None False ")
        folders.add(line.split()[-1])
    assert len(folders) == 2


def test_ctx_is_the_running_jobs_by_each_of_its_names_and_is_kept_from_other_programs(run):
    source = (
        "from cloudify import *\nfrom cloudify import state\nimport subprocess, sys\n"
        "print(ctx.task_id, ctx is state.ctx is state.current_ctx.get_ctx(), state.ctx_parameters.get('first'))\n"
        "subprocess.run([sys.executable, '-c', 'from cloudify import ctx'])\n"
    )
    for name, inputs, expected in (("a", {"first": 1}, "a True 1"), ("b", {}, "b True None")):
        first, *_, last = (text for _, _, text in run(source, id=name, inputs=inputs)["lines"])
        assert first == expected
        assert last.startswith("ImportError: ctx exists only in the process of a Python script.")


def test_a_stray_with_a_group_and_an_environment_of_its_own_ends_with_its_job(run):
    stray = "subprocess.Popen(['/bin/sleep', '600'], env={'A': 'b'}, preexec_fn=os.setpgrp)"
    [(_, _, pid)] = run(f"import os, subprocess\nprint({stray}.pid)")["lines"]
    with contextlib.suppress(psutil.NoSuchProcess):
        until(lambda: psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE, "the stray to end")


def test_a_script_can_wrap_its_streams_again(run):
    source = "import io, sys\nsys.stdout = io.TextIOWrapper(sys.stdout.buffer, 'utf-8')\nprint(sys.stderr.seekable())\n"
    assert [text for _, _, text in run(source)["lines"]] == ["False"]


def test_a_shared_temporary_folder_is_never_swept(run, tmp_path):
    tmp_path.chmod(0o1777)
    with job_files.roots_removed_after():
        run(f"#!/bin/sh\ntouch {tmp_path}/of-another-program\n", Site(scratch=str(tmp_path)))
    assert [path.name for path in tmp_path.iterdir()] == ["of-another-program"]


def test_a_secret_is_masked_though_it_comes_in_pieces():
    transcript = Transcript()
    transcript.mask(Redactor(['pass"word']).patterns())
    for piece in (b'a pass"', b'word, "pass\\"word"\r\n'):
        transcript.feed("stdout", piece)
    assert [text for _, _, text in transcript.close()] == ['a ******, "******"']


def test_a_full_log_still_shows_a_long_jobs_latest_lines(monkeypatch):
    def texts(lines):
        return [text for _, _, text in lines]

    transcript = Transcript()
    transcript.feed("stdout", b"".join(b"%d\n" % number for number in range(2000)))
    transcript.feed("stdout", b"".join(b"%d\n" % number for number in range(2000, 2100)))
    assert (len(transcript.take()), transcript.has_news) == (2000, False)
    monkeypatch.setattr("stackstep_scripting.transcript.GLIMPSE_SECONDS", -1)
    assert transcript.has_news
    assert texts(transcript.take()) == ["[50 lines are left out]", *map(str, range(2050, 2100))]
    transcript.feed("stderr", b"the end")
    assert texts(transcript.close()) == ["the end"]


def test_the_agent_is_one_file_of_the_standard_library_and_the_layer_parses_as_python_3_9():
    trees = {
        path.name: ast.parse(path.read_text(), feature_version=(3, 9))
        for path in Path(agent.__file__).parent.rglob("*.py")
    }
    imports = [found for found in ast.walk(trees["agent.py"]) if isinstance(found, ast.Import | ast.ImportFrom)]
    names = {getattr(found, "module", None) or found.names[0].name for found in imports}
    assert {name.partition(".")[0] for name in names} <= sys.stdlib_module_names


def test_the_agent_keeps_a_reply_whole_up_to_the_limit_and_marks_a_cut():
    assert agent.fit({"a": "x" * 990_000}) == {"a": "x" * 990_000}
    cut = agent.fit({"a": "\0" * 900_000, "small": "kept"})
    assert "characters cut]" in cut["a"] and cut["small"] == "kept"
    assert len(json.dumps(cut)) <= agent.MAX_REPLY_BYTES


@pytest.mark.parametrize(
    "source",
    [
        "kept = gzip.open(PATH, 'wt'); kept.write('whole')",
        "kept = gzip.open(PATH, 'wt'); kept.write('whole'); signal.signal(signal.SIGUSR1, lambda *given: kept)",
        "atexit.register(lambda: pathlib.Path(PATH).write_bytes(gzip.compress(b'whole')))",
        "threading.Timer(0.05, pathlib.Path(PATH).write_bytes, [gzip.compress(b'whole')]).start()",
        "gzip.kept = open(PATH, 'wb'); gzip.kept.write(gzip.compress(b'whole'))",
    ],
)
def test_what_python_finishes_at_its_exit_is_finished(run, tmp_path, source):
    imports = f"import atexit, gzip, pathlib, signal, threading\nPATH = {str(tmp_path / 'out')!r}\n"
    assert run(imports + source)["result"]["ending"] == "done"
    assert gzip.decompress((tmp_path / "out").read_bytes()) == b"whole"


def test_at_its_timeout_a_job_with_grace_hears_its_program_out_and_keeps_its_properties(run):
    source = (
        "import subprocess\nfrom cloudify import ctx\n"
        "program = 'trap \"sleep 0.3; echo saved; exit\" INT; while :; do sleep 0.1; done'\n"
        "ctx.instance.runtime_properties['said'] = subprocess.getoutput('exec sh -c ' + repr(program))\n"
    )
    report = run(source, Site(grace=30), timeout=1)
    assert "timeout of 1 s" in report["result"]["message"]
    assert [change["value"] for change in report["changes"]] == ["saved"]


def test_a_job_that_ignores_its_interruption_is_killed_after_its_grace(run):
    began = time.monotonic()
    report = run("#!/bin/sh\ntrap '' INT\nsleep 600\n", Site(grace=0.5), timeout=0.5)
    assert "timeout of 0.5 s" in report["result"]["message"]
    assert time.monotonic() < began + 20
