"""Which intrinsic functions each template version has."""

import functools

from stackstep.formats.document import Place
from stackstep.model.errors import unknown

_CLOUDFORMATION = "Ref Fn::Base64 Fn::GetAZs Fn::Join Fn::MemberListToMap Fn::Replace Fn::ResourceFacade Fn::Split"
_FIRST = "get_param get_resource get_attr get_file list_join str_replace resource_facade Fn::Select"

# Version: (functions added, functions dropped)
_CHANGES = {
    "2013-05-23": (f"{_FIRST} {_CLOUDFORMATION}", ""),
    "2014-10-16": ("", _CLOUDFORMATION),
    "2015-04-30": ("digest repeat", ""),
    "2015-10-15": ("str_split", "Fn::Select"),
    "2016-04-08": ("map_merge", ""),
    "2016-10-14": ("if map_replace yaql", ""),
    "2017-02-24": ("filter str_replace_strict", ""),
    "2017-09-01": ("contains list_concat list_concat_unique make_url str_replace_vstrict", ""),
    "2018-03-02": ("", ""),
    "2018-08-31": ("", ""),
    "2021-04-16": ("", ""),
}
CLOUDFORMATION_VERSIONS = {"AWSTemplateFormatVersion": "2010-09-09", "HeatTemplateFormatVersion": "2012-12-12"}
"""The key that marks each of the two formats, and its only version."""
_AWS_VERSION = CLOUDFORMATION_VERSIONS["AWSTemplateFormatVersion"]
_RELEASES = {
    "newton": "2016-10-14",
    "ocata": "2017-02-24",
    "pike": "2017-09-01",
    "queens": "2018-03-02",
    "rocky": "2018-08-31",
    "wallaby": "2021-04-16",
}
SUMMARIES = {
    **dict.fromkeys(("list_join", "Fn::Join"), "Joins a list into a string."),
    **dict.fromkeys(("str_split", "Fn::Split"), "Splits a string into a list."),
    **dict.fromkeys(("str_replace", "Fn::Replace"), "Replaces keys in a string."),
    **dict.fromkeys(("resource_facade", "Fn::ResourceFacade"), "A part of the resource that this template stands for."),
    **dict.fromkeys(("and", "Fn::And"), "Whether all conditions hold."),
    **dict.fromkeys(("equals", "Fn::Equals"), "Whether two values are equal."),
    **dict.fromkeys(("get_attr", "Fn::GetAtt"), "A resource's attribute."),
    **dict.fromkeys(("if", "Fn::If"), "One of two values, by a condition."),
    **dict.fromkeys(("not", "Fn::Not"), "Whether a condition fails."),
    **dict.fromkeys(("or", "Fn::Or"), "Whether any condition holds."),
    "Fn::Base64": "The string as it is.",
    "Fn::FindInMap": "A value from the section Mappings.",
    "Fn::GetAZs": "The availability zones of the region.",
    "Fn::MemberListToMap": "A map from a list of members.",
    "Fn::Select": "One item of a list or a map.",
    "Ref": "A parameter's value or a resource's id.",
    "contains": "Whether a list holds a value.",
    "digest": "The hash of a string.",
    "filter": "A list without some values.",
    "get_file": "A file's content.",
    "get_param": "A parameter's value.",
    "get_resource": "A resource's id.",
    "list_concat": "Joins lists.",
    "list_concat_unique": "Joins lists, without repeats.",
    "make_url": "A URL from its parts.",
    "map_merge": "Merges maps, the later winning.",
    "map_replace": "Replaces keys and values of a map.",
    "repeat": "A copy of a template for each item of lists.",
    "str_replace_strict": "Like str_replace, but each key must occur.",
    "str_replace_vstrict": "Like str_replace_strict, and no value may be empty.",
    "yaql": "The result of a YAQL query.",
}


def all_versions() -> dict[str, list[str]]:
    """Each version, with its other names."""
    return {date: [name for name, meant in _RELEASES.items() if meant == date] for date in _CHANGES}


def date_of(name: str) -> str | None:
    return name if name in _CHANGES else _RELEASES.get(name)


def is_cloudformation(version: str) -> bool:
    return version in CLOUDFORMATION_VERSIONS.values()


def condition_functions_of(version: str) -> set[str]:
    if version == _AWS_VERSION:
        return {"Fn::Equals", "Fn::Not", "Fn::And", "Fn::Or", "Fn::FindInMap", "Ref"}
    later = {"contains", "yaql"} if version >= "2017-09-01" else set()
    return {"equals", "not", "and", "or", "get_param", *later} if version >= "2016-10-14" else set()


def read_version(place: Place) -> str:
    """The version as a date, so that versions compare as strings."""
    if place.path[-1] in CLOUDFORMATION_VERSIONS:
        return place.string()
    date = date_of(str(place.value))
    if date is None:
        raise place.error(unknown("template version", place.value, [*_CHANGES, *_RELEASES]))
    return date


@functools.cache
def functions_of(version: str) -> tuple[frozenset[str], frozenset[str]]:
    """The functions that a version has, and those that it no longer has."""
    if is_cloudformation(version):
        own = ["Fn::FindInMap", "Fn::GetAtt", "Fn::Select", *(["Fn::If"] if version == _AWS_VERSION else [])]
        return frozenset([*_CLOUDFORMATION.split(), *own]), frozenset()
    present: set[str] = set()
    gone: set[str] = set()
    for date, (added, dropped) in _CHANGES.items():
        if date <= version:
            present |= set(added.split())
            gone |= set(dropped.split())
    return frozenset(present - gone), frozenset(gone)
