"""The bodies of requests."""

import json
import uuid
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from stackstep.formats.sources import Sources, Target
from stackstep.model.errors import InvalidInput
from stackstep.model.records import MAX_TIMEOUT, Request

Seconds = Annotated[int, Field(ge=1, le=MAX_TIMEOUT)]


class RunSettings(BaseModel):
    timeout: Seconds | None = None
    task_retries: Annotated[int, Field(ge=-1, le=1_000_000)] | None = None
    task_retry_interval: Annotated[float, Field(ge=0, le=MAX_TIMEOUT)] | None = None

    def settings(self) -> dict[str, Any]:
        return self.model_dump(include=set(RunSettings.model_fields))


class Template(BaseModel):
    """Heat's clients send keys that mean nothing here, so unknown ones pass."""

    template: str | dict[str, Any] | None = None
    template_url: str | None = None
    template_name: str = Field("template", max_length=500)
    parameters: dict[str, Any] | None = None
    environment: str | dict[str, Any] | None = None
    environment_files: list[str] | None = None
    files: dict[str, str | dict[str, Any]] | None = None

    def sources(self) -> Sources:
        if self.template is None:
            raise InvalidInput("Send the template in 'template'. Stackstep fetches no URL.")
        files = {name: _text(content) for name, content in (self.files or {}).items()}
        if missing := set(self.environment_files or ()) - set(files):
            raise InvalidInput(f"The environment file '{min(missing)}' is not in 'files'.")
        environments = [("environment", _text(self.environment))] if self.environment else []
        environments += [(name, files[name]) for name in self.environment_files or ()]
        return Sources(
            self.template_name,
            _text(self.template),
            lambda name: files[name].encode(errors="replace") if name in files else None,
            self.parameters or {},
            tuple(environments),
        )


class NewStack(Template, RunSettings):
    stack_name: str
    tags: str | list[str] | None = None
    timeout_mins: Annotated[int, Field(ge=0, le=MAX_TIMEOUT // 60)] | None = None
    disable_rollback: bool | None = True
    install: bool = True

    def target(self) -> Target:
        return Target(str(uuid.uuid4()), self.stack_name, self.timeout or (self.timeout_mins or 0) * 60 or None)

    def request(self) -> Request:
        if self.disable_rollback is False:
            raise InvalidInput("Stackstep does not roll back a failed stack. Leave out disable_rollback.")
        return Request("install" if self.install else "create", **self.settings())

    def tag_list(self) -> list[str]:
        return self.tags.split(",") if isinstance(self.tags, str) and self.tags else list(self.tags or ())


class NewExecution(RunSettings):
    model_config = ConfigDict(extra="forbid")

    workflow: str
    parameters: dict[str, Any] = {}
    remove: bool = False

    def request(self) -> Request:
        return Request(self.workflow, self.parameters, remove=self.remove, **self.settings())


class ExecutionAction(BaseModel):
    model_config = ConfigDict(extra="forbid")

    action: Literal["cancel", "force-cancel"]


class NewValue(BaseModel):
    value: str


def _text(content: str | dict[str, Any]) -> str:
    return content if isinstance(content, str) else json.dumps(content, indent=1)
