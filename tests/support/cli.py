"""Runs a command of the CLI in this process, which saves starting Python and importing the CLI each time."""

import contextlib
import functools
import io
import os
import subprocess
import sys
from unittest import mock

import typer

from stackstep_cli import client, main, options, output, tree


@functools.cache
def _commands(*first_word, build=tree.build):
    return typer.main.get_command(build(*first_word))


def run(words, env, cwd=".", input=""):
    """Like `subprocess.run`. It swaps the process's streams, folder and environment, so only one thread may call it."""
    argv = ["stackstep", *map(str, words)]
    stdin, stdout, stderr = (io.TextIOWrapper(io.BytesIO(text.encode()), "utf-8") for text in (input, "", ""))
    client._warn_once.cache_clear()
    with (
        contextlib.chdir(cwd),
        mock.patch.dict(os.environ, env, clear=True),
        mock.patch.multiple(sys, argv=argv, stdin=stdin, stdout=stdout, stderr=stderr),
        mock.patch.object(tree, "build", _commands),
        mock.patch.multiple(main, gc=mock.Mock(), atexit=mock.Mock()),  # freezing would keep every test's garbage
        mock.patch.object(options, "leading", [options.Common()]),
        mock.patch.object(output, "has_shown_json", False),
    ):
        try:
            main.main()
        except SystemExit as ending:
            status = int(ending.code or 0)
    return subprocess.CompletedProcess(argv, status, _written(stdout), _written(stderr))


def _written(stream):
    stream.seek(0)
    return stream.read()
