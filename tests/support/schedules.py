"""How many seeded schedules each fault test runs, and a count of the faults that struck."""

import collections
import os

import pytest

from tests.support.hostile import STRUCK

TOTAL = int(os.environ.get("SCHEDULES", "0"))
"""`make faults` sets it. Without it, each test runs a few."""


def schedules(percent, *, quick):
    """The seeds of a test that has this share of the total. The shares add up to 100."""
    return range(max(quick, -(-TOTAL * percent // 100)))


@pytest.fixture(autouse=True)
def _note_faults(record_property):
    before = STRUCK.copy()
    yield
    if TOTAL and before != STRUCK:
        record_property("faults", dict(STRUCK - before))


def pytest_terminal_summary(terminalreporter):
    noted = (dict(getattr(report, "user_properties", ())) for report in terminalreporter.stats.get("", ()))
    counts = [each["faults"] for each in noted if "faults" in each]
    if counts:
        terminalreporter.section(f"faults that struck, in {len(counts):,} schedules")
        for fault, count in sum(map(collections.Counter, counts), collections.Counter()).most_common():
            terminalreporter.line(f"{count:9,} {fault}")
