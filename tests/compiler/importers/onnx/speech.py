"""Synthetic speech from `espeak-ng`, with pauses and noise."""

import subprocess

import numpy as np
from scipy import signal
from scipy.io import wavfile

RATE = 16000
CALIBRATION = (
    ("en-us", "Please turn the kitchen lights off."),
    ("en-gb+f3", "A sharp wind shook the old boats."),
)
HELD_OUT = (
    ("en-gb-scotland", "Seven geese crossed the frozen pond before dawn."),
    ("en-us+f2", "Which train goes to the airport?"),
    ("de", "Morgen regnet es im ganzen Land."),
)


def stream(sentences, folder, noise, seed):
    """The sentences at different levels, each after a pause, over white noise of that deviation."""
    random, pieces = np.random.default_rng(seed), []
    for voice, words in sentences:
        path = folder / "speech.wav"
        subprocess.run(["espeak-ng", "-v", voice, "-w", path, words], check=True)
        rate, audio = wavfile.read(path)
        speech = signal.resample_poly(audio / 32768, RATE, rate)
        pieces += [np.zeros(int(RATE * random.uniform(0.4, 0.8))), speech * random.uniform(0.4, 1)]
    audio = np.concatenate(pieces)
    return (audio + random.normal(0, noise, audio.size)).astype(np.float32)


def frames(audio, length, hop):
    return np.lib.stride_tricks.sliding_window_view(audio, length)[::hop]
