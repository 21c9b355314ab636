import pytest

from diastole.compiler.importers import limits
from diastole.compiler.importers.load import load_workload
from diastole.dsa.errors import UserError

START = 'from diastole import dsl\nx = dsl.input("x", (4,), dsl.i8)\n'


def script(tmp_path, text):
    path = tmp_path / "my kernel.py"
    path.write_text(START + text)
    return path


def test_a_script_may_print_and_import_its_neighbours(tmp_path, capsys):
    (tmp_path / "sizes_beside_the_kernel.py").write_text("COUNT = 3")
    text = """from sizes_beside_the_kernel import COUNT
print("hello")
workload = dsl.Workload(dsl.compute("y", (COUNT,), dsl.i8, lambda i: x[i]))
if __name__ == "__main__":
    raise SystemExit(1)
"""
    workload = load_workload(script(tmp_path, text))
    assert (workload.name, workload.outputs["y"].shape) == ("my kernel", (3,))
    assert capsys.readouterr() == ("", "hello\n")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "py: the file does not define `workload`"),
        ("workload = x", "`workload` has the type Tensor"),
        ("def f(:", "py:3: not valid Python"),
        ("def f():\n    return nothing\nf()", "py:4: NameError"),
        ("raise SystemExit(0)", "py:3: SystemExit"),
        (
            'dsl.compute("y", (5,), dsl.i8,\n    lambda i: x[i])',
            "^[^:]*py:4: Index 0 of 'x' is out",
        ),
    ],
)
def test_a_mistake_in_a_script_is_shown_at_its_line(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        load_workload(script(tmp_path, text))


def test_a_built_in_takes_sizes():
    assert load_workload("heat2d:size=12").inputs[0].shape == (12, 12)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("resnet81", "Did you mean 'resnet8"),
        ("missing.tflite", "missing.tflite: cannot read"),
        ("missing.csv", "missing.csv: cannot read"),
        ("missing.py", "missing.py: cannot read"),
        ("missing.tflit", "no such file.*ends in .tflite"),
        ("weights.pt", "Export it to ONNX, TFLite or .pt2"),
        (".", "folder"),
    ],
)
def test_what_is_not_a_workload_is_refused(spec, message):
    with pytest.raises(UserError, match=message):
        load_workload(spec)


def test_an_oversized_file_is_refused_unread(tmp_path):
    with (tmp_path / "huge.tflite").open("wb") as file:
        file.truncate(limits.MAX_FILE_BYTES + 1)
    with pytest.raises(UserError, match="over the limit"):
        load_workload(tmp_path / "huge.tflite")


def test_too_many_layers_are_refused(tmp_path):
    (tmp_path / "long.csv").write_text("Layer,M,N,K\n" + "a,1,1,1\n" * limits.MAX_NODES)
    with pytest.raises(UserError, match="over the limit of 100,000"):
        load_workload(tmp_path / "long.csv")
