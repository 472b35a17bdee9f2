"""The bodies of requests."""

import dataclasses
import json
import uuid
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from aws_lambda_powertools.event_handler.openapi.params import Query
from pydantic import BaseModel, Field, model_validator

from stackstep.api.replies import uploaded
from stackstep.engine.changes.moves import MAX_MOVES
from stackstep.engine.stacks import revisions
from stackstep.formats import archive
from stackstep.formats.sources import Sources, Target, inside, is_url
from stackstep.model import labels, text
from stackstep.model.errors import InvalidInput, TooLarge, unknown
from stackstep.model.plugins import MAX_BUNDLE_BYTES
from stackstep.model.run import MAX_CONCURRENCY, MAX_RETRIES, MAX_TIMEOUT, Request
from stackstep.model.software import UNGROUPED, Config
from stackstep.model.stack import Stack
from stackstep.resources.registry import catalog_in
from stackstep.store.bucket import Bucket
from stackstep.store.stores import Stores

Seconds = Annotated[int, Field(ge=1, le=MAX_TIMEOUT)]
Depth = Annotated[str, Query(pattern="^([0-9]{1,9}|MAX)$")]
Name = Annotated[str, Field(min_length=1, max_length=1000)]
Digest = Annotated[str, Field(pattern="^([0-9a-f]{32})?$")]
_MAX_DEPLOYMENT_BYTES = 128 * 1024
_NO_ADOPT = (
    "Stackstep cannot adopt a stack. Create it from its template, and take over what is in EC2 already:"
    " stackstep up FILE --import NAME=ID"
)
_ACTIONS = ("suspend", "resume", "check", "cancel_update", "cancel_without_rollback")


class RunSettings(BaseModel):
    timeout: Seconds | None = None
    task_retries: Annotated[int, Field(ge=-1, le=MAX_RETRIES)] | None = None
    task_retry_interval: Annotated[float, Field(ge=0, le=MAX_TIMEOUT)] | None = None
    max_concurrency: Annotated[int, Field(ge=1, le=MAX_CONCURRENCY)] | None = None

    def settings(self) -> dict[str, Any]:
        return self.model_dump(include=set(RunSettings.model_fields))


class Template(BaseModel):
    """Heat's clients send keys that mean nothing here, so unknown ones pass."""

    template: str | dict[str, Any] | None = None
    template_name: str = Field("template", max_length=500)
    parameters: dict[str, Any] | None = None
    environment: str | dict[str, Any] | None = None
    environment_files: list[str] | None = None
    files: dict[str, str | dict[str, Any]] | None = None
    upload: uuid.UUID | None = None
    """From POST /uploads: a zip archive of the template's folder."""
    labels: dict[str, list[str]] = {}
    """For a blueprint's stack."""

    def sources(self, bucket: Bucket, stored_files: Mapping[str, bytes] | None = None) -> Sources:
        if self.template is None:
            raise InvalidInput("Send the template in 'template'. Stackstep fetches no URL.")
        files = {name: _text(content) for name, content in (self.files or {}).items()}
        for name in sorted({*(self.environment_files or ())} - files.keys()):
            if name not in (stored_files or {}):
                raise InvalidInput(f"The environment file '{name}' is not in 'files'.")
            files[name] = text.decode((stored_files or {})[name])
        environments = [(name, files[name]) for name in self.environment_files or ()]
        # Heat's client sends the files' content a second time, merged, in `environment`.
        if self.environment and not self.environment_files:
            environments.append(("environment", _text(self.environment)))
        given = Sources(
            self.template_name, _text(self.template), inputs=self.parameters or {}, environments=tuple(environments)
        )
        given = dataclasses.replace(given, labels=labels.gathered(labels.pairs_of(self.labels)))
        if self.upload:
            folder = archive.Archive(uploaded(bucket, str(self.upload)))
            return dataclasses.replace(given, read=folder.read, pack=lambda: folder.packed)
        encoded = {name: content.encode(errors="replace") for name, content in files.items()}
        within = [
            (str(archive.entry_name(name)), content, content.startswith(b"#!"))
            for name, content in encoded.items()
            if inside(name) == name or is_url(name)
        ]
        return dataclasses.replace(given, read=encoded.get, pack=lambda: archive.pack(within), files=encoded)


class StackSettings(Template, RunSettings):
    tags: str | list[str] | None = None
    timeout_mins: Annotated[int, Field(ge=0, le=MAX_TIMEOUT // 60)] | None = None
    disable_rollback: bool | None = None
    imports: dict[str, str] = {}
    """By instance, the id of what it takes over. The preview says how that must be tagged first."""

    def seconds(self) -> int | None:
        return self.timeout or (self.timeout_mins or 0) * 60 or None

    def tag_list(self) -> list[str]:
        return self.tags.split(",") if isinstance(self.tags, str) and self.tags else list(self.tags or ())


class NewStack(StackSettings):
    stack_name: str
    install: bool = True

    @model_validator(mode="before")
    @classmethod
    def _refuse_adoption(cls, body: Any) -> Any:
        """Like other unknown keys it would pass, and the create would make a twin of everything."""
        if isinstance(body, dict) and body.get("adopt_stack_data"):
            raise InvalidInput(_NO_ADOPT, code="unsupported")
        return body

    def target(self, stack_id: str) -> Target:
        return Target(stack_id, self.stack_name, self.seconds())

    def request(self) -> Request:
        if not self.install:
            return Request("create", imports=self.imports, **self.settings())
        return Request("install", rollback=self.disable_rollback is False, imports=self.imports, **self.settings())


class StackUpdate(StackSettings):
    clear_parameters: list[str] = []
    workflow_parameters: dict[str, Any] = {}
    moves: Annotated[dict[Name, Name], Field(max_length=MAX_MOVES)] = {}
    """By its old name, the new name of each resource or node that is to stay as it is."""
    digest: Digest = ""
    """That of the preview that was agreed to. A stale one is refused, and the update loses only what it listed.

    All zeros stand for any plan that loses nothing and asks nothing. The answer then has the plan.
    """

    def request(self, stack: Stack) -> Request:
        rollback = stack.rolls_back if self.disable_rollback is None else not self.disable_rollback
        settings: dict[str, Any] = self.settings() | {"timeout": self.seconds()}
        settings |= self.model_dump(include={"imports", "moves", "digest"})
        return Request("update", self.workflow_parameters, rollback=rollback, **settings)

    def over(self, stored: Sources, store: Stores) -> Sources:
        """The sources of a PATCH: the stored ones, with what this request gives laid over them."""
        old = {"template": stored.content, "template_name": stored.name}
        given = (self if self.template else self.model_copy(update=old)).sources(store.bucket, stored.files)
        return revisions.patched(
            catalog_in(store), stored, given, self.clear_parameters, is_new_template=bool(self.template)
        )


class Agreement(BaseModel):
    digest: Digest


class Protection(BaseModel, extra="forbid"):
    protected: bool
    node: str | None = None
    """Without it, the whole stack."""


class HealthMark(BaseModel, extra="forbid"):
    mark_unhealthy: bool
    resource_status_reason: str | None = None


class NewExecution(RunSettings, extra="forbid"):
    workflow: str
    parameters: dict[str, Any] = {}
    remove: bool = False
    rollback: bool = False
    force: bool = False
    dry_run: bool = False
    digest: Digest = ""
    """That of the dry run that was agreed to."""

    def request(self) -> Request:
        flags = self.model_dump(include={"remove", "rollback", "force", "digest"})
        return Request(self.workflow, self.parameters, **flags, **self.settings())


class ExecutionAction(BaseModel, extra="forbid"):
    action: Literal["cancel", "force-cancel", "retry-now", "stop-retrying"]


class StackAction(BaseModel, extra="allow"):
    def name(self) -> str:
        given = list(self.model_extra or ())
        if len(given) != 1:
            raise InvalidInput(f"The body has exactly one key, the action: {', '.join(_ACTIONS)}.")
        if given[0] not in _ACTIONS:
            raise InvalidInput(unknown("action", given[0], _ACTIONS))
        return given[0]


class NewTags(BaseModel, extra="forbid"):
    tags: list[str]


class ConfigValue(BaseModel, extra="allow"):
    """An input or an output."""

    name: str
    type: Literal["String", "Number", "CommaDelimitedList", "Json", "Boolean"] | None = None


class NewConfig(BaseModel):
    name: str = Field("", max_length=255)
    group: Annotated[str, Field(max_length=255)] | None = None
    config: str | dict[str, Any] | None = None
    options: dict[str, Any] | None = None
    inputs: list[ConfigValue] | None = None
    outputs: list[ConfigValue] | None = None

    def content(self) -> Config:
        inputs, outputs = (
            [each.model_dump(exclude_unset=True) for each in given or ()] for given in (self.inputs, self.outputs)
        )
        return Config(self.group or UNGROUPED, self.config or "", self.options or {}, inputs, outputs)


class DeploymentChange(BaseModel):
    config_id: str | None = None
    action: Annotated[str, Field(max_length=255)] | None = None
    status: Literal["IN_PROGRESS", "COMPLETE", "FAILED"] | None = None
    status_reason: str | None = None
    input_values: dict[str, Any] | None = None
    output_values: dict[str, Any] | None = None

    def changes(self) -> dict[str, Any]:
        """The fields that were given, under the names that the stored record uses."""
        given = {"config": self.config_id, "action": self.action, "status": self.status, "reason": self.status_reason}
        found = given | {"inputs": self.input_values, "outputs": self.output_values}
        if len(json.dumps(found)) > _MAX_DEPLOYMENT_BYTES:
            raise TooLarge(f"A deployment's values can have {_MAX_DEPLOYMENT_BYTES:,} bytes. Put more in its config.")
        return {name: value for name, value in found.items() if value is not None}


class NewDeployment(DeploymentChange):
    config_id: str
    server_id: str
    action: Annotated[str, Field(max_length=255)] = "INIT"


class NewUpload(BaseModel):
    size: Annotated[int, Field(ge=1, le=archive.MAX_PACKED_BYTES)]


class NewPlugin(BaseModel):
    yaml: str
    digest: Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
    """The SHA-256 of its bundle: a zip archive of the plugin and all that it needs."""
    size: Annotated[int, Field(ge=1, le=MAX_BUNDLE_BYTES)]
    python: str
    system: str
    machine: str


class NewBlueprint(BaseModel):
    upload: uuid.UUID
    main_file: str


class NewValue(BaseModel):
    value: str


class NewGrant(BaseModel):
    write: bool = False


def _text(content: str | dict[str, Any]) -> str:
    return content if isinstance(content, str) else json.dumps(content, indent=1, ensure_ascii=False)
