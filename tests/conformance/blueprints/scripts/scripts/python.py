import os

from cloudify import ctx
from cloudify.state import ctx_parameters as inputs

notes = ctx.instance.runtime_properties
notes["python_inputs"] = {k: v for k, v in inputs.items() if not k.startswith("__") and k != "ctx"}
notes["python_facts"] = {
    "name": __name__,
    "inputs_in_environment": "text" in os.environ,
    "resource_type": type(ctx.get_resource("scripts/greeting.txt")).__name__,
}
