import os
import pty
import signal
import subprocess

from tests.support.files import write_yaml
from tests.support.runtime import http
from tests.support.templates import hot, waiting_stack


def test_url_talks_to_a_deployment_with_the_callers_aws_credentials(runtime):
    environment = os.environ | runtime.status["aws_environment"] | {"CI": "true"}
    assert runtime.cli("stacks", "--url", runtime.status["url"], env=environment).stdout.startswith("NAME")
    wrong = environment | {"AWS_SECRET_ACCESS_KEY": "wrong", "STACKSTEP_URL": runtime.status["url"]}
    assert "HTTP 403" in runtime.cli("stacks", env=wrong, expect=3).stderr


def test_ctrl_c_on_a_terminal_detaches(runtime, name, tmp_path):
    terminal, program_side = pty.openpty()
    command = runtime.command("up", write_yaml(tmp_path, waiting_stack()), "-s", name)
    up = subprocess.Popen(
        command,
        env=runtime.environment | {"TERM": "xterm"},
        stdout=program_side,
        stderr=program_side,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    screen = b""
    while b"1 done, 1 in progress" not in screen:
        screen += os.read(terminal, 4096)
    up.send_signal(signal.SIGINT)
    while f"stackstep cancel -s {name}".encode() not in screen:
        screen += os.read(terminal, 4096)
    assert up.wait() == 130
    assert f"stackstep events --follow -s {name}".encode() in screen
    os.close(terminal), os.close(program_side)
    http("PUT", runtime.outputs(name)["url"])
    assert "Stack CREATE completed successfully" in runtime.cli("events", "--follow", "-s", name).stdout


def test_mistakes_give_one_message_and_start_no_runtime(own_runtime, tmp_path):
    bad = write_yaml(tmp_path, hot({"a": {"type": "OS::Heat::Valeu"}}))
    for words, message in [
        (["validate", bad], f"{bad}:5: resources.a.type: Unknown resource type"),
        (["up", bad, "-s", "a"], "Did you mean 'OS::Heat::Value'?"),
        (["up", tmp_path / "none.yaml", "-s", "a"], "Cannot read"),
        (["run", "install", "-s", "a", "-p", "oops"], "neither KEY=VALUE nor a file"),
    ]:
        errors = own_runtime.cli(*words, expect=2).stderr
        assert message in errors
        assert errors.count("\n") == 1
    assert "not running" in own_runtime.cli("local", "status", expect=3).stderr
    in_ci = os.environ | {"CI": "true", "XDG_STATE_HOME": str(tmp_path)}
    assert "name the target" in own_runtime.cli("stacks", env=in_ci, expect=2).stderr
    assert "Cannot reach" in own_runtime.cli("down", "-s", "a", "--url", "http://127.0.0.1:1", expect=3).stderr


def test_validate_lists_every_mistake_with_its_code_file_and_line(own_runtime, tmp_path):
    (tmp_path / "t.yaml").write_text(
        "heat_template_version: wallaby\n"
        "resources:\n"
        "  a: {type: OS::Heat::Valeu}\n"
        "  b: {type: OS::Heat::Value, properties: {value: {get_param: nothing}}}\n"
        "  c: {type: OS::Heat::RandomString, properties: {lenght: 3}}\n"
    )
    errors = own_runtime.json("validate", "t.yaml", cwd=tmp_path, expect=2)["errors"]
    assert [(error["code"], error["file"], error["line"]) for error in errors] == [
        ("unknown_type", "t.yaml", 3),
        ("unknown_name", "t.yaml", 4),
        ("unknown_property", "t.yaml", 5),
    ]
