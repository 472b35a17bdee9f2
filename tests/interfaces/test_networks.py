import pytest

from tests.support.runtime import SHARED

OPERATORS = SHARED / "corpus/operators"


@pytest.mark.skipif(not OPERATORS.is_dir(), reason="needs a folder of others' templates beside the repository")
def test_operators_templates_validate(runtime):
    listed = {
        str(OPERATORS / line) for line in (OPERATORS / "templates.txt").read_text().splitlines() if "#" not in line
    }
    # These need IPv6 and host routes.
    listed = {each for each in listed if not each.endswith(("kickstart-ipv6.yaml", "subnetConnect.yaml"))}
    assert listed <= {each["file"] for each in runtime.json("validate", OPERATORS, expect=2)["files"] if each["valid"]}
