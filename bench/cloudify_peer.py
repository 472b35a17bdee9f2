"""Installs a blueprint with Cloudify's local workflows. It runs in an environment that has cloudify-common."""

import json
import sys

from cloudify.workflows import local
from dsl_parser.import_resolver.default_import_resolver import DefaultImportResolver

# cloudify-common does not come with its types.yaml, so these stand in for the operations of its root type.
INTERFACES = {
    "lifecycle": "precreate create configure start poststart prestop stop delete postdelete suspend resume pull"
    " check_status preheal heal postheal check_drift preupdate update postupdate",
    "validation": "create delete",
    "monitoring": "start stop",
}
ROOT = {f"cloudify.interfaces.{name}": {each: {} for each in names.split()} for name, names in INTERFACES.items()}
TYPES = {
    "plugins": {
        name: {"executor": "central_deployment_agent", "install": False} for name in ("default_workflows", "script")
    },
    "node_types": {"cloudify.nodes.Root": {"interfaces": ROOT}},
    "workflows": {"install": "default_workflows.cloudify.plugins.workflows.install"},
}


class Resolver(DefaultImportResolver):
    def resolve(self, import_url: str) -> str:
        return json.dumps(TYPES)

    def fetch_import(self, import_url: str, **options: object) -> str:
        return self.resolve(import_url)


if __name__ == "__main__":
    deployment = local.init_env(sys.argv[1], resolver=Resolver())
    # With several threads, one of its tasks fails now and then.
    deployment.execute("install", task_retries=3, task_retry_interval=0, task_thread_pool_size=5)
    if not all(each.runtime_properties.get("done") for each in deployment.storage.get_node_instances()):
        sys.exit("A script did not run.")
