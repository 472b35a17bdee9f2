import ipaddress

from cloudify import ctx

ctx.instance.runtime_properties["ip"] = str(ipaddress.ip_address("10.0.0.10") + ctx.instance.index)
