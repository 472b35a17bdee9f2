"""Small files that ask for too much, each with a word of its refusal."""

import json

from tests.support.blueprints import blueprint, node
from tests.support.templates import hot, resource, value

HEAD = "heat_template_version: wallaby\n"


def doubling(count, item):
    return HEAD + f"description: [&a0 {item}, " + ", ".join(f"&a{n + 1} [*a{n}, *a{n}]" for n in range(count)) + "]"


def group(count, member):
    return resource("OS::Heat::ResourceGroup", count=count, resource_def=member)


def replacing(depth):
    return {"str_replace": {"template": "x" * 100, "params": {"x": replacing(depth - 1)}}} if depth else "x"


OVERSIZED = {
    "bytes": (HEAD + "#" * 4_200_000, "larger than"),
    "aliases": (doubling(40, "x"), "values"),
    "aliases of long text": (doubling(12, "x" * 1_000_000), "characters"),
    "values": (HEAD + "description: [" + "1," * 600_000 + "]", "values"),
    "depth": (HEAD + "description: " + "[" * 100_000, "nest"),
    "nested groups": (hot({"g": group(1000, group(1000, value(1)))}), "at most 20,000"),
    "copied properties": (hot({"g": group(10_000, value("x" * 100_000))}), "copy more than"),
    "function output": (hot(outputs={"o": replacing(6)}), "characters"),
    "many function outputs": (hot(outputs={f"o{n}": replacing(3) for n in range(2000)}), "in all"),
    "repeat": (
        hot(outputs={"o": {"repeat": {"for_each": {k: list(range(200)) for k in "abcd"}, "template": "abcd"}}}),
        "repeat",
    ),
    "yaql": (hot(outputs={"o": {"yaql": {"expression": "pow(9, pow(9, 9))"}}}), "yaql"),
    "a pattern": (
        hot(parameters={"p": {"type": "string", "default": "a" * 50, "constraints": [{"allowed_pattern": "(a+)+b"}]}}),
        "pattern",
    ),
    "many concats": (
        blueprint(
            {"n": node()},
            {f"o{n}": {"concat": [{"get_input": "i"}] * 4} for n in range(1000)},
            inputs={"i": {"default": "x" * 900_000}},
        ),
        "values",
    ),
    "instances": (blueprint({"n": node(count=10**9)}), "at most 20,000"),
    "relationship pairs": (blueprint({"a": node(count=9000), "b": node("a", count=9000)}), "links"),
}
OVERSIZED = {
    name: (each if isinstance(each, str) else json.dumps(each), word) for name, (each, word) in OVERSIZED.items()
}
