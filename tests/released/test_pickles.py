"""What each released pickle format stored opens, and computes what it did."""

import lzma
import pickle

import numpy as np
import pytest
import scipy.sparse
from tensorfuse.tensor.shared_randomstreams import RandomStreams

import tensorfuse
import tensorfuse.tensor as T
from tensorfuse import sparse
from tensorfuse.graph.traversal import Graph
from tests.released.graphs import ARGUMENTS
from tests.released.surface import DATA

STORED = {path.name: pickle.loads(lzma.decompress(path.read_bytes())) for path in DATA.glob("primitives-*.pkl.xz")}
CASES = [(name, family) for name, (families, _) in STORED.items() for family in families]
PRIMITIVES_OF_VERSION_1 = """
    abs add all and angle any arccos arccosh arcsin arcsinh arctan arctan2 arctanh argmax argsort broadcast cast
    ceil check cholesky cholesky_or_nan collect complex concat cond conj conv conv_filter_grad conv_input_grad copy
    cos cosh cumprod cumsum det dim dimshuffle eig eigh eq erf erfc erfcinv erfcx erfinv exp exp2
    expm expm1 flip floor gamma gammainc gammaincc gammaln gather ge grad_marker gt host_draw identity ifelse imag
    inc_subtensor int_div inv invert iota irfft isinf isnan iv jv le likely_size log log10 log1p log2 log_softmax
    loop lt matmul max max_pool max_pool_grad maximum min minimum mod mrg_uniform mul neg neq nonzero or pack pinv
    polygamma pow prod psi qr qr_raw real rebroadcast reshape rfft rint sampled scatter sgn shape sigmoid sin sinh
    slice slice_update slogdet softmax softplus solve solve_triangular sort sparse_assemble sparse_convert
    sparse_data sparse_dot sparse_dot_elements sparse_elements sparse_pairwise sparse_stack sparse_structure
    sparse_take sparse_tidy sparse_transpose spread sqr sqrt stretch sub subtensor sum sum_pool sum_pool_grad svd
    switch tan tanh tri_gamma true_div trunc with_gradient wrap xor
""".split()


def opened(data):
    """Version 0.1.0 left sparse matrices and a stream's seeds to NumPy 2's own pickles."""
    if b"numpy._core" in data and np.lib.NumpyVersion(np.__version__) < "2.0.0":
        pytest.skip("NumPy 1 cannot read what NumPy 2 pickled")
    return pickle.loads(data)


def test_new_pickles_open_on_any_numpy():
    streams, matrix = RandomStreams(3), scipy.sparse.csr_matrix(np.eye(3))
    data = pickle.dumps([streams, streams.uniform((2,)), sparse.shared(matrix), sparse.as_sparse_variable(matrix)])
    again, _, shared, constant = pickle.loads(data)
    assert b"numpy" not in data and (shared.get_value() != matrix).nnz == (constant.data != matrix).nnz == 0
    assert again.uniform((2,)).eval().tolist() == streams.uniform((2,)).eval().tolist()


@pytest.mark.parametrize("name, family", CASES)
def test_stored_functions_and_graphs_compute_what_they_did(name, family):
    function, graph, expected = STORED[name][0][family]
    again = tensorfuse.function(*opened(graph), on_unused_input="ignore")
    for f in (pickle.loads(function), again, pickle.loads(pickle.dumps(pickle.loads(function)))):
        for got, (dtype, value) in zip(f(*ARGUMENTS), expected, strict=True):
            assert got.dtype == dtype
            np.testing.assert_allclose(got, value, rtol=1e-9, atol=1e-12)


def test_every_primitive_of_version_1_is_stored():
    graphs = [Graph(*opened(graph)) for _, graph, _ in STORED["primitives-v1.pkl.xz"][0].values()]
    assert {node.op.name for graph in graphs for node in graph.all_nodes()} >= set(PRIMITIVES_OF_VERSION_1)


@pytest.mark.parametrize("name", STORED)
def test_stored_streams_and_op_classes_work(name):
    mrg, host, given, join, det, upper, pool, softmax, _ = opened(STORED[name][1])
    m = T.constant([[4.0, 2], [2, 5]])
    for streams in (mrg, host):
        assert streams.uniform((2,)).eval().tolist() == type(streams)(3).uniform((2,)).eval().tolist()
    assert given.value == [1] and join(0, m, m).eval().shape == (4, 2) and det(m).eval() == pytest.approx(16)
    assert upper(m).eval().tolist() == [[2, 1], [0, 2]] and pool(m, (2, 2)).eval().tolist() == [[5]]
    assert softmax(m - m).eval().tolist() == [[0.5, 0.5]] * 2


@pytest.mark.parametrize(
    "module, name",
    [
        ("legacy.scalar.basic", "ScalarElemwise"),
        ("legacy.shims.dnn", "GpuCorrMM"),
        ("runner.py2.runtime", "div"),
        ("runner.images", "imresize"),
        ("runner.versions", "LooseVersion"),
    ],
)
def test_what_was_stored_by_its_modules_path_is_found(module, name):
    found = pickle.loads(f"ctensorfuse.{module}\n{name}\n.".encode())
    assert found.__name__ == name and pickle.loads(pickle.dumps(found)) is found
