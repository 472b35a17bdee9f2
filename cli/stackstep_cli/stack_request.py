"""The request that `up` sends and `plan` previews, and the options that both take for it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from stackstep.model.errors import StalePlan
from stackstep.model.run import ANY_HARMLESS_PLAN
from stackstep_cli import plans
from stackstep_cli.client import Client
from stackstep_cli.errors import CommandError, Exit
from stackstep_cli.options import AllowUrls, Common, Environments, Inputs, Parameters, Rollback, RunOptions

if TYPE_CHECKING:
    from stackstep_cli.files import Project


@dataclass(frozen=True)
class StackOptions:
    inputs: Inputs = None
    environments: Environments = None
    tags: Annotated[list[str] | None, Option("--tag", metavar="TAG", help="A tag for the stack.")] = None
    no_install: Annotated[bool, Option("--no-install", help="Only store a new stack.")] = False
    rollback: Rollback = False
    parameters: Parameters = None
    existing: Annotated[
        bool, Option("--existing", help="In an update, keep the inputs and environments that are not given.")
    ] = False
    allow_urls: AllowUrls = False
    labels: Annotated[
        list[str] | None, Option("--label", metavar="KEY=VALUE", help="A label for a blueprint's stack.")
    ] = None
    hooks: Annotated[
        list[str] | None,
        Option("--hook", metavar="NODE=HOOK", help="Wait for approval at a point such as pre-create or post-update."),
    ] = None
    imports: Annotated[
        list[str] | None,
        Option("--import", metavar="NODE=ID", help="Take over a machine, port, volume, address, group or network."),
    ] = None
    moves: Annotated[
        list[str] | None,
        Option("--move", metavar="OLD=NEW", help="The files have renamed or moved a resource or a node: keep it."),
    ] = None

    def project(self, file: Path, common: Common, stack: str | None = None) -> "Project":
        from stackstep_cli.files import Project
        from stackstep_cli.registry import TargetRegistry

        kept = None
        if self.existing and stack:
            client = common.connect()
            kept = {part: client.get("stacks", stack, part) for part in ("environment", "files")}
        return Project(
            file,
            self.inputs or (),
            self.environments or (),
            kept,
            registry=TargetRegistry(common, stack),
            labels=self.labels or (),
            allow_urls=self.allow_urls,
            hooks=self.hooks or (),
            is_checked_later=bool(stack),
        )


class StackRequest:
    def __init__(
        self, client: Client, stack: str | None, project: "Project", given: StackOptions, options: RunOptions
    ) -> None:
        """Without a stack's name, it can only be previewed."""
        from stackstep_cli.files import read_values

        self._client, self._stack, self._definition = client, stack or "plan", project.definition
        imports = _pairs(given.imports, "--import", "NODE=ID")
        found = client.find_stack(stack) if stack else None
        if found and given.no_install:
            raise CommandError(
                f"The stack {stack} exists already, and --no-install only stores a new one.", Exit.REFUSED
            )
        if given.parameters and not found:
            raise CommandError(f"There is no stack {self._stack} to update, and -p is for updates.")
        moves = _pairs(given.moves, "--move", "OLD=NEW")
        if moves and not found:
            raise CommandError(f"There is no stack {self._stack} to move anything in. Leave out --move to create it.")
        self.is_update = found is not None
        self._method = "PATCH" if given.existing else "PUT"
        self._body = project.request_body(client) | options.body()
        self._body |= {"disable_rollback": not given.rollback, "imports": imports}
        if found:
            self._body["tags"] = list(dict.fromkeys([*found["tags"], *(given.tags or ())]))
            self._body["workflow_parameters"] = read_values(given.parameters or (), as_yaml=True)
            self._body["moves"] = moves
        else:
            self._body |= {"stack_name": self._stack, "tags": given.tags, "install": not given.no_install}

    def preview(self, *, save: bool = False) -> dict[str, Any]:
        """The plan. It raises what would refuse the request outright."""
        path = ("stacks", self._stack, "preview") if self.is_update else ("stacks", "preview")
        method, query = self._method if self.is_update else "POST", {"save": "true" if save else None}
        plan = self._with_file_warnings(self._client.request(method, *path, body=self._body, query=query))
        if not self.is_update:
            changes = plans.creations(self._definition, plan, [each["name"] for each in plan.get("imports", ())])
            return plan | {"changes": changes, "other_changes": [] if changes else ["outputs"]}
        return plan

    def update_if_harmless(self) -> dict[str, Any] | None:
        """Start the update and show its plan, unless that needs agreement. The service then plans only once."""
        body = self._body | {"digest": ANY_HARMLESS_PLAN}
        try:
            answer = self._client.request(self._method, "stacks", self._stack, body=body)
        except CommandError as error:
            if error.problems[0].code != StalePlan.code:
                raise
            return None
        if "plan" in answer:  # there is none if an earlier copy of the request has started the update
            plans.announce(self._with_file_warnings(answer["plan"]))
        return dict(answer["execution"])

    def _with_file_warnings(self, plan: dict[str, Any]) -> dict[str, Any]:
        """Some warnings depend on the stack or the account, so only the service can give them."""
        unseen = [warning for warning in plan["file_warnings"] if warning not in self._definition.warnings]
        return plan | {"warnings": [*plan.get("warnings", ()), *unseen]}

    def send(self, agreed: dict[str, str]) -> dict[str, Any]:
        """Start the workflow, and give its execution."""
        path = ("stacks", self._stack) if self.is_update else ("stacks",)
        answer = self._client.request(self._method if self.is_update else "POST", *path, body=self._body | agreed)
        return dict(answer["execution"])


def _pairs(given: Sequence[str] | None, flag: str, form: str) -> dict[str, str]:
    found: dict[str, str] = {}
    for item in given or ():
        name, _, value = (part.strip() for part in item.rpartition("="))
        if not (name and value):
            raise CommandError(f"{flag} takes {form}, and '{item}' is not.")
        if found.setdefault(name, value) != value:
            raise CommandError(f"{flag} gives {name} two values: {found[name]} and {value}.")
    return found
