"""The acceptance suite's own rules. CI runs the suite itself, with `make smoke`."""

import contextlib
import socket
import ssl
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import typer

from scripts.smoke import __main__ as suite
from scripts.smoke import probes, removal, report, runner, target
from scripts.smoke.commands import Cli, Failure
from scripts.smoke.footprint import Footprint, Quotas
from scripts.smoke.scenario import TEMPLATES
from scripts.smoke.scenarios import SCENARIOS
from scripts.smoke.scenarios.services import self_signed
from scripts.smoke.trial import Trial, Verdict
from stackstep.resources.registry import OFFERED
from stackstep.workflows.registry import WORKFLOWS
from stackstep_cli import tree
from tests.support.ports import free_port
from tests.support.runtime import until

ON_AWS = "https://a1b2c3d4e5.execute-api.eu-west-1.amazonaws.com/api"


def declared(kind):
    return {name for scenario in SCENARIOS.values() for name in getattr(scenario, kind)}


def commands_in(group):
    for name, command in group.commands.items():
        yield from (f"{name} {inner}" for inner in commands_in(command)) if hasattr(command, "commands") else [name]


def target_at(url, services=None):
    findings = [{"check": "services", "status": "ok", "message": services}] if services else []
    return target.Target(SimpleNamespace(url=url, local={}, outputs={}), Cli({}, patience=0.05), findings)


def test_every_type_has_a_scenario():
    assert set(OFFERED) - declared("types") == set()


def test_every_workflow_has_a_scenario():
    assert declared("workflows") == set(WORKFLOWS)


def test_every_command_has_a_scenario():
    assert {*declared("commands"), *target.COMMANDS, *removal.COMMANDS} == set(
        commands_in(typer.main.get_command(tree.build()))
    )


def test_a_scenario_that_does_not_use_what_it_declares_is_found_out(tmp_path):
    trial = Trial(target_at(ON_AWS), "s", tmp_path, commands={"drift", "forget"}, workflows={"drift", "abandon"})
    assert SCENARIOS["ownership"].unused(trial) == ["volume.yaml", "abandon", "forget"]


def test_scenarios_run_side_by_side_within_a_new_accounts_quotas():
    running, peaks, three = [], [], threading.Event()

    def play(scenario):
        running.append(scenario.footprint)
        peaks.append(list(running))
        if len(running) == 3:
            three.set()
        assert three.wait(30)
        running.remove(scenario.footprint)
        return runner.Result(scenario, Verdict.PASSED)

    results = runner.run_all(list(SCENARIOS.values()), Quotas(), play, lambda: False, lambda result: None)
    assert [each.verdict for each in results] == [Verdict.PASSED] * len(SCENARIOS)
    assert (max(map(len, peaks)), max(sum(each.servers for each in peak) for peak in peaks)) == (3, 2)


@pytest.mark.parametrize("share", [{"servers": 2}, {"vpcs": 3}, {"addresses": 3}, {"builds": 1}, {"is_alone": True}])
def test_each_quota_counts(share):
    half = Footprint(**share)
    assert (Quotas().admit([half]), Quotas().admit([half, half])) == (True, False)


def test_what_could_not_be_removed_keeps_its_share():
    def play(scenario):
        return runner.Result(scenario, Verdict.FAILED, is_removed=False)

    results = runner.run_all([SCENARIOS["networks"], SCENARIOS["nat"]], Quotas(), play, lambda: False, print)
    assert [each.verdict for each in results] == [Verdict.FAILED, Verdict.SKIPPED]


@pytest.mark.parametrize(
    ("name", "services", "reason"),
    [
        ("container", None, "CloudFormationRoleArn"),
        ("database", "CloudFormation's role lacks rights for OS::Trove::Instance.", "OS::Trove::Instance"),
        ("container", "CloudFormation's role lacks rights for OS::Trove::Instance.", None),
        ("dns", "CloudFormation's role can make every service.", "--dns-domain"),
        ("state_machine", None, "--aws-stack"),
    ],
)
def test_a_scenario_says_what_it_needs_of_the_operator(name, services, reason):
    found = SCENARIOS[name].obstacle(target_at(ON_AWS, services))
    assert reason in found if reason else found is None


def test_traffic_is_checked_on_aws_and_never_sent_to_an_emulators_addresses(tmp_path):
    local, real = (Trial(target_at(url), "s", tmp_path) for url in ("http://127.0.0.1:1/api", ON_AWS))
    local.traffic("flows", pytest.fail)
    real.traffic("flows", lambda: True)
    with pytest.raises(Failure, match="refused"):
        real.traffic("is cut", lambda: probes.fetch(f"http://127.0.0.1:{free_port()}/"))
    assert [check.verdict for check in (*local.checks, *real.checks)] == ["not carried", "passed", "failed"]


def test_the_servers_program_answers_for_itself_and_its_peers():
    front, back, closed = free_port(), free_port(), free_port()
    peers = [f"http://127.0.0.1:{back}/", f"tcp://127.0.0.1:{back}", f"tcp://127.0.0.1:{closed}"]

    def answers():
        with contextlib.suppress(OSError):
            return [probes.fetch(f"http://127.0.0.1:{front}/{path}") for path in ("", "0", "1")]

    words = [sys.executable, TEMPLATES / "answer.py", "127.0.0.1", f"{front},{back}", "web", *peers]
    with subprocess.Popen(words) as program:
        try:
            assert until(answers) == ["web", "web", "open"]
            assert not probes.is_shut("127.0.0.1", back)
            with pytest.raises(OSError, match="502"):
                probes.fetch(f"http://127.0.0.1:{front}/2")
        finally:
            program.kill()


def test_the_tls_probe_takes_the_scenarios_certificate(tmp_path):
    certificate, key = self_signed("smoke.test")
    (tmp_path / "both.pem").write_text(certificate + key)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "both.pem")
    with socket.create_server(("127.0.0.1", 0)) as server, ThreadPoolExecutor() as pool:
        reply = pool.submit(probes.fetch_over_tls, *server.getsockname(), "smoke.test", certificate)
        with context.wrap_socket(server.accept()[0], server_side=True) as client:
            client.sendall(client.recv(100)[:5])
        assert reply.result() == "GET /"


def test_the_dns_probe_asks_for_a_text_record():
    with socket.socket(type=socket.SOCK_DGRAM) as server, ThreadPoolExecutor() as pool:
        server.bind(("127.0.0.1", 0))
        reply = pool.submit(probes.text_record, "127.0.0.1", "www.test.", server.getsockname()[1])
        question, client = server.recvfrom(512)
        server.sendto(b"answer", client)
        assert (question[4:], reply.result()) == (b"\0\1\0\0\0\0\0\0\3www\4test\0\0\x10\0\1", b"answer")


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        (f"curl '{ON_AWS}/signals/a/b' failed", "curl '<url>' failed"),
        ("https://b.s3.amazonaws.com/k?X-Amz-Signature=abc", "<url>"),
        (
            "arn:aws:sts::123456789012:assumed-role/Admin/jo is not",
            "arn:aws:sts::<account>:assumed-role/<caller> is not",
        ),
        ("bucket-123456789012-x, 1234-5678-9012", "bucket-<account>-x, <account>"),
        ("ASIAABCDEFGHIJKLMNOP " + "a1/B" * 10, "<key> <token>"),
        ("-H 'X-Auth-Token: abc'", "-H 'X-Auth-Token: <token>'"),
        ("Encoded authorization failure message: a-b_c", "Encoded authorization failure message: <token>"),
        ("-----BEGIN PRIVATE KEY-----\nabc\n-----END PRIVATE KEY-----.", "<pem>."),
        ("secrets set name hunter2", "secrets set name <secret>"),
        ("52.1.2.3 and 10.0.0.1, of i-0123456789abcdef0", "<address> and 10.0.0.1, of i-0123456789abcdef0"),
    ],
)
def test_the_report_masks(text, shown):
    assert report.redacted(text, ["hunter2"]) == shown


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("netwroks", "Did you mean 'networks'"),
        ("--remove smoke-", "not the name of a run"),
        ("--jobs 0", "at least 1"),
        ("--report /nowhere/report.md", "cannot be written"),
        ("--local --aws-stack a", "not allowed with"),
    ],
)
def test_bad_input_is_refused_before_anything_starts(capsys, words, cause):
    with pytest.raises(SystemExit, match="2"):
        suite.main(words.split())
    assert cause in capsys.readouterr().err
