"""Templates as files, for the CLI."""

import yaml

from tests.support.templates import hot


def write_yaml(folder, template, name="t.yaml"):
    (path := folder / name).write_text(yaml.safe_dump(template))
    return path


def write_all(folder, **files):
    for name, content in files.items():
        path = folder / f"{name.replace('__', '/')}.yaml"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else yaml.safe_dump(content))
    return path


def written(folder, resources):
    return write_yaml(folder, hot(resources))
