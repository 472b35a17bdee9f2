"""Handles: each owns a signed URL that signals are sent to."""

import json
from typing import Any

from stackstep.model.lifecycle import CREATE, DELETE
from stackstep.model.private_state import PrivateState
from stackstep.model.schema import Property, TypeSchema
from stackstep.model.signals import Dialect
from stackstep.model.signing import Grant
from stackstep.model.traits import Trait
from stackstep.resources.base import Done, ResourceType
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


def channel_id(reference: str) -> str:
    """The channel behind the value of get_resource for either kind of handle."""
    parts = reference.split("/")
    return parts[-3] if len(parts) > 3 else reference


_ATTRIBUTES = {
    "endpoint": "The URL to send signals to.",
    "token": "The value of the X-Auth-Token header, which the URL does not need.",
    "curl_cli": "A curl command that sends a signal. Append --data-binary and the body.",
}


class _Handle(ResourceType):
    immediate = (CREATE, DELETE)

    def _open(self, dialect: Dialect, method: str) -> str:
        channel = Channel(str(self.context.incarnation), self.instance.id, dialect)
        self.store.channels.open(self.stack.id, channel)
        self.instance.physical_id = channel.id
        url = self.store.signed_url(self.stack, Grant(method, self.stack.id, "handle", channel.id))
        state = HandleState(self.instance)
        state.method, state.url = method, url
        return url

    def delete(self) -> Done:
        self.store.channels.close(self.stack.id, str(self.context.incarnation))
        return self.context.forget()


class SwiftSignalHandle(_Handle):
    schema = TypeSchema(
        "OS::Heat::SwiftSignalHandle", "A URL that takes signals by PUT.", {}, _ATTRIBUTES, traits=(Trait.HANDLE,)
    )

    def create(self) -> Done:
        url = self._open(Dialect.SWIFT, "PUT")
        return Done({"endpoint": url, "token": "", "curl_cli": f"curl -i -X PUT {RETRY} '{url}'"})

    def reference(self) -> Any:
        return self.context.attributes.get("endpoint")


class WaitConditionHandle(_Handle):
    schema = TypeSchema(
        "OS::Heat::WaitConditionHandle",
        "A URL that takes signals by POST.",
        properties={
            "signal_transport": Property(
                "string", "Which attributes give the URL.", default=_TOKEN_SIGNAL, allowed=tuple(_METHODS)
            )
        },
        attributes=_ATTRIBUTES | {"signal": "With a transport other than TOKEN_SIGNAL, JSON that holds alarm_url."},
        traits=(Trait.HANDLE,),
    )

    def create(self) -> Done:
        transport = self.properties["signal_transport"]
        url = self._open(Dialect.WAIT_CONDITION, _METHODS[transport])
        if transport != _TOKEN_SIGNAL:
            return Done({"signal": json.dumps({} if transport == "NO_SIGNAL" else {"alarm_url": url})})
        # The URL alone is enough. The token is there for scripts that send it.
        token = url.rpartition("/")[2]
        headers = f"-H 'X-Auth-Token: {token}' -H 'Content-Type: application/json' -H 'Accept: application/json'"
        command = f"curl -i -X POST {RETRY} {headers} {url}"
        return Done({"endpoint": url, "token": token, "curl_cli": command, "signal": "{}"})


class CfnHandle(_Handle):
    schema = TypeSchema(
        "AWS::CloudFormation::WaitConditionHandle",
        "A URL, from get_resource, that takes cfn-signal's PUT.",
        {},
        {},
        traits=(Trait.HANDLE,),
    )

    def create(self) -> Done:
        self._open(Dialect.WAIT_CONDITION, "PUT")
        return Done({})

    def reference(self) -> Any:
        return HandleState(self.instance).url
