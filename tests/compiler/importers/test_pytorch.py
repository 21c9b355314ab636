"""PyTorch modules and .pt2 files. Importing PyTorch is slow, so whatever needs it is `verify`."""

import re
import zipfile
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import diastole
from diastole.compiler.importers.load import load_workload
from diastole.dsa.errors import UserError
from tests.compiler.importers.onnx.models import only, relative_error, run

PAGE = Path(__file__).parents[3] / "docs/onnx.md"


@pytest.fixture
def torch():
    import torch

    torch.manual_seed(0)
    return torch


@pytest.mark.verify
def test_the_pages_modules_reach_a_recommended_design(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # The steps from the winner and its run on RTL take minutes, and have tests of their own.
    monkeypatch.setattr(
        diastole, "explore", partial(diastole.explore, max_steps=0, verify=0, jobs=1)
    )
    section = PAGE.read_text().split("## PyTorch")[1].split("\n## ")[0]
    blocks, names = re.findall(r"^```python\n(.*?)^```", section, re.M | re.S), {}
    designs = []
    for block in blocks:
        exec(block, names)
        if "explore" in block:
            assert len([line for line in block.splitlines() if line]) <= 5
            designs.append(names.pop("result").recommendation)
    assert len(designs) == 2
    assert all(designs)


@pytest.mark.verify
def test_a_module_is_exported_for_inference_and_left_as_it_was(torch):
    nn = torch.nn
    module = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Dropout(), nn.GELU())
    module[1].running_mean += 0.3
    samples = torch.randn(4, 1, 3, 6, 6)
    workload = load_workload((module, samples[0]), calibrate=samples)
    # The exporter folds the normalization into the convolution, which may take either's name.
    assert max(workload.layer_macs, key=workload.layer_macs.get).startswith(("0/", "1/"))
    assert all(part.training for part in module.modules())
    actual = run(workload, {"input": samples[0].numpy()})["output"]
    assert relative_error(actual, module.eval()(samples[0]).detach()) < 0.03


@pytest.mark.verify
def test_a_saved_program_keeps_its_state_by_the_names_of_its_results(torch, tmp_path):
    class Cell(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.gru = torch.nn.GRU(4, 6)

        def forward(self, x, h):
            y, h = self.gru(x, h)
            return {"y": y.relu(), "next_h": h}

    cell, frames, h = Cell().eval(), torch.randn(10, 3, 1, 4), torch.zeros(1, 1, 6)
    torch.export.save(torch.export.export(cell, (frames[0], h)), tmp_path / "cell.pt2")
    workload = diastole.load_workload(
        tmp_path / "cell.pt2", state={"next_h": "h"}, calibrate=frames, activations="int16"
    )
    assert (workload.name, workload.macs) == ("cell", 3 * 18 * (4 + 6))
    accelerator = partial(workload.evaluate, state={})
    actual = [only(run(workload, {"x": x.numpy()}, accelerator)) for x in frames]
    expected = cell(frames.flatten(0, 1), h)["y"].detach()
    assert relative_error(np.concatenate(actual), expected) < 0.01


@pytest.mark.verify
def test_what_cannot_be_exported_is_refused_with_its_cause(torch):
    class Counter(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.zeros(4))

        def forward(self, x):
            return self.total.add_(x).tanh()

    with pytest.raises(UserError, match="changes its buffer 'total'"):
        load_workload((Counter(), torch.ones(4)))
    with pytest.raises(UserError, match="needs example inputs"):
        load_workload(Counter())
    with pytest.raises(UserError, match=r"Linear: PyTorch cannot export it: .*\b5\b"):
        load_workload((torch.nn.Linear(4, 2), torch.ones(1, 5)))


def test_a_file_that_is_no_exported_program_is_named_for_what_it_is(tmp_path):
    path = tmp_path / "model.pt2"
    with pytest.raises(UserError, match="cannot read"):
        load_workload(path)
    path.write_bytes(b"PK\x03\x04")
    with pytest.raises(UserError, match="truncated"):
        load_workload(path)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("model/data.pkl", b"")
    with pytest.raises(UserError, match="checkpoint or TorchScript"):
        load_workload(path)
