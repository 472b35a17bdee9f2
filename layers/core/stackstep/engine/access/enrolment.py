"""Enrols a host's agent. Any process on a machine can read its user data, so the URL there works only once.

The agent makes a key that only its user can read, and trades the URL and the key for the URL that it polls. The line
that `agent-command` prints names the present enrolment, and takes its place.
"""

import hashlib
import hmac
import shlex

from stackstep.engine.access.urls import Holder
from stackstep.model import signals
from stackstep.model.errors import Forbidden, InvalidInput
from stackstep.model.records import Event
from stackstep.resources import agents
from stackstep.store.hosts import Enrolment
from stackstep.store.stores import Stores

_KEY_LENGTHS = range(32, 257)


def enrol(store: Stores, holder: Holder, body: bytes) -> str:
    """The URL that the agent is to poll. An agent that sends the same key again gets the same URL."""
    key = signals.parse_object(body, '{"key": "..."}').get("key")
    if not isinstance(key, str) or len(key) not in _KEY_LENGTHS:
        raise InvalidInput(f"The key is a random text of {_KEY_LENGTHS[0]} to {_KEY_LENGTHS[-1]} characters.")
    host, key_hash = holder.mailbox.host, hashlib.sha256(key.encode()).hexdigest()
    enrolment = holder.mailbox.enrolment
    if not hmac.compare_digest(enrolment.key_hash, key_hash) and is_unspent(store, holder):
        enrolment = store.hosts.enrol(host.id, Enrolment(enrolment.number + 1, key_hash))
        if enrolment.key_hash == key_hash and enrolment.number > 1:
            _log(store, holder, "progress", "Another agent has enrolled, and the earlier one's URLs no longer work")
    if not hmac.compare_digest(enrolment.key_hash, key_hash):
        raise _refusal(store, holder)
    return agents.url(store, holder.stack, f"{host.id}.{enrolment.number}", "host")


def is_unspent(store: Stores, holder: Holder) -> bool:
    mailbox = holder.mailbox
    if holder.grant.detail:
        return holder.grant.detail == str(mailbox.enrolment.number)
    # An agent that polls the host's metadata_url, such as os-collect-config, has not enrolled.
    has_polled = mailbox.poll is not None or store.channels.arrivals(holder.stack.id, mailbox.host.id) > 0
    return not (mailbox.enrolment.number or has_polled)


def _refusal(store: Stores, holder: Holder) -> Forbidden:
    host = holder.mailbox.host
    command = f"stackstep agent-command -s {holder.stack.name} {shlex.quote(host.instance)} --service"
    message = (
        f"An agent asked to enrol for {host.instance}, which has one already. If the machine was rebuilt,"
        f" run on it the line that this prints: {command}"
    )
    if store.hosts.note_refusal(host.id):  # once, or whoever has the URL could fill the log
        _log(store, holder, "warning", message)
    return Forbidden(message)


def _log(store: Stores, holder: Holder, kind: str, message: str) -> None:
    run = holder.stack.run
    store.events.mention(holder.stack, Event(kind, message, run.id if run else None, holder.mailbox.host.instance))
