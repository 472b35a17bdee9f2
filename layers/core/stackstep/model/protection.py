"""What of a stack is protected: all of it, or some of its nodes."""

from typing import NamedTuple


class Protection(NamedTuple):
    is_whole: bool = False
    nodes: tuple[str, ...] = ()

    def over(self, node: str) -> str | None:
        """The protected node that this one is, or is inside. That of a nested template or a group covers its own."""
        return next((each for each in self.nodes if f"{node}/".startswith(f"{each}/")), None)

    def covers(self, node: str) -> bool:
        return self.is_whole or self.over(node) is not None
