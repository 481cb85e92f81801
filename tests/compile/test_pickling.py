import copy
import pickle
import pickletools
from pathlib import Path

import numpy as np
import pytest
from tensorfuse.sandbox.rng_mrg import MRG_RandomStreams

import tensorfuse
import tensorfuse.tensor as T
from tensorfuse import function, pickling, shared

STORED = Path(__file__).parent / "data"


def model():
    x, w = T.dvector("x"), shared(np.array([1.0, 2.0]), "w")
    w.tag.role = "weight"
    steps, _ = tensorfuse.scan(lambda item, state: state * w + item, x[::-1], T.zeros_like(w))
    noise = MRG_RandomStreams(1).uniform((2,), dtype="float64")
    return w, function([x], [steps[-1].sum(), noise], updates={w: w + 1})


@pytest.mark.parametrize("duplicate", [lambda things: pickle.loads(pickle.dumps(things)), copy.deepcopy])
def test_copies_keep_their_link_and_leave_the_originals(backend, duplicate):
    w, f = model()
    f([1, 2])
    with tensorfuse.Session("numpy"):
        w2, f2 = duplicate((w, f))
    total, noise = f2([1, 2])
    assert total == 12 and w2.get_value().tolist() == [3, 4] and w.get_value().tolist() == [2, 3]
    assert (w2.name, w2.tag.role) == ("w", "weight") and f2.backend == "numpy"
    np.testing.assert_allclose(noise, f([1, 2])[1], rtol=1e-12)


def test_a_pickle_names_none_of_our_classes():
    words = {word for _, word, _ in pickletools.genops(pickle.dumps(model(), 4)) if isinstance(word, str)}
    assert {word for word in words if word.startswith(("tensorfuse.", "numpy"))} == {"tensorfuse.pickling"}


@pytest.mark.parametrize("version", range(1, pickling.VERSION + 1))
def test_each_released_version_loads(version):
    w, f = pickle.loads((STORED / f"model-v{version}.pkl").read_bytes())
    total, noise = f([1, 2])
    assert total == 8 and w.get_value().tolist() == [2, 3]
    np.testing.assert_allclose(noise, [0.00192267, 0.73635966], atol=1e-8)


@pytest.mark.parametrize("streams", [T.shared_randomstreams.RandomStreams, MRG_RandomStreams])
def test_a_random_state_goes_on_where_it_was(streams):
    draw = streams(1).normal((4,))
    draw.eval()
    assert pickle.loads(pickle.dumps(draw)).eval().tolist() == draw.eval().tolist()


def test_a_later_version_is_refused():
    with pytest.raises(pickle.UnpicklingError, match="Upgrade"):
        pickling.load(pickling.VERSION + 1, "tag")


def test_depth_is_no_limit():
    y = x = T.dscalar("x")
    halfway = None
    for k in range(3000):
        y = y + 1
        halfway = y if k == 1499 else halfway
    for x2, halfway2, y2 in (pickle.loads(pickle.dumps((x, halfway, y))), copy.deepcopy((x, halfway, y))):
        assert y2.eval({x2: 0}) == 3000 and y2.eval({halfway2: 0}) == 1500
