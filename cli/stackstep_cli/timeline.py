"""An execution's spans as a chart, which the console and `stackstep timeline` both draw."""

import math
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from stackstep_cli import spans
from stackstep_cli.spans import Span, seconds

_LANE_PIXELS = 26
_KEYS = (
    *(("operation", "operation"), ("failed", "failed"), ("retry", "pause before a retry")),
    *(("wait", "wait"), ("wait critical", "critical path")),
)


def spans_of(
    execution: Mapping[str, Any], events: Iterable[Mapping[str, Any]], instances: Sequence[Mapping[str, Any]]
) -> list[Span]:
    """The spans of the execution's own events, with the critical path marked."""
    waiters = {
        each["id"] for each in instances if each["type"].endswith(("::SwiftSignal", "::WaitCondition", "::Delay"))
    }
    found = spans.of_events(events, waiters, now=0 if execution["ended_at"] else time.time())
    spans.mark_critical_path(found, instances)
    return found


def chart(execution: Mapping[str, Any], found: Sequence[Span]) -> dict[str, Any]:
    """Rows of bars. Their `left` and `width`, and the `tick`, are shares of the whole time."""
    start = seconds(execution["started_at"])
    total = max([seconds(execution["ended_at"] or execution["started_at"]), *(span.end for span in found)]) - start or 1
    unit = 10 ** math.floor(math.log10(total / 5))
    tick = next(unit * factor for factor in (1, 2, 5, 10) if total / (unit * factor) <= 10)
    ends: dict[str, list[float]] = {}
    bars: dict[str, list[dict[str, Any]]] = {}
    for span in found:  # those that overlap get lanes of their own
        lanes, length = ends.setdefault(span.instance, []), span.end - span.start
        lane = next((number for number, end in enumerate(lanes) if end <= span.start), len(lanes))
        lanes[lane : lane + 1] = [span.end]
        bars.setdefault(span.instance, []).append(
            {
                "kind": span.kind,
                "is_critical": span.is_critical,
                "label": span.label if length > total / 22 else "",
                "title": f"{span.label}, {length:.2f} s. {span.detail}".strip(),
                "top": _LANE_PIXELS * lane + 3,
                "left": round((span.start - start) / total, 5),
                "width": round(length / total, 5),
            }
        )
    return {
        "seconds": total,
        "tick": tick / total,
        "ticks": [f"{number * tick:g} s" for number in range(int(total // tick) + 1)],
        "keys": _KEYS,
        "rows": [{"instance": name, "height": _LANE_PIXELS * len(ends[name]) + 2, "bars": bars[name]} for name in bars],
        "critical_path": list(dict.fromkeys(span.instance for span in found if span.is_critical)),
    }
