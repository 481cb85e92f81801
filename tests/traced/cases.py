"""A call of every function that has a traced form. Each line is an expression; see ``test_functions``."""

# ruff: noqa: E501
import tensorfuse.numpy as np
from tensorfuse.scipy import linalg, special

#: ``a`` and ``b`` are arrays of one shape, of 0 to 3 axes; ``v`` and ``w`` vectors of 5; ``m`` and ``n`` are 3 by 4;
#: ``t`` is 2 by 3 by 4. ``q`` is a well-conditioned 3 by 3, ``s`` a positive definite one, ``i`` holds 6 of 0, 1 and 2.
#: Any dtype is tried for a to t, unless the line starts with "f:" (real floats), "r:" (not complex) or "i:" (integers).
LINES = """
np.all(a); np.any(a); np.all(t, (0, 2), keepdims=True); np.any(m, 1, where=n > 0); np.count_nonzero(t, 1)
np.sum(a); np.sum(t, -1); np.sum(t, (0, 1), keepdims=True); np.sum(m, 0, initial=2, where=n != 0); r: np.sum(m, dtype="f8")
np.prod(a); np.prod(m, 0); np.nansum(t, 1); np.nanprod(m, 0); np.cumsum(a); np.cumsum(t, 1); np.cumprod(m, -1)
np.nancumsum(m, 0); np.nancumprod(v); np.cumulative_sum(m, axis=1, include_initial=True); np.cumulative_prod(v)
np.max(a); np.min(a); np.amax(t, 1); np.amin(t, (0, 2), keepdims=True); r: np.max(m, 0, initial=1, where=n > 0); r: np.ptp(m, 1)
np.argmax(a); np.argmin(a); np.argmax(t, 1); np.argmin(t, -1, keepdims=True); r: np.nanargmax(v); r: np.nanargmin(m, 1)
r: np.nanmax(m, 1); r: np.nanmin(v); np.mean(a); np.mean(t, (0, 1)); np.mean(m, 1, where=n != 0); np.nanmean(m, 0)
np.var(a); np.var(t, 1, ddof=1); np.std(m, 0, keepdims=True); np.nanvar(m, 1, ddof=1); np.nanstd(v); np.std(v, correction=1)
np.average(m, 0); np.average(m, 1, [1, 2, 3, 4], True); np.average(v, weights=abs(w) + 1)
np.median(v); np.median(t, (0, 2)); r: np.nanmedian(m, 1); r: np.median(m, 0, keepdims=True)
f: np.quantile(t, 0.3, 1); f: np.percentile(m, [10, 55], 1); f: np.nanquantile(m, [0.4], 0, keepdims=True); f: np.nanpercentile(v, 70)
f: [np.quantile(v, [0, 0.3, 0.5, 0.6, 1], method=k) for k in METHODS]; i: np.percentile(v, 30)
f: np.quantile(v, [0.2, 0.7], method="inverted_cdf", weights=np.arange(5.0))
np.cov(m); np.cov(v, w); np.cov(m, rowvar=False, bias=True); np.cov(m, fweights=[1, 2, 1, 3], aweights=[1, 1, 2, 0.5]); f: np.corrcoef(m, n)
r: np.histogram(v, 4); r: np.histogram(t, [-3, 0, 1, 5], weights=t); f: np.histogram(t, 3, (-1, 2), True); r: np.histogram_bin_edges(m, 3)
f: np.histogram2d(v, w, (2, 3)); f: np.histogramdd(m.T, 2, density=True); np.bincount(i); f: np.bincount(i[:5], v, 4); r: np.digitize(m, [-1, 0, 2]); r: np.digitize(v, [2, 0], True)
np.sort(v); np.sort(t, 1); np.sort(m, None); np.argsort(t, 0, kind="stable"); np.sort_complex(v); np.lexsort((v, w > 0))
r: np.partition(v, 2)[2]; r: v[np.argpartition(v, 1)[1]]; np.searchsorted(np.sort(v), m); r: np.searchsorted(v, w, "right", np.argsort(v))
np.unique(a); np.unique(m, True, True, True); r: np.unique(i.reshape(3, 2), True, True, True, axis=0); np.unique_all(i); np.unique_counts(i); np.unique_inverse(i); np.sort(np.unique_values(v))
np.isin(m, v); np.isin(v, np.tile(t, 2), invert=True); np.intersect1d(v, w, return_indices=True); np.union1d(v, m); np.setdiff1d(m, v); np.setxor1d(v, w)
np.nonzero(t); np.flatnonzero(a); np.argwhere(a); np.where(m); np.where(a, b, 2); np.where(m > 0, 1.5, n); np.extract(m, n); np.compress([1, 0, 1], m, 0); np.trim_zeros(v)
np.select([m != 0, n != 0], [m, n], 3); np.choose(i[:4], m); np.choose(i + 1, [1, v[0], 3], mode="wrap"); r: np.piecewise(v, [v < 0, v > 1], [lambda x: x * x, 1, abs])
r: np.clip(a, 0, 2); r: np.clip(m, n, None); r: m.clip(max=1.5); np.take(t, i); np.take(t, [[0, -1]], 1); np.take(v, i + 4, mode="clip"); np.take(v, i[0]); np.take_along_axis(m, i.reshape(3, 2), 1)
np.unravel_index(i * 3, (2, 4)); np.ravel_multi_index((i, i[::-1]), (3, 3), order="F"); m[np.ix_(i, i[:2])]; np.diag_indices_from(q); np.tril_indices_from(m); np.triu_indices_from(m, 1)
np.put(m, i * 2, v); np.put_along_axis(m, i[:3, None], 1, 1); np.putmask(m, n != 0, m[0]); np.place(m, n != 0, v); np.copyto(m, n, where=m != 0); np.fill_diagonal(m, v); np.fill_diagonal(m, 1)
np.concatenate([m, n], 1); np.concatenate([a, v], None); np.concat((v, [1.5])); np.stack([a, b], -1); np.hstack([v, 1]); np.vstack([m, n[0]]); np.dstack([m, n]); np.column_stack([v, w])
np.block([[m, n], [n, m]]); np.append(m, 3); np.append(m, n, 0); np.delete(m, 1, 1); np.delete(v, i); np.delete(v, i[0]); np.delete(t, slice(1, None, 2), 2)
np.insert(m, 1, 5, 1); np.insert(m, -1, m[0], 0); np.insert(v, [len(v)], w[:3]); np.insert(v, [1, -1, 1], w[:3]); np.insert(m, i[0], n[0], 0); np.resize(m, (5, 3)); np.tile(a, 2); np.tile(m, (2, 1, 2)); np.repeat(a, 2); np.repeat(m, [1, 0, 2], 0); np.repeat(v, i[:5])
np.roll(a, 1); np.roll(t, (1, -1), (0, 2)); np.roll(m, i[0], 1); np.r_[v, 1, 0:3]; np.c_[v, w]; np.r_["0,2", v, w]
np.pad(m, 1); np.pad(m, ((0, 1), (2, 0)), constant_values=v[0]); [np.pad(m, (2, 5), k) for k in ("edge", "wrap", "reflect", "symmetric")]; f: [np.pad(m, 1, k) for k in ("mean", "maximum", "linear_ramp")]
np.reshape(t, (4, -1)); np.reshape(m, (2, 6), order="F"); np.ravel(a); np.ravel(t, "K"); t.flatten("F"); np.transpose(t, (1, 0, 2)); np.permute_dims(m, (1, 0)); np.swapaxes(t, 0, -1); np.matrix_transpose(t)
np.moveaxis(t, 0, -1); np.rollaxis(t, 2); np.expand_dims(a, (0, -1)); np.squeeze(a); np.squeeze(m[None], 0); np.flip(a); np.fliplr(t); np.flipud(m); np.rot90(t, 3, (1, 2))
np.atleast_1d(a); np.atleast_2d(a, v); np.atleast_3d(a); np.broadcast_to(v, (2, 5)); np.array(np.broadcast(m, n[0]).shape); np.broadcast_arrays(m, n[0], 1); np.diagonal(t, 1, 1, 2); np.real(a); np.imag(a); np.r_[0.0, v[0] * 0 : v[0] * 0 + 3 : 0.5]; np.r_[v[0] : v[1] : 4j]
np.split(m, 2, 1); np.array_split(v, 3); np.hsplit(m, [1]); np.vsplit(m, 3); np.dsplit(t, [1, 9]); np.unstack(t, axis=1)
np.lib.stride_tricks.sliding_window_view(m, (2, 2)); np.lib.stride_tricks.sliding_window_view(t.ravel(), 20); np.lib.stride_tricks.as_strided(v.copy(), (2, 2), (v.itemsize,) * 2)
np.array([v, w]); np.array([[v[0], 1], [2.5, w[1]]]); r: np.array(a, "f4", ndmin=2); np.asarray(a); np.asanyarray(v); np.ascontiguousarray(m.T); np.asfortranarray(m); np.copy(a); np.astype(a, bool); np.from_dlpack(v.copy()); np.require(m, None, "F"); np.asarray_chkfinite(i)
np.zeros_like(a); np.ones_like(m, int); np.full_like(m, v[0]); np.empty_like(a).shape; np.full((2, 3), v[0]); np.zeros((2, i[0])); np.ones(v[v != 0].shape); np.empty(3).shape; np.fromiter(v, v.dtype); np.fromfunction(lambda x, y, c: x * c + y, (2, 2), c=v[0])
np.arange(i[0] + 2); np.arange(i[0], 4, 0.5); r: np.linspace(v[0], v[1], 4, retstep=True); f: np.linspace(v, w, 3, False, axis=1); f: np.logspace(0, v[0], 3); f: np.geomspace(abs(v[0]) + 1, 100, 4)
np.eye(3, k=i[0]); np.identity(i[0]); np.tri(3, 4, i[0]); np.tril(t, 1); np.triu(m, -1); np.diag(v, -1); np.diag(m, 1); np.diagflat(m); np.vander(v, 3); np.meshgrid(v, m[0]); np.meshgrid(v, w, i, indexing="ij", sparse=True)
np.dot(a, v[0]); np.dot(m, n.T); np.dot(t, n[0]); np.dot(n[:, 0], t); np.matmul(t, m.T); t @ t.mT; v @ w; np.vdot(m, n); np.inner(t, m); np.outer(v, m); np.tensordot(t, m); np.tensordot(t, n, (1, 0)); np.kron(m, v)
np.vecdot(t, m); np.matvec(t, n[0]); np.vecmat(n[:, 0], t); np.cross(m.T, n.T); np.trace(t, 1, 1, 2); np.einsum("ij,kj->ik", m, n); np.einsum("bij,ij,j", t, m, n[0]); np.einsum("ii", q); np.einsum_path("ij,kj", m, n)[0]
np.diff(t, 2); np.diff(m, axis=0, prepend=0); np.ediff1d(v, w[:1]); np.gradient(m); f: np.gradient(v, [0, 1, 3, 4, 8], edge_order=2); f: np.gradient(m, 0.5, axis=1, edge_order=2); np.trapezoid(m, dx=2); f: np.trapezoid(v, w)
f: np.unwrap(m * 3); r: np.interp(m, [-1, 0, 2], w[:3]); f: np.interp(v, [0, 1], [3, 4], -1, period=1.5); [np.convolve(v, w[:2], k) for k in MODES]; [np.correlate(v[:2], w, k) for k in MODES]; f: np.convolve(np.tile(v, 8), np.tile(w, 7), "same")
np.polyval(v, m); np.polyadd(v, w[:2]); np.polysub(v[:2], w); np.polymul(v, w); f: np.polydiv(v, [2, 1]); np.polyder(v, 2); np.polyint(v, 2, [1, 2]); np.polyfit(np.arange(5), q[0, 0] * np.arange(5) ** 3, 2, cov=True); f: np.poly(v); np.sort(abs(np.roots(s[0] + 1)))
np.round(a); np.around(m, 1); r: np.round(m * 7, -1); f: np.fix(a); np.angle(a, True); np.sinc(a); r: np.i0(m / 2); np.nan_to_num(a); f: np.nan_to_num(m, False, 1, 2); f: np.isposinf(a); f: np.isneginf(a); np.isreal(m); np.iscomplex(m)
np.isclose(a, b); np.isclose(m, 1, atol=0.6); np.allclose(m, m, equal_nan=True); np.array_equal(m, n); np.array_equal(m, v); np.array_equiv(m, m[0]); np.packbits(t != 0, -1); np.unpackbits(i.astype("u1"), count=13, bitorder="little")
np.shape(a); np.ndim(a); np.size(t, 1); np.iscomplexobj(a); np.isrealobj(a); np.isfortran(m); np.result_type(a, 1.0); np.can_cast(m, "f4"); r: np.common_type(q); np.shares_memory(v[:2], v[1:]) * 0; np.may_share_memory(v, w)
np.apply_along_axis(np.sum, 1, t); np.apply_along_axis(lambda x: np.outer(x, x), 0, m); np.apply_over_axes(np.sum, t, [0, 2]); np.vectorize(lambda x, y: x * y + 1)(m, n[0]); np.vectorize(np.dot, signature="(n),(n)->()")(m, n)
np.add.reduce(t, 1); np.subtract.reduce(m); f: np.logaddexp.reduce(t, (0, 2)); i: np.bitwise_or.reduce(m, 1, where=n > 0); np.logical_xor.reduce(m); r: np.maximum.accumulate(v); np.subtract.accumulate(m, 1); np.add.reduceat(t, [0, 2, 1], 2); r: np.minimum.reduceat(v, [0, 3])
np.multiply.outer(v, m); np.add.at(v, i, w[0]); r: np.maximum.at(m, (i, i), n[0, 0]); np.negative.at(v, i); np.add(m, n, out=m, where=n != 0); np.sum(t, 0, out=m); np.multiply(v, w, dtype="c16")
np.linalg.inv(q); np.linalg.det(q); np.linalg.slogdet(q); np.linalg.solve(q, s); np.linalg.solve(q, s[0]); np.linalg.cholesky(s); abs(np.linalg.eigh(s)[1]); np.linalg.eigvalsh(s); np.sort(np.linalg.eigvals(s).real); np.sort(np.linalg.eig(s)[0].real)
np.linalg.svd(q, compute_uv=False); abs(np.linalg.svd(q[:2], False)[2]); np.linalg.svdvals(q); np.linalg.qr(q); np.linalg.pinv(q[:2]); np.linalg.lstsq(q[:, :2], s[0]); np.linalg.matrix_rank(q); np.linalg.cond(q); np.linalg.matrix_power(q, 3)
np.linalg.norm(a); np.linalg.norm(m, 1); np.linalg.norm(t, np.inf, 1); np.linalg.norm(q, "nuc"); np.linalg.vector_norm(t, axis=(0, 1), ord=3); np.linalg.matrix_norm(t); np.linalg.multi_dot([m, n.T, m, n[0]]); np.linalg.tensorinv(q, 1); np.linalg.tensorsolve(q, s[0])
np.linalg.cross(m.T, n.T); np.linalg.diagonal(t); np.linalg.trace(t); np.linalg.outer(v, w); np.linalg.tensordot(m, n); np.linalg.matmul(m, n.T); np.linalg.vecdot(m, n); np.linalg.matrix_transpose(m)
np.fft.fft(v); np.fft.ifft(m, 6, 0, "ortho"); r: np.fft.rfft(t); np.fft.irfft(m); np.fft.irfft(v, 7, norm="forward"); np.fft.hfft(v); r: np.fft.ihfft(m); np.fft.fft2(t); np.fft.ifft2(m); np.fft.fftn(t, (2, 5), (0, 1)); np.fft.ifftn(t)
r: np.fft.rfft2(m); np.fft.irfft2(m); r: np.fft.rfftn(t); np.fft.irfftn(t); np.fft.fftshift(m); np.fft.ifftshift(v); np.fft.fftfreq(5, s[0, 0]); np.fft.rfftfreq(6, s[0, 0])
f: special.logsumexp(t, 1); f: special.logsumexp(m, b=abs(n), keepdims=True); f: special.softmax(t, (0, 2)); f: special.log_softmax(m, 1); special.polygamma(2, s + 9); special.multigammaln(s.astype(float) + 9, 3); special.factorial(i); special.comb(i + 3, i); special.perm(i + 3, i); special.zeta(s + 9); special.softplus(s)
linalg.solve_triangular(q, s, 1, True); linalg.cholesky(s); linalg.cho_solve(linalg.cho_factor(s), q); linalg.solve(s, q, assume_a="pos"); linalg.inv(q); linalg.det(q).dtype.name; linalg.det(q).astype(q.dtype); linalg.expm(q / 9); linalg.block_diag(q, s[0])
m[1]; m[1, 2]; m[::-1, 1:3]; t[..., None, ::-2]; m[i]; m[i[0]]; m[:, i]; t[i[:2] % 2, :, [0, 3]]; t[0, :, i]; t[:, i, i]; m[m != 0]; t[:, n != 0]; m[v[:3] != 0, 1]; m[i[0] :]; v[: i[0] + 1 : 2]; a[...]; a[()]; a[True]; m[[]]; m.flat[i]
a.item(0); v.tolist(); a.sum(); a.copy(); m.compress([1, 0, 1], 0); m.sort(0); v.fill(1); m.conj(); m.nbytes; m.dot(n.T); m.view(); i.view("u8"); r: round(v[0] * 1.0); len(m); list(v); a == None
"""
CASES = [case.strip() for line in LINES.strip().splitlines() for case in line.split(";")]
KINDS = {"f:": "f", "r:": "biuf", "i:": "iu"}
NAMES = {
    "np": np,
    "special": special,
    "linalg": linalg,
    "MODES": ("full", "same", "valid"),
    "METHODS": "linear lower higher midpoint nearest inverted_cdf averaged_inverted_cdf closest_observation hazen "
    "weibull interpolated_inverted_cdf median_unbiased normal_unbiased".split(),
}
