"""Signed requests to the API."""

import functools
import itertools
import json
import random
import time
import urllib.error
import urllib.request
import uuid
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from http.client import HTTPException
from typing import Any
from urllib.parse import quote, urlencode, urlsplit

from stackstep.model.errors import Problem, near_miss
from stackstep_cli import output
from stackstep_cli.errors import CommandError, Exit

_RETRY_PAUSES = (0.2, 0.5, 1, 2)
_THROTTLED_SECONDS = 60
_ASYNC = "respond-async"
_BACKGROUND_PAUSE = 1
_LONG_READS = ("health",)
"""The GET routes that may go on in the background, as any write may."""
_INLINE_BYTES = 4_000_000  # Lambda takes 6 MB, in base64
_TRANSIENT = (500, 502, 504)
_COMPARED_NAMES = 200
"""A mistyped name is compared with this many stacks at most, so that the error stays quick."""


class Throttled(CommandError):
    """The API or its function is busy, which passes."""

    def __init__(self, label: str, http_status: int, retry_after: int) -> None:
        message = f"HTTP {http_status} from {label}: it is throttled or unavailable. Try again later."
        super().__init__(message, Exit.REFUSED, http_status, code="throttled")
        self.retry_after = max(retry_after, 0.2)


class _InBackground(Exception):
    """The API is still serving the request. A later copy gets the reply."""


@dataclass(frozen=True)
class Client:
    url: str
    region: str
    credentials: Any
    label: str
    """Names the target for the user."""
    flags: str = ""
    """The options that select the same target again."""
    local: Mapping[str, Any] = field(default_factory=dict)
    """The status of the local runtime, if that is the target."""
    outputs: Mapping[str, str] = field(default_factory=dict)
    """The deployment's outputs, unless only its URL is known."""
    _doors: list[str] = field(default_factory=lambda: ["v1", "reader/v1"])
    """The API's prefixes to try, in order. A caller whom the first forbids may still read at the second."""

    @property
    def is_reader(self) -> bool:
        """Whether a request has shown that the caller may only read."""
        return len(self._doors) == 1

    def get(self, *path: str, **query: object) -> Any:
        return self.request("GET", *path, query=query)

    def find(self, *path: str, **query: object) -> Any:
        """Like `get`, but None for what does not exist."""
        try:
            return self._request("GET", path, None, query)
        except CommandError as error:
            if error.http_status != 404:
                raise
            return None

    def request(self, method: str, *path: str, body: Any = None, query: Mapping[str, object] | None = None) -> Any:
        try:
            return self._request(method, path, body, query)
        except CommandError as error:
            stack = path[1] if path[0] == "stacks" and path[1:] else None
            if str(error) != f"The Stack ({stack}) could not be found.":
                raise
            # The name may be mistyped, or the stack may be in another deployment.
            message = f"{error}{self._near_stack(path[1])} The target is {self.label}."
            raise CommandError(message, error.status, error.http_status, problems=error.problems) from None

    def _near_stack(self, name: str) -> str:
        try:
            names = [each["stack_name"] for each in itertools.islice(self.pages("stacks"), _COMPARED_NAMES)]
        except CommandError:  # the missing stack is the error to report
            return ""
        return near_miss(name, names)

    def _request(self, method: str, path: Sequence[str], body: Any, query: Mapping[str, object] | None) -> Any:
        given = {name: value for name, value in (query or {}).items() if value not in (None, "")}
        data = None if body is None else json.dumps(body, ensure_ascii=False).encode(errors="backslashreplace")
        if data and len(data) > _INLINE_BYTES:
            given["body_upload"], data = self.upload(data), None
        route = "/".join(map(_segment, path)) + (f"?{urlencode(given, doseq=True, quote_via=quote)}" if given else "")
        headers = {}
        if method != "GET" or route in _LONG_READS:  # every copy has the same request id, so the API does it once
            headers = {"Idempotency-Key": str(uuid.uuid4()), "Prefer": _ASYNC}
        while True:
            door = self._doors[0] if method == "GET" else "v1"
            try:
                return self._send_patiently(method, f"{self.url.rstrip('/')}/{door}/{route}", data, headers)
            except CommandError as error:
                if error.http_status != 403 or method != "GET" or len(self._doors) == 1:
                    raise
                del self._doors[0]

    def _send_patiently(self, method: str, url: str, data: bytes | None, headers: Mapping[str, str]) -> Any:
        pauses, give_up = iter(_RETRY_PAUSES), time.monotonic() + _THROTTLED_SECONDS
        has_waited = False
        while True:
            try:
                return self._send(method, url, data, headers)
            except _InBackground as notice:
                if not has_waited:
                    output.say(str(notice))
                has_waited = True
                time.sleep(_BACKGROUND_PAUSE)
                pauses, give_up = iter(_RETRY_PAUSES), time.monotonic() + _THROTTLED_SECONDS
            except Throttled as error:
                if time.monotonic() + error.retry_after > give_up:
                    raise
                time.sleep(error.retry_after * random.uniform(1, 1.5))
            except CommandError as error:
                is_lost = error.http_status is None or error.http_status in _TRANSIENT
                pause = next(pauses, None)
                if not is_lost or pause is None:
                    raise
                time.sleep(pause)

    def stack(self, name: str) -> Any:
        """The stack without its outputs, which take time to work out."""
        return self.get("stacks", name, resolve_outputs=False)["stack"]

    def is_blueprint(self, name: str) -> bool:
        """Only a blueprint's stack is described with Cloudify's states, relationships and operations' names."""
        return bool(self.stack(name)["format"] == "blueprint")

    def find_stack(self, name: str) -> Any:
        found = self.find("stacks", name, resolve_outputs=False)
        return found["stack"] if found else None

    def start(self, stack: str, body: Mapping[str, Any]) -> Any:
        """Start a workflow, and return its execution."""
        return self.request("POST", "stacks", stack, "executions", body=body)["execution"]

    def dry_run(self, stack: str, body: Mapping[str, Any]) -> Any:
        return self.request("POST", "stacks", stack, "executions", body={**body, "dry_run": True})

    def instances(self, stack: str) -> Iterator[dict[str, Any]]:
        return self.pages("stacks", stack, "instances")

    def pages(self, *path: str, **query: object) -> Iterator[dict[str, Any]]:
        page: dict[str, Any] = {"next_marker": ""}
        while page["next_marker"] is not None:
            page = self.get(*path, **query, marker=page["next_marker"])
            yield from page[path[-1]]

    def aws(self, service: Any) -> Any:
        """A boto3 client for the target's account."""
        import boto3

        keys = self.credentials.get_frozen_credentials()
        endpoint = self.local["aws_environment"]["AWS_ENDPOINT_URL"] if self.local else None
        session = boto3.Session(keys.access_key, keys.secret_key, keys.token) if self.local else boto3.Session()
        return session.client(service, self.region, endpoint_url=endpoint)

    def upload(self, content: bytes) -> str:
        place = self.request("POST", "uploads", body={"size": len(content)})
        headers = {"Content-Type": "application/zip"}
        send(urllib.request.Request(place["url"], content, headers, method="PUT"), "the deployment's bucket")
        return str(place["upload"])

    def hint(self, command: str, stack: str) -> str:
        """A command line that the user can paste."""
        return f"stackstep {command} -s {stack}{self.flags}"

    def _send(self, method: str, url: str, data: bytes | None, headers: Mapping[str, str]) -> Any:
        from botocore.auth import SigV4Auth
        from botocore.awsrequest import AWSRequest

        signed = AWSRequest(method, url, {"Content-Type": "application/json", **headers}, data)
        SigV4Auth(self.credentials.get_frozen_credentials(), "execute-api", self.region).add_auth(signed)
        request = urllib.request.Request(url, data, method=method)
        for name, value in signed.headers.items():
            request.add_unredirected_header(name, value)  # a large reply is fetched from S3, which must not get them
        reply = send(request, self.label)
        return json.loads(reply) if reply else None


def _segment(text: str) -> str:
    """Quote one segment of a path. A segment of dots alone is escaped too, or it would mean `.` or `..`."""
    return text.replace(".", "%2E") if text in (".", "..") else quote(text, safe="", errors="replace")


def send(request: urllib.request.Request, label: str) -> bytes:
    is_loopback = urlsplit(request.full_url).hostname in ("127.0.0.1", "localhost", "::1")
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({} if is_loopback else None))
    try:
        with opener.open(request, timeout=120) as reply:
            if "X-Stackstep-Warning" in reply.headers:
                _warn_once(json.loads(reply.headers["X-Stackstep-Warning"]))
            if reply.headers.get("Preference-Applied") == _ASYNC:
                raise _InBackground(json.load(reply)["message"])
            return bytes(reply.read())
    except urllib.error.HTTPError as error:
        if error.code == 303:  # urllib follows one only after GET and POST
            with error:
                return send(urllib.request.Request(error.headers["Location"]), "the deployment's bucket")
        refusal, after = _refusal(error, label), error.headers.get("Retry-After", "")
        if error.code in (429, 503):
            raise Throttled(label, error.code, int(after) if after.isdecimal() else 1) from None
        raise refusal from None
    except (OSError, HTTPException) as error:
        message = f"Cannot reach {label}: {getattr(error, 'reason', error)}."
        raise CommandError(message, Exit.REFUSED, code="unreachable") from None


@functools.cache
def _warn_once(warning: str) -> None:
    output.say(f"Warning: {warning}")


def _refusal(error: urllib.error.HTTPError, label: str) -> CommandError:
    status = Exit.BAD_INPUT if error.code in (400, 404, 413) else Exit.REFUSED
    with error:
        text = error.read().decode(errors="replace")
    try:
        document = json.loads(text)
        if "error" in document:
            problems = [Problem(e["code"], e["message"], e["file"], e["line"]) for e in document.get("errors", ())]
            return CommandError(str(document["error"]["message"]), status, error.code, problems=problems)
        text = document.get("message") or document["Message"]
    except (ValueError, LookupError, TypeError, AttributeError):
        text = text[:300]
    return CommandError(f"HTTP {error.code} from {label}: {text}", status, error.code)
