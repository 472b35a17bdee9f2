"""A job gets the blueprint's folder as it was packed, whatever the job before it did."""

import os
import subprocess
import zipfile
from pathlib import Path

import pytest

from stackstep.formats import archive
from stackstep_scripting import job_files

IMPORTED = archive.pack([("scripts/shared.py", b"shared", False)])
FILES = [("run.sh", b"echo", True), ("a/b/note", b"note", False), (".blueprints/base.zip", IMPORTED, False)]
FOLDER = {"id": "first", "url": "first"}


@pytest.fixture
def scratch(monkeypatch, tmp_path):
    packed = {"first": archive.pack(FILES), "second": archive.pack([("other", b"other", False)])}
    monkeypatch.setattr(job_files, "fetch", packed.get)
    monkeypatch.setattr(job_files, "_archives", {})
    (tmp_path / "scratch").mkdir()
    with job_files.roots_removed_after():
        yield str(tmp_path / "scratch")
    assert os.listdir(tmp_path / "scratch") == []


def contents(root):
    def described(path):
        found = path.lstat()
        return found.st_mode, (path.read_bytes(), found.st_nlink) if path.is_file() else None

    return {str(path.relative_to(root)): described(path) for path in (Path(root), *Path(root).rglob("*"))}


@pytest.mark.parametrize(
    "spoil",
    [
        "true",
        "printf NOTE > blueprint/a/b/note",
        "printf SHARED 1<> blueprint/.blueprints/base/scripts/shared.py",
        "printf NOTE > new && mv new blueprint/a/b/note",
        "chmod -x blueprint/run.sh",
        "ln blueprint/run.sh ../../outside",
        "rm -r blueprint/a",
        "mv blueprint/a work/a && ln -s ../work/a blueprint/a",
        "rm blueprint/run.sh && mkdir blueprint/run.sh",
        "echo secret | tee work/.netrc tmp/key blueprint/a/key lock ../beside && mkfifo work/pipe",
        "mkdir work/shut && touch work/shut/key && chmod 0 work/shut work blueprint/a",
        "chmod 777 .",
        "rm -r ../*",
        'mv "$PWD" ../moved && ln -s moved "$PWD"',
    ],
)
def test_nothing_that_a_job_did_is_left_for_the_next(scratch, spoil):
    with job_files.job_files(FOLDER, scratch) as first:
        packed = contents(first)
        subprocess.run(["/bin/sh", "-c", spoil], cwd=first, check=True, stdout=subprocess.DEVNULL)
    assert not any(b"secret" in path.read_bytes() for path in Path(scratch).rglob("*") if path.is_file())
    for _ in range(2):
        with job_files.job_files(FOLDER, scratch) as root:
            assert contents(root) == packed
            assert os.listdir(scratch) == [os.path.basename(root)]
            assert root != first
    assert packed["blueprint/.blueprints/base/scripts/shared.py"][1] == (b"shared", 1)


def test_only_what_a_job_changed_is_unpacked_again(scratch, monkeypatch):
    with job_files.job_files(FOLDER, scratch) as root:
        Path(root, "blueprint/run.sh").write_text("changed")
        Path(root, "blueprint/a/__pycache__").mkdir()
    unpacked, extract = [], zipfile.ZipFile.extract

    def counted(packed, entry, place):
        unpacked.append(entry.filename)
        return extract(packed, entry, place)

    monkeypatch.setattr(zipfile.ZipFile, "extract", counted)
    with job_files.job_files(FOLDER, scratch):
        assert unpacked == ["run.sh"]


def test_a_job_finds_nothing_of_another_folder(scratch):
    with job_files.job_files(FOLDER, scratch):
        pass
    with job_files.job_files({"id": "second", "url": "second"}, scratch) as root:
        assert os.listdir(scratch) == [os.path.basename(root)]
        assert os.listdir(f"{root}/blueprint") == ["other"]


def test_a_host_keeps_no_root(scratch, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", scratch)
    with job_files.job_files(FOLDER, None) as root:
        assert root.startswith(scratch)
    assert os.listdir(scratch) == []
