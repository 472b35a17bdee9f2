from cloudify import ctx

notes = ctx.instance.runtime_properties
attempt = ctx.operation.retry_number
if attempt == 0:
    ctx.operation.retry("not yet", retry_after=0)
    notes["ran_on_after_retry_call"] = True
elif attempt == 1:
    notes["written_before_failure"] = True
    raise ValueError("an ordinary error")
else:
    notes["nested"]["a"]["b"] = "a nested change alone is not saved"
