"""The two failures that reach a user without a traceback."""

import difflib
from collections.abc import Iterable


class UserError(Exception):
    """A mistake in what the user gave us. The message names the place, cause and way out."""


class MismatchError(Exception):
    """Two engines that must agree on values or cycles did not."""


def install_command(extra: str) -> str:
    """How to get an extra. Diastole is not on PyPI, so its name would find nothing there."""
    return f"pip install '.[{extra}]' in Diastole's source folder"


def suggestion(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest of `choices`, or lists them when none is near."""
    names = list(choices)
    near = difflib.get_close_matches(word, names, n=1)
    return f"Did you mean {near[0]!r}?" if near else f"Choose from: {', '.join(names)}."
