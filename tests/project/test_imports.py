"""Each of these imports would add a tenth of a second or more to a start."""

import subprocess
import sys

import pytest

from tests.support.runtime import ROOT


@pytest.mark.parametrize(
    ("module", "spared"), [("signals_handler", "stackstep.resources.registry"), ("stackstep_cli.files", "boto3")]
)
def test_a_start_loads_only_what_it_needs(module, spared):
    program = f"import sys, {module}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], cwd=ROOT / "functions/signals", text=True).split()
    assert module in loaded
    assert spared not in loaded
