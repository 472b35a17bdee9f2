"""An execution's chart as one HTML page, which runs no script and loads nothing. It has the console's styles."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jinja2

_STYLES = Path(__file__).with_name("console") / "static"
_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{{ stack }}: {{ execution.workflow }}</title>
<style>{{ styles | safe }}</style>
<main>
<h1>{{ stack }}: {{ execution.workflow }} {{ execution.status }}, {{ "%.1f" % seconds }} s</h1>
<p class="muted text">Execution {{ execution.id }}, started {{ execution.started_at }}. {{ execution.reason }}</p>
<section class="card">
<div class="keys">{% for kind, label in keys %}<span class="key {{ kind }}">{{ label }}</span>{% endfor %}</div>
<div class="timeline" style="--tick: {{ 100 * tick }}%">
<div class="lanes"><div></div><div class="track">
{% for label in ticks %}<span class="tick" style="left: {{ 100 * loop.index0 * tick }}%">{{ label }}</span>{% endfor %}
</div></div>
{% for row in rows %}
<div class="lanes"><div class="name" title="{{ row.instance }}">{{ row.instance }}</div>
<div class="track" style="height: {{ row.height }}px">
{% for bar in row.bars %}
<div class="bar {{ bar.kind }}{{ ' critical' if bar.is_critical }}" title="{{ bar.title }}"
 style="top: {{ bar.top }}px; left: {{ 100 * bar.left }}%; width: {{ 100 * bar.width }}%">{{ bar.label }}</div>
{% endfor %}
</div></div>
{% else %}<p>No instance had anything to do.</p>{% endfor %}
</div>
{% if rows %}<p><span class="muted">Critical path:</span> {{ critical_path | join(" → ") }}</p>{% endif %}
</section>
</main>
</html>
"""


def render(stack: str, execution: Mapping[str, Any], chart: Mapping[str, Any]) -> str:
    styles = "".join((_STYLES / name).read_text("utf-8") for name in ("theme.css", "timeline.css"))
    page = jinja2.Environment(autoescape=True, trim_blocks=True).from_string(_PAGE)
    return page.render(chart, stack=stack, execution=execution, styles=styles)
