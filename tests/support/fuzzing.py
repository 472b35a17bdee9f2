"""Bytes that are nearly right: a good sample, with a few random edits."""

import os

from hypothesis import strategies as st

EXAMPLES = int(os.environ.get("FUZZ", "150"))
"""`make fuzz` raises it."""
_PIECES = [
    *(bytes([each]) for each in b"\0\xff\x80\n\r\t :-[]{},\"'&*!|>#%?/.\\"),
    *(b"\\ud800", b"\xef\xbb\xbf", b"1e999", b"9" * 5000, b"[" * 3000, b"null", b"<<: ", b"!!binary ", b"../", b".nan"),
]


@st.composite
def edited(draw, samples):
    dice = draw(st.randoms(use_true_random=True))  # Hypothesis's own numbers favour the start of a sample
    content = bytearray(dice.choice(samples))
    for _ in range(dice.choice([1, 1, 2, 5])):
        start, source = (dice.randint(0, len(content)) for _ in range(2))
        piece = dice.choice(
            [dice.choice(_PIECES), dice.randbytes(1), b"", content[source : source + dice.randint(1, 60)]]
        )
        content[start : start + dice.choice([0, 1, len(piece), 20])] = piece
    return bytes(content)
