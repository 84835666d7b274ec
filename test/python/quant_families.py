"""The architectures whose placement is pinned: their real blocks, with few channels."""

import numpy as np
from quant_graphs import Net


def start():
    net = Net()
    return net, net.input("input", [1, 3, 32, 32])


def unit(net, x, channels, kernel=1, stride=1, group=1, activation=Net.relu):
    x = net.norm(net.conv(x, channels, kernel, stride, group))
    return activation(net, x) if activation else x


def relu6(net, x):
    return net.op("Clip", x, 0.0, 6.0)


def swish(net, x):
    return net.op("Mul", x, net.op("Sigmoid", x))


def hard_swish(net, x):
    return net.op("HardSwish", x)


def spelled_hard_swish(net, x):
    return net.op("Div", net.op("Mul", x, relu6(net, net.op("Add", x, 3.0))), 6.0)


def inverted_residual(net, x, channels, stride, activation, gate=None):
    y = unit(net, x, 16, activation=activation)
    y = unit(net, y, 16, 3, stride, group=16, activation=activation)
    if gate:
        squeezed = net.conv(net.op("GlobalAveragePool", y), 4)
        inner = swish if gate == "Sigmoid" else Net.relu
        y = net.op("Mul", y, net.op(gate, net.conv(inner(net, squeezed), 16)))
    y = unit(net, y, channels, activation=None)
    return net.op("Add", x, y) if stride == 1 and net.channels[x] == channels else y


def mobile(activation, gate=None):
    net, x = start()
    x = unit(net, x, 4, 3, 2, activation=activation)
    for stride in (2, 1, 1):
        x = inverted_residual(net, x, 8, stride, activation, gate)
    return net.model(net.classify(unit(net, x, 16, activation=activation)))


def ssd():
    net, x = start()
    boxes, scores = [], []
    for _ in range(2):
        x = unit(net, x, 8, 3, 2)
        for heads, width in ((boxes, 4), (scores, 3)):
            rows = net.op("Transpose", net.conv(x, 2 * width, 3), perm=[0, 2, 3, 1])
            heads.append(net.op("Reshape", rows, [1, -1, width]))
    return net.model(net.concat(*boxes), net.op("Softmax", net.concat(*scores)))


def googlenet():
    net, x = start()
    x = net.max_pool(unit(net, x, 8, 3))
    for _ in range(2):
        x = net.concat(
            unit(net, x, 4),
            unit(net, unit(net, x, 4), 4, 3),
            unit(net, unit(net, x, 4), 4, 5),
            unit(net, net.max_pool(x, 3, 1), 4),
        )
    return net.model(net.classify(x))


def densenet():
    net, x = start()

    def layer(x, channels, kernel):
        return net.conv(net.relu(net.norm(x)), channels, kernel)

    def block(x):
        features = [x]
        for _ in range(2):
            features.append(layer(layer(net.concat(*features), 8, 1), 4, 3))
        return net.concat(*features)

    x = block(net.max_pool(unit(net, x, 8, 3)))
    x = block(net.op("AveragePool", layer(x, 8, 1), kernel_shape=[2, 2], strides=[2, 2]))
    return net.model(net.classify(net.relu(net.norm(x))))


def squeezenet():
    net, x = start()
    x = net.relu(net.conv(x, 8, 3))
    for _ in range(2):
        x = net.relu(net.conv(net.max_pool(x), 4))
        x = net.concat(net.relu(net.conv(x, 8)), net.relu(net.conv(x, 8, 3)))
    return net.model(net.op("Flatten", net.op("GlobalAveragePool", net.relu(net.conv(x, 10)))))


BLOCKS = (3, 4, 6, 3)


def resnet50_v1():
    net, x = start()
    x = net.max_pool(unit(net, x, 4, 7))
    for stage, blocks in enumerate(BLOCKS):
        for block in range(blocks):
            stride = 2 if stage and not block else 1
            y = unit(net, unit(net, unit(net, x, 4), 4, 3, stride), 8, activation=None)
            shortcut = x if block else unit(net, x, 8, 1, stride, activation=None)
            x = net.relu(net.op("Add", y, shortcut))
    return net.model(net.classify(x))


def resnet50_v2():
    """As Keras has it: a stage's last block strides, with a MaxPool on its shortcut."""
    net, x = start()
    x = net.op("Pad", net.conv(x, 4, 7), np.array([0, 0, 1, 1] * 2))
    x = net.op("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2])
    for stage, blocks in enumerate(BLOCKS):
        for block in range(blocks):
            stride = 2 if stage < 3 and block == blocks - 1 else 1
            active = net.relu(net.norm(x))
            if block == 0:
                x = net.conv(active, 8)
            elif stride == 2:
                x = net.max_pool(x, 1, 2)
            x = net.op("Add", x, net.conv(unit(net, unit(net, active, 4), 4, 3, stride), 8))
    return net.model(net.classify(net.relu(net.norm(x))))


FAMILIES = {
    "mobilenet_v2": lambda: mobile(relu6),
    "mobilenet_v3": lambda: mobile(hard_swish, "HardSigmoid"),
    "mobilenet_v3_spelled_out": lambda: mobile(spelled_hard_swish, "HardSigmoid"),
    "efficientnet": lambda: mobile(swish, "Sigmoid"),
    "ssd": ssd,
    "googlenet": googlenet,
    "densenet": densenet,
    "squeezenet": squeezenet,
    "resnet50_v1": resnet50_v1,
    "resnet50_v2": resnet50_v2,
}
