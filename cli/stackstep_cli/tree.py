"""The command tree."""

from collections.abc import Callable, Mapping
from typing import Annotated

import typer

from stackstep_cli import options, output
from stackstep_cli.commands import (
    catalog,
    diagnosis,
    imports,
    letting_go,
    local,
    notifications,
    pictures,
    reading,
    secrets,
    signals,
    snapshots,
    state,
    steering,
    tags,
    templates,
    validate,
    workflows,
)

Commands = Mapping[str, Callable[..., None]]

_SUMMARY = "Brings up and takes down multi-machine applications on AWS, with no manager to run."
_COMMANDS: Commands = {
    "up": templates.up,
    "apply": templates.apply,
    "plan": templates.plan,
    "run": workflows.run,
    "down": workflows.down,
    "cancel": workflows.cancel,
    "retry": workflows.retry,
    "drift": diagnosis.drift,
    "protect": workflows.protect,
    "forget": letting_go.forget,
    "abandon": letting_go.abandon,
    "approve": steering.approve,
    "mark-unhealthy": steering.mark_unhealthy,
    "alarm": steering.alarm,
    "validate": validate.validate,
    "ui": pictures.ui,
    "graph": pictures.graph,
    "timeline": pictures.timeline,
    "stacks": reading.stacks,
    "show": reading.show,
    "instances": reading.instances,
    "outputs": reading.outputs,
    "capabilities": reading.capabilities,
    "events": reading.events,
    "executions": reading.executions,
    "signals": signals.signals,
    "hooks": steering.hooks,
    "waits": diagnosis.waits,
    "logs": diagnosis.logs,
    "doctor": diagnosis.doctor,
    "watch": notifications.watch,
    "agent-command": signals.agent_command,
}
_GROUPS: Mapping[str, tuple[str, Commands]] = {
    "catalog": (
        "Say which EC2 image, instance type or subnet a template's name means.",
        {
            "list": catalog.list_entries,
            "set": catalog.set_entry,
            "remove": catalog.remove_entry,
            "suggest": catalog.suggest,
        },
    ),
    "secrets": (
        "Keep the secrets that blueprints read with get_secret.",
        {
            "list": secrets.list_secrets,
            "set": secrets.set_secret,
            "remove": secrets.remove_secret,
            "grant": secrets.grant_secret,
            "revoke": secrets.revoke_secret,
            "grants": secrets.list_grants,
        },
    ),
    "plugins": (
        "Keep the Cloudify plugins that blueprints import.",
        {"list": imports.list_plugins, "add": imports.add_plugin, "remove": imports.remove_plugin},
    ),
    "blueprints": (
        "Keep the blueprints that others import, or install as components.",
        {"list": imports.list_blueprints, "add": imports.add_blueprint, "remove": imports.remove_blueprint},
    ),
    "snapshots": (
        "Keep a stack's definition and its volumes' data, and go back to them.",
        {
            "create": snapshots.create_snapshot,
            "list": snapshots.list_snapshots,
            "show": snapshots.show_snapshot,
            "restore": snapshots.restore_snapshot,
            "delete": snapshots.delete_snapshot,
        },
    ),
    "tags": (
        "Read and change the tags of a stack or an instance.",
        {
            "list": tags.list_tags,
            "add": tags.add_tags,
            "remove": tags.remove_tags,
            "set": tags.set_tags,
            "clear": tags.clear_tags,
        },
    ),
    "notifications": (
        "Look after the delivery of notifications.",
        {"status": notifications.status, "replay": notifications.replay},
    ),
    "state": ("Restore Stackstep's own records.", {"restore": state.restore}),
    "local": (
        "Run Stackstep on this machine, with no AWS account.",
        {"start": local.start, "stop": local.stop, "status": local.status, "health": local.health},
    ),
}


def build(first_word: str = "") -> typer.Typer:
    """If the first word names a command or a group, the tree has only that, since building all is slow."""
    names = [first_word] if first_word in _COMMANDS or first_word in _GROUPS else [*_COMMANDS, *_GROUPS]
    app = _group(_SUMMARY, {name: _COMMANDS[name] for name in names if name in _COMMANDS})
    app.callback()(options.with_groups(_before_command))
    for name in names:
        if name in _GROUPS:
            app.add_typer(_group(*_GROUPS[name]), name=name)
    return app


def _group(summary: str, commands: Commands) -> typer.Typer:
    group = typer.Typer(
        help=summary,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["--help", "-h"]},
    )
    for name, command in commands.items():
        group.command(name)(options.with_groups(command))
    return group


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        output.show(f"stackstep {version('stackstep')}")
        raise typer.Exit


def _before_command(
    common: options.Common,
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    options.leading[0] = common
