from cloudify import ctx
from cloudify.state import ctx_parameters as inputs

# A documentation address; nothing ever connects to it.
ctx.instance.runtime_properties["ip"] = "192.0.2.{}".format(100 + inputs["number"])
