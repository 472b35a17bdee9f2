from cloudify import ctx
from cloudify.state import ctx_parameters as inputs

ctx.logger.info("Forming a replica set of %d members", len(inputs["members"]))
ctx.instance.runtime_properties["connection_string"] = "mongodb://" + ",".join(inputs["members"])
