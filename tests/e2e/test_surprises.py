"""Nothing is destroyed without a word, and what a command says is so."""

import os
import pty
import subprocess

from tests.support.blueprints import blueprint, node, python
from tests.support.runtime import until
from tests.support.templates import hot, resource, server


def on_a_terminal(runtime, *words, answer):
    """The exit status and standard error of a command whose questions get that answer."""
    terminal, program_side = pty.openpty()
    os.write(terminal, f"{answer}\n".encode())
    done = subprocess.run(
        runtime.command(*words),
        env=runtime.environment,
        stdin=program_side,
        capture_output=True,
        text=True,
        check=False,
    )
    os.close(terminal), os.close(program_side)
    return done.returncode, done.stderr


def test_a_forgotten_input_that_deletes_servers_asks_on_a_terminal_and_needs_yes_off_one(runtime, name, write):
    def running():
        return sum(machine["State"]["Name"] == "running" for machine in runtime.machines(name))

    group = resource("OS::Heat::ResourceGroup", count={"get_param": "size"}, resource_def=server())
    up = ("up", write(hot({"workers": group}, parameters={"size": {"type": "number", "default": 1}})), "-s", name)
    runtime.cli(*up, "-i", "size=3")
    status, said = on_a_terminal(runtime, *up, answer="n")
    assert "The input size was left out" in said and "--existing" in said
    assert (status, running()) == (2, 3)
    assert "no instance changes" in runtime.cli(*up, "--existing").stderr
    said = runtime.cli(*up, expect=2).stderr
    assert (said.count("The input size was left out, so it goes back from 3 to its default, 1."), running()) == (1, 3)
    runtime.cli(*up, "--yes")
    assert running() == 1


def test_removing_a_secret_names_the_stacks_that_use_it(runtime, name, write):
    runtime.cli("secrets", "set", name, "s3cret")
    runtime.cli(
        "up", write(blueprint({"n": node(stop=python("pass", inputs={"a": {"get_secret": name}}))})), "-s", name
    )
    status, said = on_a_terminal(runtime, "secrets", "remove", name, answer="n")
    assert (status, said.count(name) > 1, name in runtime.cli("secrets", "list").stdout) == (2, True, True)
    assert runtime.cli("secrets", "remove", name, expect=2).stderr.count(name) > 1
    runtime.cli("secrets", "remove", name, "--yes")
    assert name not in runtime.cli("secrets", "list").stdout


def test_retry_and_plan_say_which_script_runs(runtime, name, write, tmp_path):
    (script := tmp_path / "create.sh").write_text("exit 1\n")
    (tmp_path / "other.sh").write_text("true\n")
    path = write(blueprint({"n": node(create="create.sh"), "other": node(create="other.sh")}))
    runtime.cli("up", path, "-s", name, "--task-retries", "0", expect=1)
    script.write_text("true\n")
    said = runtime.cli("retry", "-s", name, "--task-retries", "0", expect=1).stderr
    assert "scripts that are stored with the stack" in said and "up FILE --existing" in said
    assert "edited" not in runtime.cli("up", path, "-s", name, "--existing").stderr
    script.write_text("true # edited\n")
    said = runtime.cli("plan", path, "-s", name).stderr
    assert "The edited script create.sh is stored, but not run" in said and "other.sh" not in said


def test_down_says_that_it_waits_for_a_running_script(runtime, name, tmp_path):
    gate = tmp_path / "gate"
    waits = python(f"""
        import os, time
        ctx.logger.info('waiting')
        while not os.path.exists({str(gate)!r}): time.sleep(0.05)
    """)
    runtime.create(name, blueprint({"n": node(create=waits)}))
    until(lambda: runtime.messages(name, "log"))
    said = runtime.cli("down", "-s", name, "--no-wait").stderr
    gate.touch()
    assert "waits until its running scripts end" in said and f"stackstep cancel --force -s {name}" in said
    until(lambda: name not in runtime.cli("stacks").stdout)


def test_down_on_a_terminal_lists_what_holds_data_and_asks(runtime, name, write):
    runtime.cli("up", write(hot({"disk": resource("OS::Cinder::Volume", size=1)})), "-s", name)
    status, said = on_a_terminal(runtime, "down", "-s", name, answer="n")
    assert (status, f"{runtime.nodes(name, 'physical_id')['disk']}) loses its data" in said) == (2, True)
    for words in (["uninstall"], ["alt_delete"], ["rollback", "-p", "full_rollback=true"]):
        assert on_a_terminal(runtime, "run", *words, "-s", name, answer="n")[0] == 2
    assert on_a_terminal(runtime, "down", "-s", name, answer="y")[0] == 0
