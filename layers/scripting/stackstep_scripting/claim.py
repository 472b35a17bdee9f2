"""The jobs that a runner was given at once. Short ones are reported together, and a slow one holds up no other."""

from __future__ import annotations

import json
import time
from typing import Any

from stackstep_scripting.link import Link, Refused

START_SECONDS = 1.0
"""A job that has not started this long after its claim goes back, for a cancel or a free runner to find."""
_REPORT_BYTES = 200_000
_READS = ("describe", "read", "list", "relationships")


class Claim:
    def __init__(self, link: Link, answer: dict[str, Any]) -> None:
        self._link = link
        self._unstarted: list[dict[str, Any]] = [answer["job"], *answer.get("more", ())] if answer["job"] else []
        self._reports: list[dict[str, Any]] = []
        self._since = time.monotonic()
        self.size = len(self._unstarted)
        self.started = self._report_bytes = 0

    def take(self) -> dict[str, Any] | None:
        """The job to run now, if any."""
        is_spent = time.monotonic() > self._since + START_SECONDS or self._report_bytes > _REPORT_BYTES
        if not self._unstarted or (self.started and is_spent):
            return None
        self.started += 1
        return self._unstarted.pop(0)

    def note(self, report: dict[str, Any]) -> None:
        self._reports.append(report)
        self._report_bytes += len(json.dumps(report))

    def ask(self, do: str, **fields: Any) -> Any:
        """A request of the running job. One that shows the job to be slow, or that writes, ends the claim first."""
        if do not in _READS and (self._reports or self._unstarted):
            self._send("report")
        return self._link.ask(do, **fields)

    def renew(self, *, is_last: bool) -> Claim:
        """Report, and ask for as many jobs as would have taken half of the time that a claim has."""
        pace = (time.monotonic() - self._since) / self.started
        return Claim(self._link, self._send("next", last=is_last, room=max(1, int(START_SECONDS / 2 / pace))))

    def _send(self, do: str, **fields: Any) -> Any:
        reports, self._reports = self._reports, []
        fields["unstarted"], self._unstarted = [job["id"] for job in self._unstarted], []
        *earlier, last = reports or [{}]
        if earlier:
            try:
                return self._link.ask(do, **last, earlier=earlier, **fields)
            except Refused:  # send each by itself, to find the one at fault
                for report in earlier:
                    self._send_one("report", report)
        return self._send_one(do, last, **fields)

    def _send_one(self, do: str, report: dict[str, Any], **fields: Any) -> Any:
        try:
            return self._link.ask(do, **report, **fields)
        except Refused as refusal:
            result = {"ending": "abort", "message": f"The script's result was refused: {refusal}"}
            return self._link.ask(do, **{**report, "changes": [], "result": result}, **fields)
