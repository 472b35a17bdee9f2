import json
import re

import pytest

from scripts.generate import FILES, ROOT

DOCS = ROOT / "docs"


@pytest.mark.parametrize("path", FILES)
def test_generated_files_are_current(path):
    assert (ROOT / path).read_text() == FILES[path](), "run: make generate"


def test_every_route_is_described():
    paths = json.loads((DOCS / "openapi.json").read_text())["paths"]
    assert [path for path, methods in paths.items() if not all(each["summary"] for each in methods.values())] == []


def test_links_between_pages_lead_somewhere():
    for page in [*DOCS.rglob("*.md"), *ROOT.glob("*.md")]:
        for path, _, anchor in (link.partition("#") for link in re.findall(r"\]\(([^)]+)\)", page.read_text())):
            target = page.parent / path if path else page
            assert target.exists(), (page.name, path)
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M) if anchor else []
            assert not anchor or anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings], (
                page.name,
                anchor,
            )
