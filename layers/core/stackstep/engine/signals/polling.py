"""What a server's agent fetches: Heat's document of deployments, and the agent's own code."""

import functools
import hashlib
import importlib.util
import json
import re
import time
from pathlib import Path
from typing import Any

from stackstep.engine.access.urls import Holder
from stackstep.engine.signals import receive
from stackstep.model.errors import InvalidInput
from stackstep.model.signals import Signal
from stackstep.model.stack import Stack
from stackstep.resources import agents
from stackstep.store.hosts import Mailbox, Poll
from stackstep.store.stores import Stores

_NOTE_SECONDS = 60
_TOOLKIT = ("stackstep_scripting", "jinja2", "markupsafe")


def poll(store: Stores, holder: Holder, known_etag: str) -> tuple[str, dict[str, Any] | None]:
    """Record an agent's poll. Returns the ETag of its document, and the document unless the agent has it."""
    stack, mailbox, subject = holder.stack, holder.mailbox, holder.grant.subject
    host = mailbox.host
    posts = mailbox.in_order
    queued = store.jobs.next_in(stack.id, host.instance, stack.run.epoch, 1) if stack.run and not stack.run.halt else []
    etag = f'"{_digest([[post.id for post in posts], [job.id for job in queued]])}"'
    if mailbox.poll is None:
        store.channels.add(stack.id, host.id, Signal(), b"")
        receive.wake_listeners(store, stack, host.id)
    if mailbox.poll is None or mailbox.poll.etag != etag or time.time() > mailbox.poll.at + _NOTE_SECONDS:
        store.hosts.note_poll(host.id, Poll(time.time(), etag))
    if known_etag == etag:
        return etag, None
    url = functools.partial(agents.url, store, stack, subject)
    jobs = {"url": url("jobs", "POST"), "toolkit_url": url("toolkit"), "toolkit": _toolkit_digest()} if queued else None
    # The code is fetched by the URL from user data. With a newer one, an agent could enrol another.
    ours = {"agent_url": agents.url(store, stack, host.id, "agent"), "jobs": jobs}
    return etag, heat_document(store, stack, mailbox, subject) | {"stackstep": ours}


def note_old_python(store: Stores, stack: Stack, mailbox: Mailbox, version: str) -> None:
    if not re.fullmatch(r"[0-9.]{1,12}", version):
        raise InvalidInput("old_python is a version, such as 3.6.8.")
    message = f"The agent cannot run: it needs Python 3.9 or later, and the server's python3 is {version}."
    receive.log(store, stack, mailbox.host.instance, "warning", None, message)


def heat_document(store: Stores, stack: Stack, mailbox: Mailbox, subject: str = "") -> dict[str, Any]:
    return {
        "deployments": [store.hosts.document(post) for post in mailbox.in_order],
        "os-collect-config": agents.collector_settings(store, stack, subject or mailbox.host.id),
    }


def agent_source(store: Stores, holder: Holder) -> str:
    """The agent with its URL written in, which keeps that off the command line."""
    source = (_folder_of("stackstep_scripting") / "agent.py").read_text("utf-8")
    url = agents.url(store, holder.stack, holder.grant.subject, "enrol", "POST")
    # The agent names its folder so when it is given the metadata_url, and must not forget what it has run.
    folder = hashlib.sha256(agents.url(store, holder.stack, holder.grant.owner, "host").encode()).hexdigest()[:12]
    settings = f"\nENROLMENT_URL = {json.dumps(url)}\nFOLDER = {json.dumps(folder)}\n"
    return source.replace('\nENROLMENT_URL = ""\nFOLDER = ""\n', settings, 1)


@functools.cache
def toolkit() -> dict[str, str]:
    """The code that gives scripts on a host the same ctx as in Lambda, by path."""
    folders = map(_folder_of, _TOOLKIT)
    return {
        str(path.relative_to(top.parent)): path.read_text("utf-8")
        for top in folders
        for path in sorted(top.rglob("*.py"))
    }


@functools.cache
def _toolkit_digest() -> str:
    return _digest(toolkit())


def _folder_of(package: str) -> Path:
    spec = importlib.util.find_spec(package)
    assert spec and spec.origin, f"The scripting layer has no {package}"
    return Path(spec.origin).parent


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:32]
