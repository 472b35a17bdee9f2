"""Real files with random parts swapped for random values: each compiles, or is refused with a message."""

import contextlib
import copy
import inspect
import itertools
import json

import msgspec
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from stackstep.formats.compiler import compile_stack
from stackstep.formats.sources import Sources
from stackstep.model.definition import Definition
from stackstep.model.errors import StackstepError
from stackstep.model.functions import PURE_FUNCTIONS, EvaluationError
from stackstep.resources.registry import CATALOG
from tests.support.fuzzing import EXAMPLES, edited
from tests.support.runtime import ROOT
from tests.support.templates import TARGET, equipped_server, hot, resource, value

CASES = [
    case
    for path in sorted((ROOT / "tests/conformance/heat").glob("*.yaml"))
    for case in yaml.safe_load(path.read_text())["cases"].values()
    if isinstance(case.get("template"), dict)
]
GROUP = resource(
    "OS::Heat::ResourceGroup", count=2, resource_def=value("%index%"), removal_policies=[{"resource_list": [0]}]
)
CASES += [
    {"template": hot(equipped_server() | {"g": GROUP | {"update_policy": {"rolling_update": {"pause_time": 1}}}})}
] * 8
BLUEPRINTS = [
    {"template": yaml.safe_load(path.read_text())}
    for folder in ("examples", "tests/conformance/blueprints")
    for path in sorted((ROOT / folder).glob("*/blueprint.yaml"))
]


def places(value, path=()):
    yield path
    for key, item in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        yield from places(item, (*path, key))


def at(value, path):
    return at(value[path[0]], path[1:]) if path else value


def mutants(cases):
    cases = json.loads(
        json.dumps(
            [
                {key: case[key] for key in ("template", "environment", "parameters", "files") if key in case}
                for case in cases
            ],
            default=str,
        )
    )
    parts = list({json.dumps(at(case, path)) for case in cases for path in places(case) if len(path) > 1})
    words = sorted({str(key) for case in cases for path in places(case) for key in path})
    scalars = (
        st.none()
        | st.booleans()
        | st.integers(-2, 10**10)
        | st.floats(-1e9, 1e9)
        | st.text(max_size=4)
        | st.sampled_from(words)
    )
    leaves = scalars | st.sampled_from(sorted(parts)).map(json.loads)
    values = st.recursive(
        leaves,
        lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(words), inner, max_size=2),
        max_leaves=4,
    )

    @st.composite
    def mutant(draw):
        case = copy.deepcopy(draw(st.sampled_from(cases)))
        for _ in range(draw(st.integers(1, 2))):
            *path, last = draw(st.sampled_from([path for path in places(case) if len(path) > 1]))
            at(case, path)[last] = draw(values)
        return case

    return mutant()


def compile_or_refuse(sources, target):
    try:
        return compile_stack(sources, CATALOG, target)
    except StackstepError as error:
        return str(error)


@pytest.mark.parametrize("cases", [CASES, BLUEPRINTS], ids=["templates", "blueprints"])
def test_a_mutant_compiles_to_something_that_can_be_stored_or_is_refused(cases):
    @settings(max_examples=EXAMPLES)
    @given(mutants(cases), st.sampled_from([TARGET, None]))
    def check(case, target):
        files = {
            name: (each if isinstance(each, str) else json.dumps(each)).encode()
            for name, each in case.get("files", {}).items()
        }
        environments = (("e.yaml", json.dumps(case["environment"])),) if "environment" in case else ()
        sources = Sources(
            "t.yaml",
            json.dumps(case["template"]),
            lambda name: files.get(name, b"#!/bin/sh"),
            case.get("parameters", {}),
            environments,
        )
        result = compile_or_refuse(sources, target)
        if not isinstance(result, str):
            assert msgspec.json.decode(msgspec.json.encode(result), type=Definition).instances == result.instances

    check()


@settings(max_examples=EXAMPLES)
@given(st.binary(max_size=40) | st.text("[]{}:,-&*!|>'\"%#?<\n\t a1.", max_size=40).map(str.encode))
def test_any_text_is_refused_with_the_files_name(content):
    assert compile_or_refuse(Sources("t.yaml", content), None).startswith("t.yaml")


def test_an_example_with_a_few_bytes_changed_compiles_or_is_refused():
    files = {path.name: path.read_bytes() for path in sorted((ROOT / "examples").glob("*/member.yaml"))}

    @settings(max_examples=EXAMPLES)
    @given(
        edited([path.read_bytes() for path in sorted((ROOT / "examples").glob("*/*.yaml"))]),
        st.sampled_from([TARGET, None]),
    )
    def check(content, target):
        result = compile_or_refuse(Sources("t.yaml", content, lambda name: files.get(name, b"#!/bin/sh")), target)
        assert msgspec.json.encode(result)

    check()


CALLED_BY_COMPILERS = {"select", "pick", "from_json", "parameter", "replace_in"}
KINDS = [None, True, -1, 1.5, "", "a", ".member.0.a=b", [], ["a", ".member.0.a=b"], [[1], {}], {}, {"a": [1]}]


@pytest.mark.parametrize("name", sorted(PURE_FUNCTIONS.keys() - CALLED_BY_COMPILERS - {"yaql"}))
def test_a_function_refuses_any_kind_of_value_that_it_cannot_take(name):
    function = PURE_FUNCTIONS[name]
    for arguments in itertools.product(KINDS, repeat=len(inspect.signature(function).parameters)):
        with contextlib.suppress(EvaluationError):
            json.dumps(function(*arguments))
