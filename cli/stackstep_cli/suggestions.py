"""Guesses what a template's name for an image, a flavor, a network or the like should mean on EC2."""

import re

_PUBLIC = "resolve:ssm:/aws/service"
_UBUNTU = {"bionic": "18.04", "focal": "20.04", "jammy": "22.04", "noble": "24.04"}
_DEBIAN = {"bullseye": "11", "bookworm": "12", "trixie": "13"}
_SIZES = {
    "nano": "nano",
    "micro": "micro",
    "tiny": "micro",
    "small": "small",
    "medium": "medium",
    "large": "large",
    "xlarge": "xlarge",
}


def meaning(kind: str, name: str) -> tuple[str, str]:
    """A value for the catalog, and what to check about it."""
    words = re.findall(r"[a-z]+|\d+(?:\.\d+)?", name.lower())
    if kind == "image":
        return _image(words)
    if kind == "flavor":
        size = next((_SIZES[word] for word in words if word in _SIZES), None)
        return (f"t3.{size}", "") if size else ("t3.small", "a guess: compare processors and memory")
    if kind == "network":
        return "default", "the default VPC, or give a subnet id; add --public if it was open without floating addresses"
    if kind == "volume-type":
        return "gp3", "a general-purpose SSD stands in: compare speed"
    if kind == "security-group":
        return "default", "the default group stands in: give the right group's id, or make one of this name in a stack"
    return "default", "any zone; or give one, such as eu-west-1a"


def _image(words: list[str]) -> tuple[str, str]:
    ubuntu = next(
        (_UBUNTU.get(word, word) for word in words if word in _UBUNTU or re.fullmatch(r"\d[02468]\.04", word)), None
    )
    debian = next((_DEBIAN.get(word, word) for word in words if word in (*_DEBIAN, *_DEBIAN.values())), None)
    if "ubuntu" in words or _UBUNTU.keys() & words:
        disk = "gp2" if ubuntu and ubuntu < "24" else "gp3"
        path = f"canonical/ubuntu/server/{ubuntu or '24.04'}/stable/current/amd64/hvm/ebs-{disk}/ami-id"
        return f"{_PUBLIC}/{path}", "" if ubuntu else "a guess at the release"
    if "debian" in words or _DEBIAN.keys() & words:
        return f"{_PUBLIC}/debian/release/{debian or '12'}/latest/amd64", "" if debian else "a guess at the release"
    return (
        f"{_PUBLIC}/ami-amazon-linux-latest/al2023-ami-kernel-default-x86_64",
        "Amazon Linux stands in: give the right AMI",
    )
