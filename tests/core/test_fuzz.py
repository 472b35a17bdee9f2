"""Signal bodies, signed paths and archives with a few bytes changed: each gives a result, or a clear refusal."""

import base64
import contextlib
import io
import json
import sys
import tarfile
import zipfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stackstep.api import signed
from stackstep.formats import archive
from stackstep.model.errors import StackstepError
from tests.support.blueprints import blueprint, node, python
from tests.support.fuzzing import EXAMPLES, edited
from tests.support.templates import waiting_stack

SIGNALS = [
    b'{"status": "SUCCESS", "id": "web", "reason": "it is up", "data": {"a": [1, 2.5, null, "\\u00e9"]}}',
    b'{"Status": "FAILURE", "UniqueId": 7, "Reason": "no", "Data": "text"}',
    b'{"data": 1, "id": 2}',
]
FILES = {"top/blueprint.yaml": b"tosca_definitions_version: cloudify_dsl_1_5\n" * 3, "top/scripts/\u00e9.sh": b"true"}


def answer(simulation, path, body, method="PUT"):
    """The status. A refusal must be the sender's fault, and say what it is."""
    event = {"httpMethod": method, "pathParameters": {"proxy": path.removeprefix("/signals/")}}
    reply = signed.serve(simulation.cloud, event | {"body": base64.b64encode(body).decode(), "isBase64Encoded": True})
    assert reply["statusCode"] < 300 or (reply["statusCode"] < 500 and json.loads(reply["body"])["error"]["message"])
    return reply["statusCode"]


def waiting(simulation):
    simulation.create(waiting_stack(count=1000))
    simulation.start("install")
    simulation.proceed(
        20, until=lambda: simulation.records.get("waiter") and simulation.records["waiter"].progress.token
    )
    return simulation.outputs["url"]


def test_a_signal_is_kept_and_can_be_read_back_or_is_refused(simulation):
    url = waiting(simulation)

    @settings(max_examples=EXAMPLES)
    @given(edited(SIGNALS))
    def check(body):
        is_kept = answer(simulation, url, body) < 300
        channels, channel = simulation.cloud.store.channels, url.split("/")[4]
        kept = channels.signals(simulation.stack_id, channel)
        assert len(kept) == is_kept and len(json.loads(simulation.outputs["data"] or "{}")) == is_kept
        channels.discard(simulation.stack_id, channel, [each.position for each in kept])

    check()


def test_an_entry_without_a_name_is_refused():
    with pytest.raises(StackstepError, match="without a name"):
        archive.Archive(archive.pack([("x.sh", b"", False)]).replace(b"x.sh", b"\0.sh"))


def test_a_changed_path_is_forbidden(simulation):
    url = waiting(simulation)

    @settings(max_examples=EXAMPLES)
    @given(edited([url.removeprefix("/signals/").encode()]), st.sampled_from(["PUT", "GET", "POST", "DELETE"]))
    def check(changed, method):
        path = "/signals/" + changed.decode(errors="replace")
        assert path == url or answer(simulation, path, b"{}", method) == 403

    check()


def running(simulation):
    """A runner's URL, the job that it holds, and the job's instance."""
    urls = []
    simulation.invoke = lambda **request: urls.append(json.loads(request["Payload"])["url"])
    simulation.create(blueprint({"n": node(create=python("pass"))}))
    simulation.start("install")
    simulation.proceed(100, until=lambda: urls)
    job = simulation.request(urls[0], {"do": "next", "runner": "r"})["job"]
    return urls[0], job["id"], job["instances"][0]["id"]


def test_a_runners_value_of_any_depth_is_kept_or_refused(simulation):
    url, job, instance = running(simulation)
    about, statuses = {"runner": "r", "job": job, "instance": instance, "key": "k"}, {}
    for depth in (*range(1, sys.getrecursionlimit()), 100_000):
        save = about | {"do": "save", "serial": depth, "changes": [{"instance": instance, "key": "k", "value": "deep"}]}
        body = json.dumps(save).replace('"deep"', "[" * depth + "]" * depth).encode()
        statuses[depth] = answer(simulation, url, body, "POST")
        assert answer(simulation, url, json.dumps(about | {"do": "read"}).encode(), "POST") == 200
    assert (set(statuses.values()), statuses[500], statuses[100_000]) == ({200, 400}, 200, 400)


def test_a_runners_request_is_answered_or_refused(simulation):
    url, job, instance = running(simulation)
    requests = [
        {"do": "log", "lines": [[1.5, "info", "hello"]], "first": True, "began": 2.5},
        {"do": "save", "serial": 1, "changes": [{"instance": instance, "key": "k", "version": "", "value": [1]}]},
        *({"do": verb, "instance": instance, "key": "k"} for verb in ("read", "list", "describe", "relationships")),
    ]

    @settings(max_examples=EXAMPLES)
    @given(edited([json.dumps(each | {"runner": "r", "job": job}).encode() for each in requests]))
    def check(body):
        assert answer(simulation, url, body, "POST") in (200, 400, 409)

    check()


def zipped(method):
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as file:
        for name, content in FILES.items():
            file.writestr(zipfile.ZipInfo(name), content, method)
    return packed.getvalue()


def tarred(compression, files=FILES):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode=f"w:{compression}") as file:
        for name, content in files.items():
            (entry := tarfile.TarInfo(name)).size = len(content)
            file.addfile(entry, io.BytesIO(content))
    return packed.getvalue().rstrip(b"\0") + b"\0" * 600


@pytest.mark.parametrize(
    "samples",
    [
        [zipped(each) for each in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA)],
        [tarred(each) for each in ("", "gz", "bz2", "xz")],
    ],
    ids=["zip", "tar"],
)
def test_an_archive_is_read_within_its_folder_or_is_refused(samples):
    assert all(len(list(archive.from_package(each).files())) == len(FILES) for each in samples)

    @settings(max_examples=4 * EXAMPLES)
    @given(edited(samples))
    def check(package):
        with contextlib.suppress(StackstepError):
            paths = [path for path, _, _ in archive.from_package(package).files()]
            assert not any(path.startswith("/") or ".." in path.split("/") for path in paths)

    check()


@pytest.mark.parametrize(
    ("name", "cause"), [("caf\udce9.sh", "is not UTF-8"), ("a" * 70_000, "is longer than")], ids=["latin-1", "long"]
)
def test_a_file_name_that_a_zip_archive_cannot_hold_is_refused(name, cause):
    with pytest.raises(StackstepError, match=cause):
        archive.from_package(tarred("", {name: b"text"}))
