"""A text file's encoding, as chardet sees it."""

import re
from pathlib import Path

import pyarrow as pa

UNICODE = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be")
# Those that Windows and spreadsheets write. Every rarer one that is allowed causes wrong guesses.
CODE_PAGES = (*(f"cp{page}" for page in range(1250, 1258)), "cp932", "gb18030", "cp949", "big5")
_BLOCK = 1 << 18
_NUMBER = re.compile(rb"\d[\d.]*")
_FIELD = re.compile(rb"[^,;|\t\r\n]+")


def encoding_of(content: Path | pa.Buffer, expected: str) -> str:
    """`expected` is the setting, or what training's file had. A model may meet Unicode too."""
    if not (sample := _telling_bytes(content)):
        return "utf-8"
    import chardet

    legacy = CODE_PAGES if expected in UNICODE else (expected,)
    found = chardet.detect(
        sample,
        include_encodings=(*UNICODE, *legacy),
        no_match_encoding=legacy[0],
        compat_names=False,
    )
    return (found["encoding"] or expected).removesuffix("-sig")  # Arrow skips the mark itself


def _telling_bytes(content: Path | pa.Buffer) -> bytes:
    """The first fields that are not ASCII: ids and numbers would drown the few names."""
    with pa.input_stream(content) as stream:
        block = stream.read(_BLOCK)
        if b"\0" in block[:100]:
            return block
        while block and block.isascii():
            block = stream.read(_BLOCK)
        fields = _FIELD.findall(block + stream.read(_BLOCK))
    fields = fields[:-1] if len(block) == _BLOCK else fields  # the last one may be cut short
    words = (_NUMBER.sub(b"1", field) for field in fields if not field.isascii())
    return b" ".join(dict.fromkeys(words))
