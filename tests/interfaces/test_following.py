"""A workflow's last event is written just after it ends, so a follower can look between the two."""

import io
import itertools
import sys
import time
from types import SimpleNamespace

from stackstep_cli.watching import follow, watch

QUIET = {"events": [], "more": False, "running": []}


def answering(pages):
    return SimpleNamespace(local=True, get=lambda *path, **query: next(pages))


def test_a_follower_waits_for_a_late_last_event(runtime):
    last = {"id": "1", "type": "workflow_succeeded", "execution": "run"}
    assert list(follow(answering(iter([QUIET, QUIET | {"events": [last]}])), "stack", execution="run")) == [last]


def test_a_follower_gives_up_on_a_last_event_that_never_comes(runtime):
    began = time.monotonic()
    assert list(follow(answering(itertools.repeat(QUIET)), "stack", execution="run")) == []
    assert 5 < time.monotonic() - began < 7


def test_a_terminal_gets_each_line_of_a_page_as_it_is_without_a_redraw_between_them(monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    messages = [f"[bold]{number} {'long ' * 40}end" for number in range(300)]
    common = {"time": "2030-01-01T00:00:00.000Z", "execution": "run", "instance": None, "operation": None}
    common |= {"target": None, "status": None, "level": "info", "type": "log"}
    events = [common | {"id": str(number), "message": text} for number, text in enumerate(messages)]
    last = common | {"id": "last", "type": "workflow_succeeded", "message": "Done"}
    client = answering(iter([QUIET | {"events": [*events, last, common | {"id": "next", "message": "Later"}]}]))
    client.find = lambda *path: None
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", Terminal())
    watch(client, "app", {"stack_id": "s", "log_marker": "", "id": "run", "workflow": "install"}, lambda event: None)
    screen = sys.stderr.getvalue()
    page = screen[screen.index(messages[0]) - 10 : screen.index("Done\n")]
    assert [line[10:] for line in page.split("\n")] == [*messages, ""]
    assert "Later" not in screen
