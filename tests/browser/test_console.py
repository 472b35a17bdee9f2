"""The console in a real browser: the system's Chromium."""

import re
import shutil
import subprocess

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.blueprints import blueprint, node, shell
from tests.support.console import console
from tests.support.templates import HANDLE, hot, resource, server, value, waiter

MARKUP = "<img src=x onerror=alert(1)>"
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium")
    assert program, "These tests need Chromium on the path, as `chromium`."
    with sync_playwright() as playwright:
        # No name resolves, so the browser's own services reach nothing either.
        yield playwright.chromium.launch(
            executable_path=program, args=["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        )


@pytest.fixture
def page(browser):
    """Fails the test on an error in the page, or a breach of its content security policy."""
    errors = []
    with browser.new_context(viewport={"width": 1280, "height": 900}) as context:
        page = context.new_page()
        page.set_default_timeout(60_000)
        page.on("pageerror", errors.append)
        page.on(
            "console",
            lambda said: said.type == "error" and "Failed to load" not in said.text and errors.append(said.text),
        )
        yield page
    assert errors == []


@pytest.fixture(scope="module")
def url(shared_runtime):
    with console(shared_runtime) as url:
        yield url


def press(within, label):
    within.get_by_role("button", name=label, exact=True).click()


def box(page, title):
    name = re.compile(rf"^{re.escape(title)}\b".replace("/", r"\/"))  # Playwright writes it between slashes
    return page.get_by_role("region", name="Graph").get_by_role("link", name=name)


def requests_of(page):
    """A list that gets the last segment of each route that the page asks the API for."""
    asked = []
    page.on(
        "request", lambda request: request.url.endswith("/api") and asked.append(request.post_data_json["path"][-1])
    )
    return asked


def test_a_stack_waits_is_signalled_and_approved_and_completes(runtime, name, url, page):
    machines = {each: server("true SIGNAL") for each in ("web", "db")}
    last = value({"get_param": "password"}, depends_on=["waiter"])
    template = hot(
        {"handle": HANDLE, "waiter": waiter(count=2), "last": last, **machines},
        {"said": {"get_attr": ["waiter", "data"]}},
        parameters={"password": {"type": "string", "hidden": True, "default": "hunter2-and-more"}},
    )
    hooks = {"resource_registry": {"resources": {"last": {"hooks": "pre-create"}}}}
    runtime.create(name, template, environment=hooks, tags=[MARKUP])
    page.goto(url)
    page.get_by_role("searchbox").fill(name)
    page.get_by_role("link", name=name).click()
    waits = page.get_by_role("region", name="What it waits for")
    expect(waits).to_contain_text("0 of 2 received")
    expect(waits).to_contain_text(re.compile(r"\d min \d+ s left"))
    expect(box(page, "waiter")).to_contain_text("Waiting")
    command = waits.locator("pre").inner_text()

    def signal(sender):
        body = f'{{"id": "{sender}", "data": "{MARKUP}"}}'
        subprocess.run(command.replace('{"status": "SUCCESS"}', body), shell=True, check=True, capture_output=True)

    signal("web")
    expect(waits).to_contain_text(re.compile(r"1 of 2 received.*Called: web\s*Not called: db"))
    signal("db")
    press(waits, "Approve pre-create of last")
    expect(page.get_by_role("status")).to_have_text("Create complete")
    expect(waits).to_have_count(0)

    box(page, "web").focus()
    page.keyboard.press("Enter")
    page.reload()
    details = page.get_by_role("complementary")
    expect(details).to_contain_text(runtime.nodes(name, "ec2_id")["web"])
    expect(details).to_contain_text("t3.small")
    page.keyboard.press("Escape")
    expect(details).to_have_count(0)
    for tab, shown in (
        ("Inputs and outputs", f'"db": "{MARKUP}"'),
        ("Template", "SwiftSignalHandle"),
        ("Events", "paused until"),
    ):
        page.get_by_role("link", name=tab, exact=True).click()
        expect(page.get_by_role("main")).to_contain_text(shown)
        assert "hunter2" not in page.content() and page.locator("main img").count() == 0
    page.get_by_label("Kind").select_option("signals")
    page.get_by_role("searchbox").fill("status:")
    page.reload()
    expect(page.get_by_role("listitem")).to_have_count(2)
    page.get_by_role("link", name="Executions").click()
    page.get_by_role("link", name="Install").click()
    expect(page.get_by_role("main")).to_contain_text(re.compile("Critical path: .*waiter"))
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("() => document.documentElement.scrollWidth") == 360


def test_a_stack_fails_says_why_is_rolled_back_and_removed(runtime, name, url, page):
    failing = shell(f"seq 30; echo '{MARKUP}'; ctx abort-operation 'no licence'")
    nodes = {"base": node(), "app": node("base", configure=failing, delete=shell("true"), stop=shell("true"))}
    runtime.create(name, blueprint(nodes))
    page.goto(f"{url}#/stacks/{name}")
    why, dialog = page.get_by_role("region", name="Why it failed"), page.get_by_role("dialog")
    expect(why).to_contain_text("no licence")
    expect(why.locator("pre")).to_contain_text(f"30\n{MARKUP}")
    expect(page.get_by_role("region", name="Graph").get_by_role("link", name="app_")).to_contain_text("Create failed")
    press(why, "Roll back…")
    dialog.get_by_label("full_rollback").check()
    press(dialog, "Show the plan")
    expect(dialog.get_by_role("table")).to_contain_text("delete")
    assert len(runtime.api.get("stacks", name, "executions")["executions"]) == 1
    press(dialog, "Roll back")
    expect(page.get_by_role("status")).to_have_text("Rollback complete")
    expect(why).to_have_count(0)
    assert set(runtime.nodes(name).values()) == {"deleted"}

    runtime.cli("protect", "-s", name)
    press(page, "Remove…")
    expect(dialog).to_contain_text("It is protected")
    runtime.cli("protect", "--off", "-s", name)
    press(dialog, "Show the plan")
    press(dialog, "Remove")
    expect(page.get_by_role("main")).to_contain_text("This stack has been removed")
    assert runtime.api.find("stacks", name) is None
    runtime.create(name, hot({"anew": value(1)}))
    press(page, "Open the new stack of this name")
    expect(box(page, "anew")).to_contain_text("Create complete")


def test_scale_tags_drift_a_workflow_from_its_form_and_cancel(runtime, name, url, page):
    pool = resource("OS::Heat::AutoScalingGroup", min_size=1, max_size=5, desired_capacity=2, resource=server())
    runtime.finish(
        runtime.create(
            name, hot({"pool": pool, "slow": resource("OS::Heat::Delay", min_wait=600, actions=["SUSPEND"])})
        )
    )
    page.goto(f"{url}#/stacks/{name}")
    dialog = page.get_by_role("dialog")
    expect(box(page, "pool")).to_contain_text("(2)")
    press(page, "Scale…")
    dialog.get_by_label("delta").fill("-9")
    press(dialog, "Show the plan")
    expect(dialog.get_by_role("alert")).to_be_visible()
    press(dialog, "Back")
    expect(dialog.get_by_label("delta")).to_have_value("-9")
    dialog.get_by_label("delta").fill("-1")
    press(dialog, "Show the plan")
    expect(dialog.get_by_role("row", name="Delete")).to_contain_text("pool/0")
    press(dialog, "Scale")
    expect(box(page, "pool")).to_contain_text("(1)")
    box(page, "pool").click()
    page.get_by_role("link", name="Unfold in the graph").click()
    expect(box(page, "pool/1")).to_contain_text("complete")

    press(page, "Edit tags…")
    dialog.get_by_role("textbox").fill("team=a \n\nblue")
    runtime.api.request("PUT", "stacks", name, "tags", "meanwhile")
    press(dialog, "Save")
    expect(page.get_by_text("team=a", exact=True)).to_be_visible()
    assert runtime.api.get("stacks", name, "tags")["tags"] == ["blue", "meanwhile", "team=a"]
    box(page, "pool/1").click()
    expect(page.get_by_role("heading", name="Attributes")).to_be_visible()
    runtime.cli("tags", "add", "outside", "-s", name, "--instance", "pool/1")
    expect(page.get_by_role("complementary").get_by_text("outside", exact=True)).to_be_visible()

    runtime.aws("ec2").stop_instances(InstanceIds=[runtime.nodes(name, "ec2_id")["pool/1"]])
    press(page, "Check drift")
    expect(page.get_by_role("row", name="pool/1")).to_contain_text("stopped")

    press(page, "Run a workflow…")
    dialog.get_by_label("Workflow").select_option("suspend")
    dialog.get_by_label("node_ids").fill("slow")
    press(dialog, "Show the plan")
    press(dialog, "Run it")
    press(page, "Cancel…")
    press(dialog, "Cancel the workflow")
    expect(page.get_by_role("region", name="Why it failed")).to_contain_text("Suspend was cancelled")


def test_a_reader_gets_no_actions_and_no_signed_url(runtime, name, page):
    runtime.create(name, hot({"handle": HANDLE, "waiter": waiter()}))
    with console(runtime, runtime.environment_of("ReaderPolicyArn")) as url:
        page.goto(f"{url}#/stacks/{name}?instance=handle")
        expect(page.get_by_role("region", name="What it waits for")).to_contain_text("0 of 1 received")
        expect(page.get_by_role("complementary")).to_contain_text("curl_cli")
        expect(page.get_by_text("Read only")).to_be_visible()
        assert page.get_by_role("button").count() == 0
        assert not re.search("[0-9a-f]{64}", page.content())
        page.get_by_role("link", name="Timeline").click()
        expect(page.get_by_role("link", name="Open in Step Functions")).to_have_attribute(
            "href", re.compile("arn:aws:states")
        )
    runtime.cli("down", "-s", name)


def test_an_empty_target_a_large_stack_an_idle_page_and_an_outage(own_runtime, page):
    own_runtime.start("idle")
    with console(own_runtime) as url:
        page.goto(url)
        expect(page.get_by_role("main")).to_contain_text("stackstep up template.yaml")
        group = resource("OS::Heat::ResourceGroup", count=1700, resource_def=value("%index%"))
        own_runtime.finish(own_runtime.create("big", hot({"group": group, **{f"v{n}": value(n) for n in range(299)}})))
        page.get_by_role("link", name="big").click()
        expect(box(page, "group")).to_contain_text("(1,700)")
        expect(box(page, "Value")).to_contain_text("(299)")
        box(page, "group").click()
        page.get_by_role("searchbox").fill("group/1234")
        page.get_by_role("link", name="group/1234").click()
        expect(page.get_by_role("complementary")).to_contain_text("Create complete")
        expect(page.get_by_role("heading", name="Attributes")).to_be_visible()

        asked = requests_of(page)
        for _ in range(2):
            page.wait_for_event("requestfinished")
        assert set(asked) == {"log"}

        own_runtime.kill()
        expect(page.get_by_role("alert")).to_contain_text("Unreachable")
        own_runtime.start("idle")
        expect(page.get_by_role("alert")).to_have_count(0)
