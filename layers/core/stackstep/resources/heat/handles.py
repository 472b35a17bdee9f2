"""Handles: each owns a signed URL that signals are sent to."""

import json
from typing import Any

from stackstep.model.lifecycle import CREATE, DELETE
from stackstep.model.private_state import PrivateState
from stackstep.model.schema import Property, TypeSchema
from stackstep.model.signals import Dialect
from stackstep.model.signing import Grant
from stackstep.model.traits import Trait
from stackstep.resources.base import Context, Done, ResourceType
from stackstep.store.channels import Channel

_TOKEN_SIGNAL = "TOKEN_SIGNAL"
RETRY = "--retry 10"
"""With this, curl sends a throttled signal again, after the time that Retry-After names."""
_METHODS = {
    _TOKEN_SIGNAL: "POST",
    "CFN_SIGNAL": "PUT",
    "TEMP_URL_SIGNAL": "PUT",
    "HEAT_SIGNAL": "POST",
    "ZAQAR_SIGNAL": "POST",
    "NO_SIGNAL": "POST",
}


class HandleState(PrivateState):
    method: str = ""
    url: str | None = None


def _open(context: Context, dialect: Dialect, method: str) -> str:
    channel = Channel(str(context.incarnation), context.instance.id, dialect)
    context.store.channels.open(context.stack.id, channel)
    context.instance.physical_id = channel.id
    url = context.store.signed_url(context.stack, Grant(method, context.stack.id, "handle", channel.id))
    state = HandleState(context.instance)
    state.method, state.url = method, url
    return url


def _create_swift_handle(context: Context) -> Done:
    url = _open(context, Dialect.SWIFT, "PUT")
    return Done({"endpoint": url, "token": "", "curl_cli": f"curl -i -X PUT {RETRY} '{url}'"})


def _create_wait_handle(context: Context) -> Done:
    transport = context.properties["signal_transport"]
    url = _open(context, Dialect.WAIT_CONDITION, _METHODS[transport])
    if transport != _TOKEN_SIGNAL:
        return Done({"signal": json.dumps({} if transport == "NO_SIGNAL" else {"alarm_url": url})})
    # The URL alone is enough. The token is there for scripts that send it.
    token = url.rpartition("/")[2]
    headers = f"-H 'X-Auth-Token: {token}' -H 'Content-Type: application/json' -H 'Accept: application/json'"
    command = f"curl -i -X POST {RETRY} {headers} {url}"
    return Done({"endpoint": url, "token": token, "curl_cli": command, "signal": "{}"})


def _create_cfn_handle(context: Context) -> Done:
    _open(context, Dialect.WAIT_CONDITION, "PUT")
    return Done({})


def _delete(context: Context) -> Done:
    context.store.channels.close(context.stack.id, str(context.incarnation))
    return context.forget()


def _url(context: Context) -> Any:
    return context.attributes.get("endpoint")


def channel_id(reference: str) -> str:
    """The channel behind the value of get_resource for either kind of handle."""
    parts = reference.split("/")
    return parts[-3] if len(parts) > 3 else reference


_ATTRIBUTES = {
    "endpoint": "The URL to send signals to.",
    "token": "The value of the X-Auth-Token header, which the URL does not need.",
    "curl_cli": "A curl command that sends a signal. Append --data-binary and the body.",
}

SWIFT_SIGNAL_HANDLE = ResourceType(
    TypeSchema(
        "OS::Heat::SwiftSignalHandle", "A URL that takes signals by PUT.", {}, _ATTRIBUTES, traits=(Trait.HANDLE,)
    ),
    immediate={CREATE: _create_swift_handle, DELETE: _delete},
    reference=_url,
)

WAIT_CONDITION_HANDLE = ResourceType(
    TypeSchema(
        "OS::Heat::WaitConditionHandle",
        "A URL that takes signals by POST.",
        properties={
            "signal_transport": Property(
                "string", "Which attributes give the URL.", default=_TOKEN_SIGNAL, allowed=tuple(_METHODS)
            )
        },
        attributes=_ATTRIBUTES | {"signal": "With a transport other than TOKEN_SIGNAL, JSON that holds alarm_url."},
        traits=(Trait.HANDLE,),
    ),
    immediate={CREATE: _create_wait_handle, DELETE: _delete},
)

CFN_HANDLE = ResourceType(
    TypeSchema(
        "AWS::CloudFormation::WaitConditionHandle",
        "A URL, from get_resource, that takes cfn-signal's PUT.",
        {},
        {},
        traits=(Trait.HANDLE,),
    ),
    immediate={CREATE: _create_cfn_handle, DELETE: _delete},
    reference=lambda context: HandleState(context.instance).url,
)

TYPES = (SWIFT_SIGNAL_HANDLE, WAIT_CONDITION_HANDLE, CFN_HANDLE)
