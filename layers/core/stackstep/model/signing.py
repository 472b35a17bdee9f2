"""Signed URLs. All of one is in the path, with no query, so it is safe unquoted in a shell."""

import hashlib
import hmac
import re
from dataclasses import dataclass, replace

from stackstep.model.errors import Forbidden, WrongMethod

FAR_FUTURE = 4102444800  # 2100-01-01: such a URL ends with its resource, not with time
REFUSAL = "This URL is not valid: it was changed, has expired, or its resource is deleted."
_PATH = re.compile(
    r"/signals/(?P<stack>[0-9a-f-]{36})/(?P<kind>[a-z]+)/(?P<subject>[\w.~-]{1,200})"
    r"/(?P<expires>[1-9][0-9]{0,11})/(?P<signature>[0-9a-f]{64})",
    re.ASCII,
)


@dataclass(frozen=True)
class Grant:
    """What a signed URL allows: one HTTP method, on one subject of one stack, until it expires."""

    method: str
    stack: str
    kind: str
    subject: str
    expires: int = FAR_FUTURE

    @property
    def owner(self) -> str:
        """The channel, host or slot that the subject names."""
        return self.subject.partition(".")[0]

    @property
    def detail(self) -> str:
        """Which member, enrolment or lease of that it names, if any."""
        return self.subject.partition(".")[2]

    def signature(self, key: str) -> str:
        return hmac.new(key.encode(), f"{self.method}\n{self._unsigned_path}".encode(), hashlib.sha256).hexdigest()

    def path(self, key: str) -> str:
        return f"{self._unsigned_path}/{self.signature(key)}"

    def verify(self, signature: str, key: str, now: float) -> None:
        """Raise Forbidden for a bad signature, and WrongMethod if the signature is good for another method."""
        methods = dict.fromkeys((self.method, "GET", "PUT", "POST"))
        signed = (each for each in methods if hmac.compare_digest(signature, replace(self, method=each).signature(key)))
        allowed = next(signed, None)
        if allowed is None or now > self.expires:
            raise Forbidden(REFUSAL)
        if allowed != self.method:
            raise WrongMethod(self.method, allowed)

    @property
    def _unsigned_path(self) -> str:
        return f"/signals/{self.stack}/{self.kind}/{self.subject}/{self.expires}"


def parse(method: str, path: str) -> tuple[Grant, str]:
    """What a request claims to be granted, and its signature."""
    found = _PATH.fullmatch(path)
    if not found:
        raise Forbidden(REFUSAL)
    return Grant(method, found["stack"], found["kind"], found["subject"], int(found["expires"])), found["signature"]
