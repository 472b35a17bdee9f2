"""Spans as one HTML page, which runs no script and loads nothing."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import jinja2

from stackstep_cli.spans import Span, seconds

_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{{ stack }}: {{ execution.workflow }}</title>
<style>
  :root { color-scheme: light dark; --rule: #8884; }
  body { font: 14px system-ui, sans-serif; margin: 24px 48px 24px 24px; }
  h1 { font-size: 20px; margin: 0; overflow-wrap: anywhere; }
  p { white-space: pre-line; overflow-wrap: anywhere; }
  .row { display: grid; grid-template-columns: minmax(90px, 20%) 1fr; border-bottom: 1px solid var(--rule); }
  .name { padding: 4px 8px 4px 0; overflow: hidden; text-overflow: ellipsis; white-space: nowrap; }
  .track { position: relative; min-height: 26px; background: linear-gradient(90deg, var(--rule) 1px, #0000 0) 0 0 / {{ 100 * tick / total }}% 100%; }
  .tick { position: absolute; padding: 4px; white-space: nowrap; }
  .bar, .key { box-sizing: border-box; height: 20px; border-radius: 3px; font-size: 12px; line-height: 18px; color: #111; }
  .bar { position: absolute; min-width: 3px; text-indent: 3px; overflow: hidden; white-space: nowrap; border: 1px solid #0003; }
  .key { display: inline-block; padding: 0 8px; border: 1px solid #0003; }
  .operation { background: #9ecbf5; } .wait { background: #dfe3e6; } .failed { background: #f4a9a1; }
  .retry { background: repeating-linear-gradient(135deg, #fbe3a6 0 5px, #fff3d1 5px 10px); }
  .critical { box-shadow: 0 3px 0 #c2185b; }
</style>
<h1>{{ stack }}: {{ execution.workflow }} {{ execution.status }}, {{ "%.1f" % total }} s</h1>
<p>Execution {{ execution.id }}, started {{ execution.started_at }}. {{ execution.reason }}</p>
<p><span class="key operation">operation</span> <span class="key failed">failed</span> <span class="key retry">pause before a retry</span> <span class="key wait">wait</span> <span class="key wait critical">critical path</span></p>
<div class="row"><div></div><div class="track">
{% for n in range((total // tick) | int + 1) %}<span class="tick" style="left: {{ 100 * n * tick / total }}%">{{ "%g" % (n * tick) }} s</span>{% endfor %}
</div></div>
{% for instance, lanes in rows.items() %}
<div class="row"><div class="name" title="{{ instance }}">{{ instance }}</div><div class="track" style="height: {{ 26 * lanes | length + 2 }}px">
{% for lane in lanes %}{% set top = 26 * loop.index0 + 3 %}{% for span in lane %}
<div class="bar {{ span.kind }}{{ ' critical' if span.is_critical }}" title="{{ span.label }}, {{ '%.2f' % (span.end - span.start) }} s. {{ span.detail }}"
 style="top: {{ top }}px; left: {{ '%.3f' % (100 * (span.start - start) / total) }}%; width: {{ '%.3f' % (100 * (span.end - span.start) / total) }}%">{{ span.label if span.end - span.start > total / 22 }}</div>
{% endfor %}{% endfor %}
</div></div>
{% else %}<p>No instance had anything to do.</p>{% endfor %}
</html>
"""  # noqa: E501


def render(stack: str, execution: Mapping[str, Any], spans: Sequence[Span]) -> str:
    start = seconds(execution["started_at"])
    total = max([seconds(execution["ended_at"] or execution["started_at"]), *(span.end for span in spans)]) - start or 1
    unit = 10 ** math.floor(math.log10(total / 5))
    tick = next(unit * factor for factor in (1, 2, 5, 10) if total / (unit * factor) <= 10)
    rows: dict[str, list[list[Span]]] = {}
    for span in spans:  # those that overlap get lanes of their own
        lanes = rows.setdefault(span.instance, [])
        if (lane := next((lane for lane in lanes if lane[-1].end <= span.start), None)) is None:
            lanes.append(lane := [])
        lane.append(span)
    page = jinja2.Environment(autoescape=True, trim_blocks=True).from_string(_PAGE)
    return page.render(stack=stack, execution=execution, rows=rows, start=start, total=total, tick=tick)
