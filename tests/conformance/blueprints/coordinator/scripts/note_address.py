import time

from cloudify import ctx
from cloudify.state import ctx_parameters as inputs

notes = ctx.source.instance.runtime_properties
if inputs["pause"]:
    time.sleep(inputs["pause"])
notes["mongod_host_" + ctx.target.instance.id] = ctx.target.instance.host_ip
