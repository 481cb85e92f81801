"""The table: NumPy's spellings. ``np.f(x)`` tests both the dispatch and the function of ``T`` that it reaches."""

from functools import partial

from tests.table import groups
from tests.table.groups import each

Group = partial(groups.Group, theano=False)
_MODES = "'constant' 'edge' 'wrap' 'reflect' 'symmetric' 'maximum' 'minimum' 'mean' 'median' 'linear_ramp'"


def _einsums(*cases):
    return ["np.einsum({!r}, {})".format(*case.split(" ", 1)) for case in cases]


GROUPS = [
    Group("numpy-unary", each("np.{}(odd)", "absolute sign negative positive isfinite isposinf isneginf nan_to_num")
          + each("np.{}(v)", "exp sqrt square reciprocal cbrt sinc rint fix degrees radians signbit conjugate fabs")
          + """np.logical_not(kinks); np.sinc(kinks); np.round(m, 2); np.around(ints * 7, -1); T.logit(unit); T.expit(v)
          np.nan_to_num(odd, nan=1, posinf=2, neginf=-2); np.clip(m, None, 1); np.clip(m, -1, 1); np.polyval(u, m)
          np.polyval([1, 2, 3], v); np.real(complex128_a); round(s, 1) -> np.round(s, 1); +v
          m.round(1); m.clip(min=0); np.where(v > 0, True, False); np.logical_or(mask, True); T.polygamma(2, pos)"""),
    Group("numpy-binary", each("np.{}(odd, odd2)", "logaddexp logaddexp2 hypot fmax fmin logical_and logical_xor")
          + each("np.{}(m, w)", "subtract multiply divide floor_divide remainder fmod copysign less not_equal hypot")
          + """np.fmod(ints, j); np.heaviside(odd, 0.5); np.float_power(ints, 2); np.logaddexp(far, far * 9); ints << 3
          int8_a >> 2; int8_a >> 7; uint8_a >> 7; int64_a >> perm[0]; np.ones(4) * m; np.arange(4) < v; 1 << labels
          np.float32(2) ** v; np.where(masks, m, 0); np.select([m > 1, m > 0], [n, row], -1); np.isclose(v, w, 0.5)
          np.multiply.outer(u, m); np.add(f, f, dtype='float64'); np.logical_or(mask, u); np.power(pos, v)"""),
    Group("numpy-reductions", each("np.{}(t, {})", "sum mean amax var median", ["None", "1", "(0, 2), keepdims=True"])
          + each("T.logsumexp({})", ["m", "t, (0, 2)", "far * 9", "m, 1, keepdims=True", "odd[:1]", "odd[5:7]"])
          + """np.std(t, (0, 1), ddof=1); np.prod(m, 0); np.min(m); np.argmax(m, 1); np.all(masks, 0); np.ptp(m, 0)
          np.count_nonzero(holes, 1); np.average(m, 1, pos); np.average(m, weights=abs(n)); np.cumsum(int8_a)
          np.trace(t)
          np.cumsum(masks, 1); np.add.reduce(m); np.maximum.reduce(t, axis=2); np.add.accumulate(m); T.softmax(t, 1)
          T.log_softmax(v, 0); np.prod([s, s, 2]); np.prod(t.shape[1:]); np.quantile(m, [0.1, 1], 1); np.median(nans, 1)
          np.percentile(t, 30, keepdims=True); v.norm(np.inf) -> abs(v).max()
          T.trapezoid(m, pos) -> (m[:, 1:] + m[:, :-1]) @ np.diff(pos) / 2"""),
    Group("numpy-searching", each("np.nan{0}(nans[::2]); np.nan{0}(nans[::2], 1)", "sum prod mean max min std argmax")
          + """np.nanmax(nans[:1], 0); np.isin(ints, j); np.digitize(m, kinks); np.digitize(kinks, kinks[::-1], True)
          np.interp(m, kinks, v); np.interp(kinks, unit, v, 7, 8); np.array_equal(m, m); np.array_equal(m, m.T)
          np.searchsorted(kinks, v); np.sort(m, 0); np.argsort(v); np.diff(m, 1, 0)"""),
    Group("numpy-shapes", """
          np.expand_dims(m, 1); np.expand_dims(m, (0, -1)); np.moveaxis(h, 0, -1); np.moveaxis(h, (0, 1), (3, 0))
          np.rollaxis(h, 3, 1); np.flip(t); np.flip(t, (0, -1)); np.fliplr(m); np.flipud(m); np.rot90(m); np.ravel(m)
          np.rot90(t, 3, (2, 0)); np.squeeze(flat, 0); np.reshape(t, (4, -1)); t.reshape(6, 4)
          np.transpose(t, (-1, 0, 1))
          np.atleast_1d(s); np.atleast_2d(v); np.atleast_3d(v); np.atleast_3d(m); np.broadcast_to(flat, (2, 3, 4))
          np.broadcast_arrays(flat, thin); np.roll(m, (1, 2), (0, 1)); np.tile(v, (2, 1)); np.repeat(m, 2, axis=0)
          t.mT -> t.swapaxes(1, 2); np.triu(t); np.diagflat(im); np.take_along_axis(m, perms[:, :2], 1); np.size(m, 1)
          np.take_along_axis(m, im[:, :1], 0); np.take_along_axis(m, j, None); np.take(m, i, axis=0); np.copy(v)"""),
    Group("numpy-joining", """
          np.concatenate([m, n]); np.concatenate((m, np.ones((3, 1))), axis=1); np.concatenate([m, v], None)
          np.stack([m, n], 1); np.hstack([v, s]); np.hstack([m, q]); np.vstack([m, v]); np.dstack([m, n])
          np.append(v, m)
          np.column_stack([u, m]); np.block([[m, q], [v, u]]); np.split(m, 2, 1); T.split(m, 3)
          T.split(m, [1, -1], axis=1)
          np.array_split(v, 3); np.hsplit(m, [two]); np.vsplit(m, 3); np.dsplit(t, 2); T.array([[s, 1], [2, s]])"""),
    Group("numpy-creation", """
          T.full((2, two), s); T.full(3, 7); np.full_like(ints, 2); np.zeros_like(m); T.identity(3); T.indices((2, 3))
          np.linspace(s, 2, 5); T.linspace(0, 1, three, endpoint=False); np.linspace(u, 3, 4)
          T.linspace(0, 10, 4, dtype='int32')
          T.linspace(0, 1, 1); np.logspace(s, 2, 3); np.meshgrid(u, v); np.meshgrid(u, v, i, indexing='ij', sparse=True)
          T.mgrid[0:1:3j, 0:2] -> list(np.mgrid[0:1:3j, 0:2])"""),
    Group("numpy-data-dependent", """
          np.argwhere(masks); np.where(masks); np.delete(m, [0, 2], 1); np.delete(v, 1); T.triu_indices(3, 1)
          np.unique(ints, return_counts=True); np.compress(mask, m, axis=0)"""),
    Group("numpy-padding", each("np.pad(m, ((1, 2), (5, 0)), {})", _MODES) + each("np.pad(ints, 2, {})", _MODES)
          + """np.pad(v, (two, 1), constant_values=(s, 3)); np.pad(row, 1); np.pad(one, 3, 'reflect'); np.pad(e, 1)
          np.pad(v, 3, 'linear_ramp', end_values=(1, -1)); np.pad(m, im ** 2, 'edge'); np.pad(m, sizes)
          np.pad(m, (7, 9), 'reflect', reflect_type='odd'); np.pad(ints, (9, 2), 'symmetric', reflect_type='odd')
          np.pad(one, 2, 'reflect', reflect_type='odd'); np.pad(m, 2, 'mean', stat_length=(1, 2))
          np.pad(v, 1, 'maximum', stat_length=9); np.pad(v, 1, 'median', stat_length=two)"""),
    Group("numpy-products", each("{}", "v@w m@v u@m m@k t@k t@v u@t t@b k.T@b h@cube[0] t[:1]@b t[:,None]@b".split())
          + """np.ones((2, 3)) @ m; np.dot(m, k); np.inner(m, t); np.vdot(m, n); np.outer(u, v); np.kron(m, k)
          np.kron(u, m)
          np.cross(q, u); np.cross(m, n, axis=0); np.tensordot(t, m); np.corrcoef(m); np.cov(v); T.vecdot(m, v) -> m @ v
          np.cov(m, fweights=perm + 1, aweights=pos); masks @ masks.T"""
          + each(";np.{0}({1}, {2!r})", "convolve correlate", ["float64_a, v", "v, float64_a"], "full same valid")),
    Group("numpy-einsum", _einsums(
          "ij,jk->ik m, k", "ij,jk m, k", "ji m", "ii q", "ii->i q", "ij-> m", "i,j u, v", "ij,ij->i m, n",
          "ij,ij->ij m, n", "iij->j cube", ",i s, v",
          "bij,bjk->bik t, b", "...ij,...jk t, b", "...j,j->... t, v", "i,ij,jk,k u, m, k, k[0]",
          "abcd,bc->da h, m", "ij,ij->j flat, m", "ij,ij-> row, m", "ij,kj->ik ints, fm", "a...,a...->... t, t[:, :1]",
          "ij,kj masks, masks") + ["np.einsum(m, [0, 1], k, [1, 2], [2, 0])"]),
]  # fmt: skip

SMOOTH = [
    Group("numpy-functions", """
          np.logaddexp(v, w); np.logaddexp(v, v + 0); T.logsumexp(m, 1); np.hypot(v, w); np.sinc(kinks / 2)
          T.softmax(m, 0); T.log_softmax(m); np.median(m, 1); np.interp(unit, kinks, v); np.linspace(s, v, 3)"""),
    Group("numpy-arrays", """
          t @ b; np.einsum('ij,jk,kl', m, k, k.T); np.einsum('ii', q); np.pad(m, 2, 'reflect')
          np.pad(v, 1, constant_values=s)
          np.take_along_axis(m, perms % 3, 1); np.flip(m); np.convolve(u, v); np.cross(q, u)"""),
]  # fmt: skip
