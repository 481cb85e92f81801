"""``nn`` and ``optim``, on each kind of value."""

import numpy
import pytest
import scipy.special

import tensorfuse
import tensorfuse.tensor as T
from tensorfuse import grad, jit, nn, optim
from tests.traced.compare import assert_same

RNG = numpy.random.default_rng(0)
X, GAIN = RNG.normal(size=(2, 3, 4)).astype("float32"), RNG.normal(size=4).astype("float32")
LABELS = RNG.integers(0, 4, (2, 3))


def standard(x, axes):
    return (x - x.mean(axes, keepdims=True)) / numpy.sqrt(x.var(axes, keepdims=True) + 1e-5)


def attended(x):
    scores = numpy.where(numpy.tri(3, dtype=bool), x @ x.swapaxes(1, 2) / 2, -numpy.inf)
    return scipy.special.softmax(scores, -1) @ x


LOGS = scipy.special.log_softmax(X, -1)
LAYERS = {
    "gelu": (nn.gelu, X * scipy.special.ndtr(X)),
    "silu": (nn.silu, X * scipy.special.expit(X)),
    "relu": (nn.relu, numpy.maximum(X, 0)),
    "layer_norm": (lambda x: nn.layer_norm(x, GAIN), standard(X, -1) * GAIN),
    "rms_norm": (lambda x: nn.rms_norm(x, GAIN), X / numpy.sqrt((X * X).mean(-1, keepdims=True) + 1e-6) * GAIN),
    "batch_norm": (lambda x: nn.batch_norm(x, bias=GAIN, axis=2)[0], standard(X, (0, 1)) + GAIN),
    "inference": (lambda x: nn.batch_norm(x, mean=GAIN, variance=GAIN**2, axis=2, epsilon=0), (X - GAIN) / abs(GAIN)),
    "attention": (lambda x: nn.attention(x, x, x, is_causal=True), attended(X)),
    "labels": (lambda x: nn.cross_entropy(x, LABELS), -numpy.take_along_axis(LOGS, LABELS[..., None], -1)[..., 0]),
    "soft": (
        lambda x: nn.cross_entropy(x, nn.one_hot(LABELS, 4)),
        -numpy.take_along_axis(LOGS, LABELS[..., None], -1)[..., 0],
    ),
    "binary": (lambda x: nn.sigmoid_cross_entropy(x, 1), -scipy.special.log_expit(X)),
}


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_on_arrays_and_on_variables(backend, name):
    layer, expected = LAYERS[name]
    x = T.ftensor3("x")
    for got in (layer(X), jit(layer)(X), layer(x).eval({x: X})):
        assert_same(got, expected.astype("float32"))


def by_hand(name, x, steps):
    m = v = 0
    for t in range(1, steps + 1):
        g = 2 * x
        if name == "sgd":
            m = 0.9 * m + g
            x = x - 0.1 * t / steps * (g + 0.9 * m)
        else:
            m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g * g
            x = x * (1 - 0.05 * (name == "adamw")) - 0.1 * m / (1 - 0.9**t) / (numpy.sqrt(v / (1 - 0.999**t)) + 1e-8)
    return x


OPTIMISERS = {
    "sgd": optim.SGD(optim.linear_schedule(0.025, 0.1, 3), momentum=0.9, nesterov=True),
    "adam": optim.Adam(0.1),
    "adamw": optim.AdamW(0.1, weight_decay=0.5),
}


@pytest.mark.parametrize("name", OPTIMISERS)
def test_an_optimiser_in_both_front_ends(backend, name):
    optimiser, w = OPTIMISERS[name], tensorfuse.shared(GAIN.copy(), "w")

    def step(params, state):
        return optimiser.step(params, grad(lambda p: (p["w"] ** 2).sum())(params), state)

    symbolic, traced = tensorfuse.function([], updates=optimiser.updates((w**2).sum(), [w])), jit(step)
    ours = plain = {"w": GAIN}, optimiser.init({"w": GAIN})
    for _ in range(4):
        ours, plain, _ = traced(*ours), step(*plain), symbolic()
    assert_same([ours[0]["w"], plain[0]["w"], w.get_value()], [by_hand(name, GAIN, 4)] * 3)
    assert traced.traces == 1


def test_clipping_and_schedules():
    grads = {"a": numpy.float32([3, 0]), "b": [numpy.float32([4])]}
    assert_same(jit(optim.clip_by_global_norm)(grads, 1.0), optim.tree_map(lambda g: g / 5, grads))
    assert optim.clip_by_global_norm(grads, 9)["a"][0] == 3 and optim.clip_by_value(grads, 1)["a"].tolist() == [1, 0]
    schedules = {
        optim.warmup(optim.cosine_decay(1.0, 4, 0.2), 2): [0, 1, 0.6, 0.2],
        optim.exponential_decay(1.0, 2, 0.5): [1, 0.5, 0.25, 0.0625],
        optim.piecewise_constant([2, 5], [3, 2, 1]): [3, 2, 2, 1],
    }
    step = T.lscalar("step")
    for schedule, expected in schedules.items():
        for rate in (schedule, jit(schedule), tensorfuse.function([step], schedule(step))):
            assert [float(rate(t)) for t in (0, 2, 4, 8)] == pytest.approx(expected)


def test_a_convolutional_net_learns_from_the_first_of_equal_maxima(backend):
    image, w = numpy.float32([[[[1, 3, 3, 0], [3, 2, 1, 5]]]]), numpy.ones((1, 1, 1, 1), "float32")

    def cost(x):
        y = nn.conv(x, w, GAIN[:1])
        return nn.max_pool(y, 2).sum() + 4 * nn.avg_pool(y, (2, 2), padding="same").sum()

    value, slope = jit(tensorfuse.value_and_grad(cost))(image)
    assert value == pytest.approx(26 + 10 * GAIN[0]) and slope.tolist() == [[[[1, 2, 1, 1], [1, 1, 1, 2]]]]


def test_embeddings_and_ignored_labels(backend):
    ids, labels = numpy.array([1, 0, 1]), numpy.array([2, 1, -1])

    def cost(table):
        return nn.cross_entropy(nn.embedding(ids, table, padding_idx=0), labels, ignore_index=-1, reduction="mean")

    value, slope = jit(tensorfuse.value_and_grad(cost))(X[0])
    assert value == pytest.approx(-(LOGS[0, 1, 2] + LOGS[0, 0, 1]) / 2)
    assert_same(slope, numpy.float32([[0] * 4, (numpy.exp(LOGS[0, 1]) - [0, 0, 1, 0]) / 2, [0] * 4]))
    with pytest.raises(IndexError, match="negative"):
        nn.embedding(-ids, X[0])


def test_dropout():
    expected = numpy.where(numpy.random.default_rng(0).random(X.shape) >= 0.75, 4 * X, 0)
    for dropout in (nn.dropout, jit(lambda *args: nn.dropout(*args))):
        assert_same(dropout(X, 0.75, numpy.random.default_rng(0)), expected)
        assert not dropout(X, 1, numpy.random.default_rng(0)).any() and dropout(X, 0.5, None, False) is X
    x = T.ftensor3("x")
    dropped = nn.dropout(x, 0.75, T.shared_randomstreams.RandomStreams(0)).eval({x: X})
    assert set((dropped / X).ravel()) == {0, 4} and dropped.dtype == "float32"


@pytest.mark.parametrize(
    "call, words",
    [
        (lambda: nn.conv(X[0], X[0]), r"x\[None\]"),
        (lambda: nn.conv(X, X, stride=0), "stride must be"),
        (lambda: nn.conv(X, X, padding="full"), "padding must be"),
        (lambda: nn.conv(X, X[:, :2]), "channels"),
        (lambda: nn.max_pool(X, 5), "must fit"),
        (lambda: nn.avg_pool(X, 2, padding=2), "smaller than its window"),
        (lambda: nn.embedding(X[0], LABELS), "integer ids"),
        (lambda: nn.dropout(X, 0.5, 0), "default_rng"),
        (lambda: nn.cross_entropy(X, X, ignore_index=0), "integer labels"),
    ],
)
def test_a_layer_explains_bad_input(call, words):
    with pytest.raises((ValueError, TypeError), match=words):
        call()


def test_training_resumes_from_a_file(tmp_path):
    optimiser = optim.Adam(0.1)

    @jit
    def step(params, state, rng, epoch):
        slopes = grad(lambda p: (nn.dropout(p["layers"][0], 0.5, rng) ** 2).sum() + p["b"] ** 2)(params)
        return *optimiser.step(params, slopes, state), rng, epoch + 1

    def start():
        params = {"layers": [GAIN], "b": numpy.float32(1)}
        return params, optimiser.init(params), numpy.random.default_rng(0), 0

    tensorfuse.Weights(halfway := step(*step(*start()))).save(tmp_path / "run")
    weights = tensorfuse.Weights(start())
    assert weights.load(tmp_path / "run")[:4] == ["0/layers/0", "0/b", "1/count", "1/averages/0/layers/0"]
    resumed, went_on = step(*weights.tree), step(*halfway)
    assert_same(resumed[:2], went_on[:2])
    assert resumed[2].random() == went_on[2].random() and resumed[3] == 3 and type(resumed[3]) is int
