"""The notifier encodes a batch for SNS by itself."""

from urllib.parse import quote

from hypothesis import example, given, settings
from hypothesis import strategies as st

from stackstep.aws import clients


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.text())
@example('{"a": "100%25 & more+=%"}')
def test_a_value_is_quoted_as_the_standard_library_would(text):
    request = {"body": {"Entries.member.1.Message": text, "Number": 1}}
    clients._encode_once(request)
    assert request["body"] == f"Entries.member.1.Message={quote(text, safe='')}&Number=1".encode()
