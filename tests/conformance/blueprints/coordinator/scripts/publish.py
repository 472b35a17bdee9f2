from cloudify import ctx

notes = ctx.instance.runtime_properties
notes["addresses"] = sorted(v for k, v in notes.items() if k.startswith("mongod_host_"))
