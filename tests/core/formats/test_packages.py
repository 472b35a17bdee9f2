"""Archives that users pack: those of components, and those of plugins."""

import io
import json
import random
import tarfile
import zipfile

import pytest

from stackstep.formats import archive
from stackstep.model.errors import InvalidInput, StackstepError
from stackstep.model.plugins import Runtime
from stackstep_cli import bundling
from stackstep_cli.files import Project
from tests.support.blueprints import blueprint, node
from tests.support.plugins import plugin_yaml
from tests.support.templates import TARGET, compiled

LEAF = {"blueprint.yaml": json.dumps(blueprint({"n": node()})).encode(), "noise": random.Random(0).randbytes(5000)}


def zipped(files):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as out:
        for path, content in files.items():
            out.writestr(path, content)
    return packed.getvalue()


def tarred(files, compression="gz"):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode=f"w:{compression}") as out:
        for path, content in files.items():
            entry = tarfile.TarInfo(path)
            entry.size = len(content)
            out.addfile(entry, io.BytesIO(content))
    return packed.getvalue()


def flipped(package, position):
    return package[:position] + bytes(byte ^ 0xFF for byte in package[position:][:8]) + package[position:][8:]


def holding(count=1):
    config = {"blueprint": {"id": "inner", "blueprint_archive": "inner.zip"}}
    component = node(kind="cloudify.nodes.Component", properties={"resource_config": config})
    return json.dumps(blueprint({f"part{number}": component for number in range(count)}))


def nested(depth, package, width=1):
    """The archive for a parent whose components go `depth` deep, and end in `package`."""
    for _ in range(depth - 1):
        package = zipped({"blueprint.yaml": holding(width), "inner.zip": package})
    return package


DAMAGED = {
    "a cut zip": zipped(LEAF)[:2000],
    "a changed zip": flipped(zipped(LEAF), 60),
    "a cut tar.gz": tarred(LEAF)[:2000],
    "a changed tar.gz": flipped(tarred(LEAF), 3000),
    "a tar that is cut in a header": tarred(LEAF, "")[:1100],
    "no archive": b"\xff\xfe\xfd",
}


@pytest.mark.parametrize("depth", [1, 3])
@pytest.mark.parametrize("kind", DAMAGED)
def test_a_components_damaged_archive_is_refused_by_name_with_no_stack(kind, depth):
    with pytest.raises(InvalidInput, match=r"part0.*inner\.zip is not a whole zip or tar archive"):
        compiled(holding(), None, {"inner.zip": nested(depth, DAMAGED[kind])})


def test_a_components_archive_that_is_too_large_is_refused_by_name(tmp_path):
    (tmp_path / "b.yaml").write_text(holding())
    large = bytes(archive.MAX_BYTES + 1)
    for package, cause in (
        (large, "is larger than 50 MB"),
        (zipped(LEAF | {"z": large}), "unpacks to more than 50 MB"),
    ):
        (tmp_path / "inner.zip").write_bytes(package)
        with pytest.raises(InvalidInput, match=rf"inner\.zip {cause}"):
            Project(tmp_path / "b.yaml", (), ())


@pytest.mark.parametrize("target", [None, TARGET])
def test_components_nest_eight_deep_and_a_shared_blueprint_is_compiled_once(target):
    assert compiled(holding(), target, {"inner.zip": nested(8, zipped(LEAF), width=20)}).warnings == ()
    with pytest.raises(InvalidInput, match=r"^t\.yaml:1: node_templates\.part0\S+ Components are nested more than 8"):
        compiled(holding(), target, {"inner.zip": nested(9, zipped(LEAF))})


def wagon(wheel, about=b'{"package_name": "p", "package_version": "1"}'):
    return zipped({"p/wheels/p-1-py3-none-any.whl": wheel, "p/package.json": about, "p/plugin.yaml": plugin_yaml()})


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        *(("p.zip", content, "p.zip is not a whole") for content in DAMAGED.values()),
        ("p.whl", DAMAGED["a changed zip"], "p.whl is not a whole"),
        ("p.wgn", wagon(DAMAGED["a cut zip"]), "any.whl in .*p.wgn is not a whole"),
        ("p.wgn", wagon(zipped(LEAF), b"{"), "package.json in .*p.wgn"),
        ("p.zip", zipped({"z": bytes(2 << 20)}), "p.zip unpacks to more than 1 MB"),
        ("p.tgz", tarred({"z": bytes(2 << 20)}), "p.tgz unpacks to more than 1 MB"),
        ("p.wgn", wagon(zipped({"z": bytes(2 << 20)})), "any.whl in .*p.wgn unpacks to more than 1 MB"),
        ("p.zip", zipped(dict.fromkeys("abcdefghijk", b"")), "p.zip unpacks to more than 10 files"),
        ("p.tgz", tarred({"../out": b""}), "Cannot unpack .*p.tgz"),
        ("p.zip", zipped({"setup.py": "", "plugin.yaml": "plugins: ["}), "plugin.yaml:"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_plugins_archive_is_refused_by_name_before_it_is_built(name, content, cause, tmp_path, monkeypatch):
    monkeypatch.setattr(bundling, "MAX_UNPACKED_BYTES", 1 << 20)
    monkeypatch.setattr(bundling, "MAX_UNPACKED_FILES", 10)
    (tmp_path / name).write_bytes(content)
    with pytest.raises(StackstepError, match=cause):
        bundling.build(str(tmp_path / name), None, Runtime.here(), ())
