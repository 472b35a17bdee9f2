"""Measures the local runtime beside its peers, and prints the tables of docs/reference/performance.md."""

import argparse
import os
import platform

import psutil

from bench import commands, coordinator, rates, refusals, routes, scripts, servers, startup, templates
from bench.report import Peers

PARTS = {
    "servers": servers.compare,
    "fleets": servers.grow,
    "groups": commands.groups,
    "networks": commands.networks,
    "blueprints": commands.blueprints,
    "rates": rates.measure,
    "templates": templates.compare,
    "values": templates.many_values,
    "waits": templates.many_waits,
    "scripts": scripts.compare,
    "instances": scripts.many_instances,
    "coordinator": coordinator.measure,
    "startup": startup.measure,
    "refusals": refusals.measure,
    "routes": routes.measure,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"some of: {', '.join(PARTS)}")
    parser.add_argument("--heat-url", help="Heat's endpoint, with its token in OS_TOKEN; without it Heat is left out")
    parser.add_argument("--cloudify-python", help="a Python with cloudify-common; without it Cloudify is left out")
    parser.add_argument("--tofu-prefix", help="a conda environment with opentofu and terraform-provider-aws")
    given = parser.parse_args()
    if unknown := set(given.parts) - PARTS.keys():
        parser.error(f"there is no part {', '.join(sorted(unknown))}")
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
    peers = Peers(given.heat_url, os.environ.get("OS_TOKEN", "any"), given.cloudify_python, given.tofu_prefix)
    memory = psutil.virtual_memory().total / 2**30
    print(f"{os.cpu_count()} cores ({platform.machine()}), {memory:.0f} GiB, Python {platform.python_version()}")
    for name in given.parts or PARTS:
        print(f"\n## {name}\n", flush=True)
        PARTS[name](peers)


if __name__ == "__main__":
    main()
