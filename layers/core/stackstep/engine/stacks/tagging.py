"""Nova's four writes to a set of tags. Each is one conditional write, so concurrent ones lose nothing."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from stackstep.engine.cloud import Cloud
from stackstep.engine.stacks import aws_tags
from stackstep.model import tags as rules
from stackstep.model.errors import Conflict, InvalidInput, NotFound
from stackstep.model.instance import Instance
from stackstep.model.lifecycle import State
from stackstep.model.records import Event, Subject
from stackstep.model.stack import Stack

_SETTLED = (State.CREATED, State.CONFIGURED, State.STARTED, State.STOPPED)
"""As in Nova, what is being built or deleted takes no tags."""


@dataclass(frozen=True)
class Tagged:
    cloud: Cloud
    stack_id: str
    subject: Instance | Stack

    def add(self, tag: str) -> bool:
        """False if it was there already."""

        def with_it(held: list[str]) -> list[str] | None:
            if rules.check(tag) in held:
                return None
            if len(held) >= rules.MAX_TAGS:
                raise InvalidInput(f"There can be at most {rules.MAX_TAGS} tags.")
            return [*held, tag]

        return self._write(with_it)

    def remove(self, tag: str) -> None:
        if not self._write(lambda held: [other for other in held if other != tag] if tag in held else None):
            raise self.lacks(tag)

    def replace(self, tags: Sequence[str]) -> list[str]:
        checked = rules.check_all(tags)
        self._write(lambda held: checked)
        return sorted(checked)

    def lacks(self, tag: str) -> NotFound:
        name = self.subject.name if isinstance(self.subject, Stack) else self.subject.id
        return NotFound(f"{name} has no tag '{tag}'.")

    def _write(self, change: Callable[[list[str]], list[str] | None]) -> bool:
        has_declined = False

        def apply(latest: Subject) -> bool:
            nonlocal has_declined
            if isinstance(latest, Instance) and latest.state not in _SETTLED:
                raise Conflict(f"The tags of {latest.id} cannot be changed while it is {latest.state}.")
            if isinstance(latest, Stack) and latest.purge_began:
                raise Conflict(f"The tags of {latest.name} cannot be changed: it is removed.")
            changed = change(latest.tags)
            if changed is not None:
                latest.retag(changed)
            has_declined = changed is None
            return not has_declined

        store = self.cloud.store
        written: Subject | None
        if isinstance(self.subject, Stack):
            if written := store.stacks.mutate(self.subject, apply):
                aws_tags.start_spreading(self.cloud, written)
        else:
            written = store.instances.mutate(self.stack_id, self.subject, apply)
        if written:
            said = f"Tags are now: {', '.join(sorted(written.tags))}" if written.tags else "It now has no tags"
            instance = written.id if isinstance(written, Instance) else None
            stack = written if isinstance(written, Stack) else store.stacks.get(self.stack_id)
            if stack:
                store.events.mention(stack, Event("tags", said, instance=instance))
        elif not has_declined:
            raise NotFound(f"{self.subject.id} has just been removed.")
        return written is not None
