"""Makes the functions' AWS calls fail on purpose, as they sometimes do on AWS. Only a strict runtime takes rules."""

import fnmatch
import json
import random
import time
from collections.abc import Callable

from stackstep_local.functions import UNLIMITED, Account
from stackstep_local.moto_patches.messaging import accept_unheard
from stackstep_local.web import Request, Response, aws_error

_DELAY_SECONDS = 3


class Faults:
    def __init__(self, account: Account) -> None:
        self._account = account
        self._rules: list[tuple[str, str, float]] = []
        self._dice = random.Random()

    def __call__(self, request: Request) -> Response:
        """Take `{seed, concurrency, rules: [[service:Action, fault, probability]]}`, signed for `faults`."""
        given = json.loads(request.body)
        self._rules, self._dice = given["rules"], random.Random(given.get("seed"))
        self._account.limit = UNLIMITED if given.get("concurrency") is None else given["concurrency"]
        return Response(204)

    def serve(self, action: str, request: Request, service: Callable[[Request], Response]) -> Response:
        struck = (
            fault
            for pattern, fault, odds in self._rules
            if fnmatch.fnmatch(action, pattern) and self._dice.random() < odds
        )
        match next(struck, None):
            case "refuse":
                return aws_error(request, 400, "InjectedFault", "Refused on purpose")
            case "throttle":
                return aws_error(request, 503, "ThrottlingException", "Throttled on purpose")
            case "fail entries":
                return accept_unheard(request, failing=True)
            case "delay":
                time.sleep(_DELAY_SECONDS)
            case "lose reply":
                service(request)
                return aws_error(request, 500, "InternalFailure", "The reply was lost on purpose")
        return service(request)
