"""Plain identifiers in generated Verilog, and a user's prefix for them."""

import re

from diastole.dsa.errors import UserError

DEFAULT_PREFIX = "diastole"
_ESCAPED = re.compile(r"\\(\S+) ")


def plain(verilog: str) -> str:
    r"""`verilog` without escaped identifiers: `\a.b$2 ` becomes `a_b_2`, and `\$7 ` `_7_`."""
    taken = set(re.findall(r"\w+", _ESCAPED.sub(" ", verilog)))
    names = {}
    for escaped in sorted(set(_ESCAPED.findall(verilog))):
        name = re.sub(r"\W", "_", escaped)
        # One that needs no other change is a keyword. Tools hide wires named like `_7_`.
        if name == escaped or escaped.startswith("$"):
            name += "_"
        while name in taken:
            name += "_"
        names[escaped] = name
        taken.add(name)
    renamed = _ESCAPED.sub(lambda found: f"{names[found[1]]} ", verilog)
    return re.sub(r"(?<=\w) (?=[ ,;)\[])", "", renamed)


def check_prefix(prefix: str) -> None:
    """Refuse a prefix that Verilog or C would not take."""
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,31}", prefix):
        raise UserError(
            f"--prefix {prefix!r}: it must be a letter and then up to 31 letters, digits or "
            "underscores."
        )


def prefixed(text: str, prefix: str) -> str:
    """Verilog or C with `prefix` in place of Diastole's in every name. File names stay."""
    text = re.sub(rf"\b{DEFAULT_PREFIX}_(?=\w)(?!\w+\.(?:v|c|h|S)\b)", f"{prefix}_", text)
    return re.sub(rf"\b{DEFAULT_PREFIX.upper()}_(?!CACHE\b)", f"{prefix.upper()}_", text)
