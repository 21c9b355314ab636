"""Well-known convolutional networks in int8. `width` is the channel count of the first layer."""

from diastole import dsl
from diastole.compiler.workloads.builder import LINEAR, RELU6, Builder, Features


def ds_cnn(frames: int = 49, bands: int = 10, width: int = 64, classes: int = 12) -> dsl.Workload:
    """DS-CNN for keyword spotting, as in MLPerf Tiny."""
    net = Builder()
    x = net.conv("stem", net.image(frames, bands, 1), width, (10, 4), stride=2)
    for block in range(1, 5):
        x = net.conv(f"pointwise{block}", net.depthwise(f"depthwise{block}", x), width, 1)
    return net.finish(net.softmax("softmax", _classify(net, x, classes)))


def resnet8(size: int = 32, width: int = 16, classes: int = 10) -> dsl.Workload:
    """ResNet-8 for image classification, as in MLPerf Tiny."""
    net = Builder()
    x = net.conv("stem", net.image(size, size, 3), width, 3)
    for stage in range(3):
        x = _basic_block(net, f"stage{stage + 1}", x, width << stage, 2 if stage else 1)
    return net.finish(net.softmax("softmax", _classify(net, x, classes)))


def resnet18(size: int = 224, width: int = 64, classes: int = 1000) -> dsl.Workload:
    """ResNet-18."""
    return _resnet((2, 2, 2, 2), False, size, width, classes)


def resnet50(size: int = 224, width: int = 64, classes: int = 1000) -> dsl.Workload:
    """ResNet-50 v1.5, which strides in its 3x3 convolutions."""
    return _resnet((3, 4, 6, 3), True, size, width, classes)


def mobilenet_v1(size: int = 224, width: int = 32, classes: int = 1000) -> dsl.Workload:
    """MobileNetV1. With size=96, width=8 and classes=2 it is MLPerf Tiny's visual wake words."""
    net = Builder()
    x = net.conv("stem", net.image(size, size, 3), width, 3, stride=2, keep=RELU6)
    for block, times in enumerate((2, 4, 4, 8, 8, 16, 16, 16, 16, 16, 16, 32, 32), 1):
        stride = 2 if block > 1 and width * times > x.channels else 1
        x = net.depthwise(f"depthwise{block}", x, stride=stride, keep=RELU6)
        x = net.conv(f"pointwise{block}", x, width * times, 1, keep=RELU6)
    return net.finish(net.softmax("softmax", _classify(net, x, classes)))


def mobilenet_v2(size: int = 224, width: int = 32, classes: int = 1000) -> dsl.Workload:
    """MobileNetV2."""
    net = Builder()
    x = net.conv("stem", net.image(size, size, 3), width, 3, stride=2, keep=RELU6)
    # Channels at width 32, blocks, and the stride of the first block.
    stages = ((16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1))
    for stage, (channels, blocks, stride) in enumerate(stages):
        for block in range(blocks):
            name = f"stage{stage + 1}.{block + 1}"
            y = net.conv(f"{name}.expand", x, 6 * x.channels, 1, keep=RELU6) if stage else x
            y = net.depthwise(f"{name}.depthwise", y, stride=1 if block else stride, keep=RELU6)
            y = net.conv(f"{name}.project", y, -(-channels * width // 32), 1, keep=LINEAR)
            x = net.add(f"{name}.add", y, x, keep=LINEAR) if block else y
    x = net.conv("head", x, 40 * width, 1, keep=RELU6)
    return net.finish(_classify(net, x, classes))


def vgg16(
    size: int = 224, width: int = 64, hidden: int = 4096, classes: int = 1000
) -> dsl.Workload:
    """VGG-16."""
    net = Builder()
    x = net.image(size, size, 3)
    for stage, (times, layers) in enumerate(((1, 2), (2, 2), (4, 3), (8, 3), (8, 3)), 1):
        for layer in range(1, layers + 1):
            x = net.conv(f"stage{stage}.{layer}", x, width * times, 3)
        x = net.max_pool(f"pool{stage}", x, 2, stride=2)
    x = net.dense("hidden2", net.dense("hidden1", x, hidden), hidden)
    return net.finish(net.dense("classifier", x, classes, keep=LINEAR))


def _resnet(
    depths: tuple[int, ...], bottlenecks: bool, size: int, width: int, classes: int
) -> dsl.Workload:
    net = Builder()
    x = net.conv("stem", net.image(size, size, 3), width, 7, stride=2)
    x = net.max_pool("max_pool", x, 3, stride=2)
    make_block = _bottleneck_block if bottlenecks else _basic_block
    for stage, blocks in enumerate(depths):
        for block in range(blocks):
            stride = 2 if stage and not block else 1
            x = make_block(net, f"stage{stage + 1}.{block + 1}", x, width << stage, stride)
    return net.finish(_classify(net, x, classes))


def _basic_block(net: Builder, name: str, x: Features, channels: int, stride: int) -> Features:
    y = net.conv(f"{name}.conv1", x, channels, 3, stride=stride)
    return _join(net, name, x, net.conv(f"{name}.conv2", y, channels, 3, keep=LINEAR), stride)


def _bottleneck_block(net: Builder, name: str, x: Features, channels: int, stride: int) -> Features:
    y = net.conv(f"{name}.conv1", x, channels, 1)
    y = net.conv(f"{name}.conv2", y, channels, 3, stride=stride)
    return _join(net, name, x, net.conv(f"{name}.conv3", y, 4 * channels, 1, keep=LINEAR), stride)


def _join(net: Builder, name: str, x: Features, branch: Features, stride: int) -> Features:
    if stride > 1 or branch.channels != x.channels:
        x = net.conv(f"{name}.shortcut", x, branch.channels, 1, stride=stride, keep=LINEAR)
    return net.add(f"{name}.add", branch, x)


def _classify(net: Builder, x: Features, classes: int) -> Features:
    return net.dense("classifier", net.global_average("average_pool", x), classes, keep=LINEAR)
