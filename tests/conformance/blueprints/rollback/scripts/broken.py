from cloudify import ctx

ctx.logger.info("TRACE {} {}".format(ctx.instance.id, ctx.operation.name.replace("cloudify.interfaces.", "")))
raise RuntimeError("this operation always fails")
