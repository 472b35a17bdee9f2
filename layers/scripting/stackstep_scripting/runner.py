"""Takes a slot's jobs, one after another."""

from __future__ import annotations

import contextlib
import json
import math
import os
import sys
import time

from stackstep_scripting.job_files import clear_after_a_crash, roots_removed_after
from stackstep_scripting.link import Claim, Dismissed, Link
from stackstep_scripting.reboots import Host
from stackstep_scripting.supervisor import Site, run_job
from stackstep_scripting.workspace_folder import Folder

_YOUNG_SECONDS = 20
"""After this long an invocation hands over to a new one, so that every job has nearly all of Lambda's time."""
_REPORT_SECONDS = 10
_POLL_SECONDS = 1
_INHERITED = (
    *("PATH", "LANG", "TZ", "LD_LIBRARY_PATH", "AWS_REGION", "AWS_DEFAULT_REGION", "AWS_ENDPOINT_URL"),
    *("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_EC2_METADATA_DISABLED"),
    *("AWS_CONTAINER_CREDENTIALS_FULL_URI", "AWS_CONTAINER_AUTHORIZATION_TOKEN"),
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",  # a build's, from which SDKs renew its credentials
)


def inherited_environment() -> dict[str, str]:
    return {name: os.environ[name] for name in _INHERITED if name in os.environ}


def serve_in_lambda(url: str, seconds_left: float) -> int:
    environment = inherited_environment()
    if "STACKSTEP_SCRATCH" in os.environ:
        clear_after_a_crash(os.environ["STACKSTEP_SCRATCH"])
    site = Site(environment, time.monotonic() + seconds_left - _REPORT_SECONDS, os.environ.get("STACKSTEP_SCRATCH"))
    return serve(Link(url), site, time.monotonic() + _YOUNG_SECONDS)


def serve_on_host() -> None:
    """Started by the agent, with the URL in the environment. Scripts get the rest of that, and may leave daemons."""
    url, state = os.environ.pop("STACKSTEP_JOBS_URL"), sys.argv[2:]
    serve(Link(url), Site(dict(os.environ), keeps_daemons=True, host=Host(state[0]) if state else None))


def serve(link: Link, site: Site, last_start: float = math.inf, patience: float = 0) -> int:
    """Run jobs until there is none, and return how many that was. `patience` is how long to wait for one."""
    count, must_end = 0, False
    with contextlib.suppress(Dismissed), Folder.all_removed_after(), roots_removed_after():
        claim = _wait_for_jobs(link, Claim(link, link.ask("next")), patience)
        while claim.size:
            while job := claim.take():
                print(
                    json.dumps({"message": "Running", **{key: job[key] for key in ("stack", "execution", "operation")}})
                )
                claim.note(run_job(claim, job, site))
                count += 1
                must_end = site.host is not None and site.host.is_going_down()
                if must_end:
                    break
            claim = claim.renew(is_last=must_end or time.monotonic() > last_start)
            claim = _wait_for_jobs(link, claim, patience)
    return count


def _wait_for_jobs(link: Link, claim: Claim, patience: float) -> Claim:
    give_up = time.monotonic() + patience
    while claim.may_wait:
        time.sleep(_POLL_SECONDS)
        claim = Claim(link, link.ask("next", last=time.monotonic() > give_up))
    return claim
