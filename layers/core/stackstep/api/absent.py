"""The routes that Heat has and Stackstep lacks. Each is answered with what to use.

The status is 400, as for Heat's own NotSupported, because its clients put their own words in the place of a 404's.
Cloudify's paths never reach a function: a gateway response in template.yaml answers them.
"""

from stackstep.model.errors import InvalidInput

_ADVICE = {
    "/build_info": "Stackstep has no build info. For its version: stackstep --version",
    "/services": "Stackstep has no engine services, since nothing runs between requests. Use: stackstep doctor",
    "/stacks/detail": "Stackstep has no detailed list of stacks. Use GET /stacks, and then show each stack.",
}
ADOPT = (
    "Stackstep cannot adopt a stack. Create it from its template, and take over what is in EC2 already:"
    " stackstep up FILE --import NAME=ID"
)


def refusal(path: str) -> InvalidInput | None:
    return InvalidInput(_ADVICE[path], code="unsupported") if path in _ADVICE else None
