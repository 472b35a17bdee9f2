"""Log one TRACE line; fail for good when the fail_at input names this operation."""

from cloudify import ctx
from cloudify.exceptions import NonRecoverableError
from cloudify.state import ctx_parameters as inputs

name = ctx.operation.name.replace("cloudify.interfaces.", "")
if ctx.type == "relationship-instance":
    owner = ctx.source.instance.id
    line = "{} {} -> {}".format(name, inputs["side"], ctx.target.instance.id)
else:
    owner = ctx.instance.id
    line = name
ctx.logger.info(f"TRACE {owner} {line}")
if inputs.get("fail_at") == name:
    raise NonRecoverableError("asked to fail at " + name)
