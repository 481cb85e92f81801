"""The pattern matcher that the passes share."""

import tensorfuse.tensor as T
from tensorfuse.graph.traversal import Graph
from tensorfuse.ops.matching import Matcher, made, named, number, square
from tensorfuse.plan.fuse import Uses

a, b = T.dvectors("a", "b")
x, y = named("x"), named("y")


def test_only_what_commutes_is_tried_both_ways():
    assert list(Matcher().matches(x * y, a * b)) == [{"x": a, "y": b}, {"x": b, "y": a}]
    assert Matcher().match(x + made("exp", y), T.exp(a) + b) == {"x": b, "y": a}
    assert Matcher().match(x - made("exp", y), T.exp(a) - b) is None


def test_a_name_stands_for_one_variable():
    assert [Matcher().match(square(x), z) for z in (T.sqr(a), a**2, a * a, a * b, a**3)] == [{"x": a}] * 3 + [None] * 2
    assert Matcher().match(x * y / x, a * b / b) == {"x": b, "y": a}
    assert Matcher().match(x + y, a + b, x=b) == {"x": b, "y": a}


def test_a_private_part_has_no_other_reader():
    product, pattern = 3 * a, (x * number()).private + y
    total = product + b
    assert Uses(Graph([a, b], [total])).match(pattern, total) == {"x": a, "y": b}
    assert Uses(Graph([a, b], [total, product])).match(pattern, total) is None
