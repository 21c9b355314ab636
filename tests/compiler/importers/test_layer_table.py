import math
import random

import numpy as np
import pytest

import diastole
from diastole.compiler.dsl import ir
from diastole.compiler.importers.load import load_workload
from diastole.dsa.errors import UserError

HEADER = (
    "Layer name,IFMAP Height,IFMAP Width,Filter Height,Filter Width,Channels,Num Filter,Strides,"
)
TABLE = f"{HEADER}\nstem,10,12,3,3,2,1024,2,\nDP1,8,8,3,3,4,2,1,\n"
MACS = {"stem": 5 * 6 * 9 * 2 * 1024, "DP1": 6 * 6 * 9 * 4 * 2}


def load(tmp_path, text):
    path = tmp_path / "net.csv"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_workload(path)


def macs_by_scale_sim(path):
    total = 0
    header, *lines = path.read_text().splitlines()
    for cells in (line.split(",") for line in lines if line.strip(", ")):
        if "IFMAP" in header:
            height, width, r, s, channels, filters, stride = map(int, cells[1:8])
            rows = math.ceil((height - r + stride) / stride)
            columns = math.ceil((width - s + stride) / stride)
            total += rows * columns * r * s * channels * filters
        else:
            total += math.prod(map(int, cells[1:4]))
    return total


def test_every_shared_table_has_scale_sims_macs(shared):
    paths = sorted((shared / "topologies").glob("*.csv"))
    assert paths
    for path in paths:
        assert load_workload(path).macs == macs_by_scale_sim(path), path.name


@pytest.mark.parametrize(
    "text",
    [
        TABLE,
        TABLE.encode("utf-8-sig"),
        TABLE.encode("utf-16"),
        TABLE.replace("\n", "\r\n"),
        TABLE.replace(",", "\t"),
        "sep=;\n" + TABLE.replace(",", ";"),
        TABLE.replace(",", " , "),
        TABLE.replace(",\n", "\n").rstrip(),
        "My network, 2024,,\n\n" + TABLE.replace("\nDP1", "\n,,,,\n\nSecond stage,,,\nDP1"),
        "# a, b, c, d\n" + TABLE.replace("2,\n", "2, # wide, really\n// DP0,1,1,1,1,1,1,1\n"),
        TABLE.replace("Strides,", "Strides,,Eh").replace("2,\n", "2,,110\n"),
        TABLE.replace("IFMAP Height", "IFMAP Width").replace("Channels", "Chanels"),
        TABLE.replace("1024", '"1,024"').replace(",12,", ",12.0,"),
        TABLE.replace("\nDP1", f"\n{HEADER}\nDP1") + "Total,,,,,6,1026,\n",
        f",{HEADER}\n0,stem,10,12,3,3,2,1024,2\n1,DP1,8,8,3,3,4,2,1\n",
        "stem 10 12 3 3 2 1024 2\nDP1  8 8 3 3 4 2 1",
    ],
    ids=range(16),
)
def test_a_table_means_the_same_however_it_is_saved(tmp_path, text):
    assert load(tmp_path, text).layer_macs == MACS


def test_a_row_computes_its_convolution_with_the_overhang_as_zeros(tmp_path):
    workload = load(tmp_path, f"{HEADER}\nc,6,5,3,2,2,4,2")
    (weights,) = (t.data.astype(int) for t in workload.tensors if isinstance(t, ir.Constant))
    inputs = workload.random_inputs(0)
    padded = np.pad(inputs["c_input"][0], ((0, 1), (0, 1), (0, 0)))
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 2), (0, 1))[::2, ::2]
    expected = np.einsum("pqcrs,krsc->pqk", windows, weights) / (128 * math.sqrt(12))
    assert np.abs(workload.evaluate(inputs)["c"][0] - expected.clip(-128, 127)).max() < 0.51


def test_products_are_m_by_k_times_k_by_n_and_names_may_repeat(tmp_path):
    workload = load(tmp_path, "Layer,M,N,K,\nfc,2,3,5,\nfc,7,1,4,\n")
    assert [tensor.shape for tensor in workload.inputs] == [(2, 5), (7, 4)]
    assert [tensor.shape for tensor in workload.outputs.values()] == [(2, 3), (7, 1)]
    assert list(workload.layer_macs.values()) == [30, 28]
    assert workload.notes == ()


@pytest.mark.parametrize(
    ("text", "macs", "note"),
    [
        ("Layer,M,N,K,Sparsity\ng,2,3,8,2:4", 48, "dense: g"),
        (f"{HEADER}\nc,4,4,3,3,8,1,1", 4 * 9 * 8, "depthwise, put DP in their names: c"),
        (f"{HEADER}Batch Size\nc,4,4,3,3,1,2,1,5", 5 * 4 * 9 * 2, "batch"),
        ("Layer,Batch,M,N,K\ng,4,2,3,5", 120, "batch"),
        ("Layer,M,K,N\ng,2,3,5", 30, "count by position"),
        ("g,2,3,5\nh,1,1,1", 31, "no header"),
        ("Layer,M,N,K\ng,2,3,5\nh", 30, "Line 3"),
    ],
)
def test_an_assumption_is_said(tmp_path, text, macs, note):
    workload = load(tmp_path, text)
    assert workload.macs == macs
    assert note in " ".join(workload.notes)


def test_a_column_of_stride_widths_is_used(tmp_path):
    assert load(tmp_path, f"{HEADER}Stride width\nc,5,5,1,1,1,2,1,2").macs == 5 * 3 * 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no layer"),
        (HEADER, "no layer"),
        (b"\x1c\0\0\0TFL3\0", "not text"),
        ("Layer,M,N,K\nqkv,seq,64,64", "line 2 .layer 'qkv'.: M is 'seq'"),
        ("Layer,M,N,K\nqkv,B,N,D\nfc,1,2,3", "line 2 .layer 'qkv'.: M is 'B'"),
        ("Layer,M,N,K\na,1,1,1\nb,4*4,1,1", "line 3"),
        ("Layer,M,N,K\na,64\xb2,1,1", "not a number"),
        ("Layer,M,N,K\na,1,1", "K is missing"),
        ("Layer,M,N,K\na,0,1,1", "whole number"),
        ("Layer,M,N,K\na,2.5,1,1", "whole number"),
        ("Layer;M;N;K\na;1.000;1;1", "decimal mark or a thousands separator"),
        ("Layer,M,N,K\na,100000000,100000000,1", "line 2.*over the limit"),
        ('Layer,M,N,K\n"a,1,1,1\nb,1,1,1', "line 2: a quotation mark"),
        (f"{HEADER}\nc,2,2,3,3,1,1,1", "larger than the 2x2 input"),
    ],
)
def test_a_bad_table_names_its_row(tmp_path, text, message):
    with pytest.raises(UserError, match=f"net.csv.*{message}"):
        load(tmp_path, text)


@pytest.mark.parametrize("rounds", [300, pytest.param(20_000, marks=pytest.mark.verify)])
def test_a_mutated_table_loads_or_is_refused(tmp_path, rounds):
    chance, refused = random.Random(0), 0
    for _ in range(rounds):
        contents = bytearray(chance.choice([TABLE, "Layer,M,N,K\na,10,20,30,1:2\n"]).encode())
        for _ in range(chance.randint(1, 6)):
            at = chance.randrange(len(contents))
            contents[at : at + chance.randint(0, 2)] = bytes(
                chance.choices(b'09e,;"\n #.\xb2-', k=2)
            )
        try:
            assert load(tmp_path, bytes(contents)).macs > 0
        except UserError as error:
            refused += "net.csv" in str(error)
    assert refused > rounds // 2


@pytest.mark.parametrize(
    ("text", "macs"),
    [
        ("Layer,M,N,K\nsmall,4,4,4\nlong,4177936,64,576\n", 64 + 4_177_936 * 64 * 576),
        (
            "Layer,IFMAP Height,IFMAP Width,Filter Height,Filter Width,Channels,Filters,Stride\n"
            "wide,514,514,3,3,16,16384,1\n",
            512 * 512 * 16_384 * 144,
        ),
    ],
)
def test_a_layer_too_large_for_memory_is_timed_in_pieces(tmp_path, text, macs):
    (tmp_path / "large.csv").write_text(text)
    run = diastole.simulate(tmp_path / "large.csv")
    assert run.macs == macs == sum(layer.macs for layer in run.layers)
    assert macs / 256 <= run.cycles <= 1.25 * macs / 256
    assert len(run.layers) == text.count("\n") - 1
    assert any("timed in pieces" in note for note in run.notes)
