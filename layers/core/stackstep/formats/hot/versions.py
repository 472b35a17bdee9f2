"""Which intrinsic functions each template version has."""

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
_RELEASES = {
    "newton": "2016-10-14",
    "ocata": "2017-02-24",
    "pike": "2017-09-01",
    "queens": "2018-03-02",
    "rocky": "2018-08-31",
    "wallaby": "2021-04-16",
}


def read_version(place: Place) -> str:
    """The version as a date, so that versions compare as strings."""
    name = str(place.value)
    if name not in _CHANGES and name not in _RELEASES:
        raise place.error(unknown("template version", name, [*_CHANGES, *_RELEASES]))
    return _RELEASES.get(name, name)


def functions_of(version: str) -> tuple[set[str], set[str]]:
    """The functions that a version has, and those that it no longer has."""
    present: set[str] = set()
    gone: set[str] = set()
    for date, (added, dropped) in _CHANGES.items():
        if date <= version:
            present |= set(added.split())
            gone |= set(dropped.split())
    return present - gone, gone
