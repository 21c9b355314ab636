"""Single layers as workloads, int8 in and out."""

from diastole import dsl
from diastole.compiler.quantized import reductions as quantized_reductions
from diastole.compiler.quantized.scales import Grid
from diastole.compiler.quantized.values import Quantized
from diastole.compiler.workloads import seeded
from diastole.compiler.workloads.builder import Builder
from diastole.dsa.errors import UserError

LOGITS = Grid(1 / 16)


def matmul(
    m: int = 256,
    n: int = 256,
    k: int = 256,
    batch: int = 1,
    transpose_a: bool = False,
    transpose_b: bool = False,
    transpose_result: bool = False,
) -> dsl.Workload:
    """A batch of products of an M by K and a K by N input, scaled back to int8."""
    a_step, b_step, c_step = (
        -1 if on else 1 for on in (transpose_a, transpose_b, transpose_result)
    )
    a = dsl.input("a", (batch, *(m, k)[::a_step]), dsl.i8)
    b = dsl.input("b", (batch, *(k, n)[::b_step]), dsl.i8)
    r = dsl.axis(k, "k")

    def element(item: dsl.Axis, *position: dsl.Axis) -> dsl.Value:
        i, j = position[::c_step]
        total = dsl.sum(a[(item, *(i, r)[::a_step])] * b[(item, *(r, j)[::b_step])], r)
        return dsl.rescale(total, seeded.weight_scale(k) / 2)

    return dsl.Workload(dsl.compute("product", (batch, *(m, n)[::c_step]), dsl.i8, element))


def conv2d(
    size: int = 56,
    channels: int = 64,
    filters: int = 64,
    kernel: int = 3,
    stride: int = 1,
    batch: int = 1,
    padded: bool = True,
) -> dsl.Workload:
    """A convolution of square images, with bias, per-channel scales and ReLU."""
    net = Builder()
    x, padding = net.image(size, size, channels, batch), "same" if padded else "valid"
    return net.finish(net.conv("conv", x, filters, kernel, stride=stride, padding=padding))


def grouped_conv(
    size: int = 28, channels: int = 64, filters: int = 64, kernel: int = 3, groups: int = 4
) -> dsl.Workload:
    """A convolution whose filters each see one group of the channels."""
    if channels % groups or filters % groups:
        raise UserError(f"groups = {groups} must divide channels and filters.")
    net = Builder()
    x = net.image(size, size, channels)
    return net.finish(net.conv("conv", x, filters, kernel, groups=groups))


def dilated_conv(
    size: int = 28, channels: int = 64, filters: int = 64, kernel: int = 3, dilation: int = 2
) -> dsl.Workload:
    """A convolution with gaps between its taps."""
    net = Builder()
    x = net.image(size, size, channels)
    return net.finish(net.conv("conv", x, filters, kernel, dilation=dilation))


def transposed_conv(
    size: int = 14, channels: int = 64, filters: int = 64, kernel: int = 4, stride: int = 2
) -> dsl.Workload:
    """A transposed convolution that enlarges each side by its stride."""
    net = Builder()
    x = net.image(size, size, channels)
    return net.finish(net.transposed_conv("conv", x, filters, kernel, stride=stride))


def softmax(rows: int = 128, width: int = 128) -> dsl.Workload:
    """Softmax of each row, with TFLite's arithmetic."""
    logits = Quantized(dsl.input("logits", (rows, width), dsl.i8), LOGITS)
    with dsl.layer("softmax"):
        return dsl.Workload(quantized_reductions.softmax("softmax", logits).tensor)
