"""When two spellings are one word."""

import unicodedata

# Pasted text carries these unseen: zero-width space, word joiner, byte-order mark, soft hyphen,
# and direction marks. Zero-width joiners stay, because they spell Persian words and emoji.
INVISIBLE = dict.fromkeys(map(ord, "\u200b\u2060\ufeff\u00ad\u200e\u200f"))
# Control characters, such as the NUL that pads fixed-width exports, cannot be written to XMP.
AS_SHOWN = INVISIBLE | dict.fromkeys(range(32), " ")


def tidy_spelling(word: str) -> str:
    """The word as it is shown: composed, with single spaces and none around it."""
    return " ".join(unicodedata.normalize("NFC", word.translate(AS_SHOWN)).split())


def word_key(word: str, keep_case: bool = False) -> str:
    """Equal for spellings that differ only in spaces, normal form or, by default, case."""
    key = unicodedata.normalize("NFKC", tidy_spelling(word))
    return key if keep_case else unicodedata.normalize("NFKC", key.casefold())
