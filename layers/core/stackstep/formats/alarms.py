"""Refuses an alarm that would leave out some of its machines, alike for both formats."""

import math
from collections.abc import Callable

from stackstep.formats.document import Place
from stackstep.formats.sources import Sources, Target
from stackstep.model.alarm_coverage import most_machines
from stackstep.model.alarm_rules import MAX_MACHINES, too_many
from stackstep.model.definition import Definition
from stackstep.model.traits import Trait


def check_coverage(
    definition: Definition, sources: Sources, target: Target | None, place_of: Callable[[str], Place]
) -> None:
    """As with a property that cannot be done as written, a stack that has such an alarm already may keep it."""
    previous = target.previous if target else None
    for alarm in definition.nodes.values():
        most = most_machines(definition, alarm) if alarm.is_a(Trait.ALARM) else 0
        if most <= MAX_MACHINES:
            continue
        place, cause = place_of(alarm.name), too_many("any number" if math.isinf(most) else math.ceil(most))
        before = previous.nodes.get(alarm.name) if previous else None
        if sources.is_checked_later or (previous and before and most_machines(previous, before) > MAX_MACHINES):
            place.warn(f"Only a stack that has this already may keep it. {cause}")
        else:
            place.findings.note(place.error(cause, "unsupported"))
