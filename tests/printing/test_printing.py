import xml.etree.ElementTree as ElementTree

import numpy as np
import pytest

import tensorfuse
import tensorfuse.tensor as T
from tensorfuse.printing import debugprint, pp, pydotprint


def test_pp():
    x, w, i = T.matrix("x"), T.matrix("w"), T.lscalar("i")
    assert pp(T.tanh(T.dot(x, w.T) * 2)[i:]) == "tanh(((x \\dot w.T) * TensorConstant{2}))[i:]"


def test_shared_parts_are_written_once():
    x = T.scalar("x")
    for _ in range(300):
        x = x + x
    assert len(pp(x)) < 100_000 and len(debugprint(x, file="str").splitlines()) == 601


def test_debugprint_shows_functions_and_loop_bodies(capsys):
    x = T.vector("x")
    debugprint(T.exp(x) + x)
    assert capsys.readouterr().out == "add [id A] ''\n |exp [id B] ''\n | |x [id C]\n |x [id C]\n"
    steps, _ = tensorfuse.scan(lambda item, state: T.tanh(state + item), x, x[0])
    text = debugprint(tensorfuse.function([x], steps), file="str")
    assert "Inner graph of loop" in text and "tanh" in text


@pytest.mark.extras
def test_names_stay_text_in_pictures(tmp_path):
    names = ["<b>bold</b>", 'say "hi" \\N &amp; {a|b}', "<script>alert(1)</script>\\"]
    total = sum(T.scalar(name) for name in names)
    pydotprint(total, tmp_path / "graph", format="svg", var_with_name_simple=True, print_output_file=False)
    for svg in ((tmp_path / "graph.svg").read_text(), total._repr_svg_()):
        texts = {item.text for item in ElementTree.fromstring(svg).iter("{http://www.w3.org/2000/svg}text")}
        assert texts.issuperset(names)


def test_a_repr_has_the_dtype_and_shape():
    x, w = T.fmatrix("x"), tensorfuse.shared(np.ones(3), "w")
    assert repr([x, w, T.lrow()]) == "[<x: float32[?, ?]>, <w: float64[3]>, <int64[1, ?]>]" and f"{x} {w}" == "x w"
    assert repr(tensorfuse.function([x], x, name="f", backend="numpy")) == "<function f(<x: float32[?, ?]>) on numpy>"


def test_a_picture_has_updates_and_constants_but_no_arithmetic_on_shapes():
    x, w = T.fmatrix("x"), tensorfuse.shared(np.ones(3), "w")
    f = tensorfuse.function([x], x.reshape((x.shape[0] - 1, -1)), updates={w: w * 0.25})
    source = pydotprint(f, format="dot", return_image=True).decode()
    assert all(text in source for text in ("label=update", "label=0.25", "w: float64[3]")) and "sub" not in source


def test_everything_in_the_tensor_module_has_help_of_its_own():
    public = {name: x for name, x in vars(T).items() if callable(x) and name[0] != "_"}
    assert [name for name, x in public.items() if not x.__doc__ or x.__doc__ == type(x).__doc__] == []
