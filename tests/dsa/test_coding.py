import numpy as np
import pytest
import tflite

from diastole.dsa import coding


def weights(seed, size):
    """Bytes whose range changes every few values."""
    random = np.random.default_rng(seed)
    bounds = (1 << random.integers(0, 8, size // 24 + 1)).repeat(24)[:size]
    return random.integers(-bounds, bounds).astype(np.int8)


@pytest.mark.parametrize("bus_bytes", [4, 8, 16, 128])
@pytest.mark.parametrize("size", [1, 16, 333, 50_000])
def test_decoding_gives_back_what_was_encoded_in_the_beats_foretold(bus_bytes, size):
    run = weights(size, size)
    code = coding.encode(run.tobytes(), bus_bytes)
    assert len(code) == coding.coded_beats(run, bus_bytes) * bus_bytes
    padded = np.frombuffer(code + b"\xff" * 3 * bus_bytes, np.uint8)
    assert coding.decode(padded, size, bus_bytes).tobytes() == run.tobytes()


def test_a_group_is_its_planes_after_a_header_of_widths():
    run = np.array([1, 0, 0, 0, 0, 0, 0, -1, 0, 0, 0, 0, 0, 0, 0, 8], np.int8)
    header, first, second = [0b001_000, 0, 0, 0], [0x81, 0x80, 0x80, 0x80], [0, 0, 0, 0x80, 0]
    assert list(coding.encode(run.tobytes(), 4)) == [*header, *first, *second, 0, 0, 0]


@pytest.mark.parametrize(("low", "high", "bits"), [(-8, 7, 4), (-9, 7, 5), (0, 63, 7), (0, 64, 8)])
def test_a_group_takes_the_bits_of_its_widest_value(low, high, bits):
    runs = np.tile(np.array([low, high], np.int8), (3, 8 * 84))
    assert coding.coded_beats(runs, 8).tolist() == [4 + 84 * 16 * bits // 64] * 3


def test_a_code_that_is_cut_short_is_refused():
    code = np.frombuffer(coding.encode(weights(0, 999).tobytes(), 8), np.uint8)
    with pytest.raises(ValueError, match="not the code of 999 bytes"):
        coding.decode(code[:-8], 999, 8)


@pytest.mark.parametrize(("name", "percent"), [("ad", 74), ("ic", 100), ("kws", 102), ("sww", 102)])
def test_real_weights_shrink_as_the_page_on_memory_says(shared, name, percent):
    model = tflite.Model.GetRootAs((shared / f"models/mlperf-tiny/{name}_int8.tflite").read_bytes())
    graph = model.Subgraphs(0)
    tensors = (graph.Tensors(number) for number in range(graph.TensorsLength()))
    buffers = [model.Buffers(t.Buffer()) for t in tensors if t.Type() == tflite.TensorType.INT8]
    runs = [buffer.DataAsNumpy() for buffer in buffers if buffer.DataLength()]
    coded_bytes = sum(8 * int(coding.coded_beats(run, 8)) for run in runs)
    assert round(100 * coded_bytes / sum(map(len, runs))) == percent
