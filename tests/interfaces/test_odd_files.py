"""Files that ask for too much."""

import json

from tests.support.templates import hot


def test_a_huge_file_is_not_read_to_its_end(runtime, tmp_path):
    with (tmp_path / "huge").open("wb") as file:
        file.truncate(200 * 2**30)  # sparse
    (tmp_path / "t.yaml").write_text(json.dumps(hot(outputs={"o": {"get_file": "huge"}})))
    for words in (["huge"], ["t.yaml"], ["t.yaml", "-i", "huge"], ["t.yaml", "-e", "huge"]):
        assert "huge is larger than 50 MB" in runtime.cli("validate", *words, cwd=tmp_path, expect=2).stderr
