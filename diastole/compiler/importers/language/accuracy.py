"""How far an integer decoder's predictions are from the float model's."""

import math
from dataclasses import dataclass

import numpy as np

from diastole.compiler.importers.language.files import Reals
from diastole.compiler.importers.language.float_model import Tokens


@dataclass(frozen=True)
class Accuracy:
    tokens: int
    perplexity_ratio: float
    top_token_share: float
    """How often the top token is the float model's."""
    error: float
    """The rise in perplexity to expect if each next token were drawn from the float model.

    That is `exp(KL divergence) - 1`. It takes every token of the vocabulary into account, so a
    short text measures it far more steadily than the ratio, and it is never negative.
    """

    def __str__(self) -> str:
        return (
            f"On {self.tokens} tokens outside the calibration, the perplexity is "
            f"{self.perplexity_ratio:.3f} times the float model's, and {self.top_token_share:.1%} "
            f"of the top tokens are the same. The error is {self.error:.2%}."
        )


def compare(windows: Tokens, logits: Reals, float_logits: Reals) -> Accuracy:
    """Both logits are `[windows, tokens, vocabulary]`, at any offset."""
    ours, theirs = _log_shares(logits), _log_shares(float_logits)
    gaps = theirs - ours
    losses = np.take_along_axis(gaps[:, :-1], windows[:, 1:, None], -1)
    return Accuracy(
        tokens=windows.size,
        perplexity_ratio=math.exp(losses.mean()),
        top_token_share=float(np.mean(ours.argmax(-1) == theirs.argmax(-1))),
        error=math.expm1((np.exp(theirs) * gaps).sum(-1).mean()),
    )


def _log_shares(logits: Reals) -> Reals:
    shifted = logits.astype(np.float64) - logits.max(-1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(-1, keepdims=True)))
