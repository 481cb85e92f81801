import xml.etree.ElementTree as ElementTree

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
