"""An ordinary Cloudify plugin, which knows nothing of Stackstep. It keeps a random token as a secret."""

import secrets

from cloudify.decorators import operation
from cloudify.manager import get_rest_client


@operation
def create(ctx, **inputs):
    name = f"{ctx.deployment.id}_{ctx.instance.id}"
    ctx.instance.runtime_properties["secret"] = name
    ctx.instance.update()  # saved first, so that delete finds it whatever happens next
    get_rest_client().secrets.create(name, secrets.token_hex(ctx.node.properties["bytes"]))


@operation
def delete(ctx, **inputs):
    if name := ctx.instance.runtime_properties.get("secret"):
        get_rest_client().secrets.delete(name)
