"""The table: Theano's API. After changing a group that has ``theano=True``, run ``record.py``."""

from tests.table.groups import Group, each
from tests.table.inputs import COMPLEX, DTYPES, SIGNED, UNSIGNED

ANYWHERE = "exp exp2 expm1 sin cos tan arctan sinh cosh tanh arcsinh sqr neg abs_ sgn inv floor ceil trunc"
POSITIVE = "log log2 log10 log1p sqrt"
COMPARISONS = "lt le gt ge eq neq"
#: Index expressions into t, of shape (2, 3, 4), that Theano and NumPy both take.
BASIC_KEYS = """
    1 -1 back 0,1 0,-1,2 1,:,two 1: :-1 :,1: :,::2 ::-1 :,::-1,1::2 ...,-3:-1 ...,3:0:-2 :,5: :,-9:9 :,2:1 ...,1
    :,zero:two :,:,back: ...,::two ...,three::back ...,two:zero:back :,1:2
"""
ARRAY_KEYS = """
    single [1,0,1] :,i ...,j :,im :,i,j 0,i 1,i,j :,i,1: single,:,j :,i,2 :,single,j :,im,im[0] [0,1],:,[3,3]
    :,i[:,None],j :,no_index ::-1,i
"""
MASK_KEYS = ":,mask :,masks t>0 t>9 0,mask :,mask,1:3"


def _integer_group(dtypes):
    cases = each("{0}_a {1} {0}_b", dtypes, "+ - * // % & | ^ <") + each("~{0}_a; abs({0}_a); T.sqr({0}_a)", dtypes)
    cases += each("T.{1}({0}_a, {0}_b)", dtypes, "maximum minimum eq") + each("-{0}_a; T.sgn({0}_a)", dtypes)
    return cases + each("{0}_b ** ({0}_b % 4).astype('{0}'); T.switch({0}_a, {0}_a, {0}_b)", dtypes)


def _dtype_operations(dtypes):
    cases = each("{0}_a.{1}()", dtypes, "sum max argmax any all") + each("{0}_b.prod(); {0}_b.min()", dtypes)
    cases += each("!{0}_a.min(); !{0}_a.argmin()", dtypes)  # Theano negates, which overflows at the lowest integer
    cases += each("{0}_a[j]; {0}_a[::-2]; T.sort({0}_a); T.concatenate([{0}_a, {0}_b])", dtypes)
    return cases + each("T.set_subtensor({0}_a[perm], {0}_b[:4]) -> written({0}_a, perm, {0}_b[:4])", dtypes)


ELEMENTWISE = [
    Group("unary", each("T.{}(v)", ANYWHERE + " deg2rad rad2deg") + each("T.{}(pos)", POSITIVE)
          + "T.arcsin(unit); T.arccos(-unit); T.arctanh(unit); T.arccosh(pos + 1)"),
    Group("unary-float32", each("T.{}(f)", ANYWHERE) + each("T.{}(abs(f))", POSITIVE), floatX="float32"),
    Group("unary-nan-inf", each("T.{}(odd)", f"{ANYWHERE} {POSITIVE} isnan isinf arcsin arccos arctanh arccosh")),
    Group("unary-of-integers", each("T.{}({}_b)", "exp tanh sin floor ceil trunc isnan isinf", "int8 int32 uint16")
          + "T.inv(ints + 6); T.sqrt(labels); T.log(labels); T.exp(bool_a); T.deg2rad(ints)", numpy=False),
    Group("binary", each("m {} {}", "+ - * / // %", "n row col s v") + "pos ** v; v ** 2; v ** 3; pos ** 0.5; 2 ** v"
          + "; pos ** -1; v ** perm; T.arctan2(m, n); T.maximum(m, row); T.minimum(col, m); row + col; 1 - v; 2 / v"),
    Group("binary-nan-inf", each("odd {} odd2", "+ - * / **") + each("T.{}(odd, odd2)", COMPARISONS)
          + each("T.{0}(odd, odd2); T.{0}(odd2, odd)", "maximum minimum arctan2")
          + "T.switch(odd, odd2, 3); T.clip(odd, -1, 0.75); T.isclose(odd, odd2); T.isclose(odd, odd, equal_nan=True)"),
    Group("selection", each("T.{}(ints, j)", COMPARISONS) + """
          T.switch(masks, m, n); T.switch(m > 0, row, 0); T.switch(s > 1, m, col); T.where(mask, u, 2)
          T.clip(m, -1, 1); T.clip(m, row, 1.9); T.clip(ints, 0, 3); m.clip(-s, s); T.allclose(m, m + 1e-9)
          T.isclose(v, w, rtol=0.5); T.add(m, n, row) -> m + n + row; T.mul(m, s, col) -> m * s * col
          T.largest(v, w) -> np.maximum(v, w); T.smallest(v, w, pos) -> np.min([v, w, pos], 0)
          T.clip(v, 1, -1) -> np.where(v < 1, 1, -1)"""),
    Group("rounding", """
          T.round(halves); T.iround(halves) -> np.rint(halves); T.round(odd); T.round(f); halves // 2; halves % -2
          T.round(halves, mode='half_away_from_zero') -> np.trunc(halves + np.copysign(0.5, halves))
          ints // 2; ints % 2; ints // -3; ints % -3; T.divmod(ints, 4); T.ceil_intdiv(ints, 2) -> -(-ints // 2)
          halves.astype('int32'); halves.astype('bool'); odd.astype('bool'); odd.astype('float32')"""),
    Group("special", each("T.{}(v)", "erf erfc erfcx j0 j1 i0 i1") + each("T.{0}(pos); T.{0}(v)", "gamma gammaln psi")
          + """T.erfinv(unit); T.erfcinv(unit); T.jv(2, pos); T.iv(1.5, pos); T.erf(f); T.gammaln(labels + 1)
          T.tri_gamma(pos) -> T.polygamma(1, pos); T.chi2sf(pos, 3) -> T.chdtrc(3, pos); T.gammainc(unit, pos)
          T.gammaincc(pos, unit); T.gammal(pos, unit) -> T.gammainc(pos, unit) * T.gamma(pos); T.erf(odd); T.erfc(odd)
          T.gammau(pos, unit) -> T.gammaincc(pos, unit) * T.gamma(pos); T.xlogx.xlogx(holes) -> T.xlogy(holes, holes)
          T.xlogx.xlogy0(ties, ties * 2) -> T.xlogy(ties, ties * 2)"""),
    Group("sigmoid-softplus", each("T.nnet.sigmoid({0}) -> T.expit({0})", "v f far odd")
          + each("T.nnet.softplus({0}) -> np.logaddexp(0, {0})", "v f far odd")),
    Group("signed-narrow", _integer_group(SIGNED[:2])),
    Group("signed-wide", _integer_group(SIGNED[2:])),
    Group("unsigned-narrow", _integer_group(UNSIGNED[:2])),
    Group("unsigned-wide", _integer_group(UNSIGNED[2:])),
    Group("bool", each("bool_a {} bool_b", "+ * & | ^ < >=") + each("T.{}(bool_a, bool_b)", "maximum minimum eq neq")
          + "~bool_a; abs(bool_a); 1 - bool_a; bool_a * 2; T.switch(bool_a, bool_b, bool_a); bool_a.mean();"
          + _dtype_operations(["bool"])),
    Group("float16", each("float16_a {} float16_b", "+ - * / <") + each("T.{}(float16_a)", "exp tanh abs_ floor sqr")
          + "float16_a.mean(); T.dot(float16_a, float16_b); T.cumsum(float16_a);" + _dtype_operations(["float16"])),
    Group("complex", each("{0}_a {1} {0}_b", COMPLEX, "+ - * /") + each("T.eq({0}_a, {0}_b); {0}_a[j]", COMPLEX)
          + each("T.{1}({0}_a)", COMPLEX, "real imag conj angle abs_ exp log sqrt neg sum mean")
          + """T.complex(v, w) -> v + 1j * w; T.complex(f, f) -> f + 1j * f; T.dot(complex128_a, complex128_b)
          T.complex_from_polar(pos, v) -> pos * np.exp(1j * v); T.real(v); T.imag(v); T.conj(v)"""),
    Group("casts", each("{}_b.astype('{}')", "bool int8 uint8 int64", DTYPES)
          + each("abs({}_a).astype('{}')", "float32 float64", DTYPES)
          + each("int64_a.astype('{}')", "int8 uint8 int32 uint64 float32") + "uint64_a.astype('float64')"),
    Group("promotion", each("{}_b + {}_b", "bool int8 uint8 int32 uint64 float16 float32", "int16 int64 uint32 float32")
          + "int8_a < uint8_a; int32_a < float32_b; T.switch(bool_a, int8_b, float32_a); T.dot(ints, f)"),
]  # fmt: skip

_LITERALS = """
    T.constant(1); T.constant(200); T.constant(70000); T.constant(2 ** 40); T.constant(True); T.constant(0.1)
    T.constant(0.5); T.constant([1, 2]); T.constant([[0.5, 2]]); T.constant(100) + T.constant(100); f * 70000; f * 300
    f * 0.5; f * 0.1; f * np.float64(2); f * s; f / f.shape[0]; f * i; f * i.astype('int16'); T.exp(i); i / 2; i / j
    i * 0.5; fm.mean(); fm.mean(0); fm.var(1); fm.std(); fm.var(ddof=1); f.norm(2); f.norm(3); T.zeros((2,)); T.eye(2)
    T.arange(0, 1, 0.25); T.constant(3, dtype='float32'); T.as_tensor_variable([s, 1]); T.sum([f, f]); cancelling.sum()
"""
DTYPE_RULES = [
    Group("literals-float32", _LITERALS, numpy=False, floatX="float32"),
    Group("literals-float64", _LITERALS, numpy=False),
    Group("operations-signed", _dtype_operations(["int8", "int16", "int64"])),
    Group("operations-unsigned", _dtype_operations(UNSIGNED)),
]

_AXES = ["", "axis=0", "axis=-1", "axis=(0, 2)", "axis=1, keepdims=True", "keepdims=True"]
REDUCTIONS = [
    Group("sums", each("T.{}(t, {})", "sum prod mean var", _AXES) + "t.std(1); m.var(0, ddof=1); s.sum(); s.mean()"),
    Group("extremes", each("T.{}(t, {})", "max min", _AXES) + each("T.{}(t > -1.5, {})", "any all", _AXES)
          + each("T.{}(t, {})", "argmax argmin", ["", "axis=0", "axis=-1", "axis=1, keepdims=True"])
          + "ties.argmax(1); ties.argmin(0); ties.argmax(); T.ptp(m, 1); s.max(); s.argmax(); row.max(0); thin.min(1)"),
    Group("reduction-options", """
          t.argmax((0, 2)); t.argmin([1, 2], keepdims=True); T.max_and_argmax(m, 1); T.max_and_argmax(m, keepdims=True)
          m.sum(()); m.sum([1, 1]); ints.sum(dtype='int8'); fm.sum(acc_dtype='float32'); fm.sum(dtype='float64')
          ints.mean(); ints.mean(dtype='float32'); masks.mean(dtype='float32'); masks.sum(0); ints.var(); ints.std(0)
          m.var(1, corrected=True); m.var(1, ddof=1, corrected=True); m.var(ddof=1); T.mean(fm, op=True); m.norm(1)
          m.norm(2, axis=1, keepdims=True); row.sum(1); col.mean(0, keepdims=True); ints.prod(0); t.size; m.trace()
          !T.sum(m, T.constant(1)) -> m.sum(1); m.sum(np.int64(0))
          T.prod(holes, 1, no_zeros_in_input=False)""", numpy=False),
    Group("reductions-nan-inf", each("nans.{}({})", "max min argmax argmin sum prod any all", ["", "0", "1"])
          + each("long.{}()", "max min argmax argmin") + "long.astype('float32').max(); T.cumsum(nans, 1)"
          + "; long.reshape((2, 2500)).max(1); long.reshape((2500, 2)).min(0)"),
    Group("running", each("T.{}({})", "cumsum cumprod", ["v", "m", "m, 0", "t, -2", "ints, 1", "holes, 1", "row, 0"])
          + each("T.extra_ops.diff({})", ["v", "m, 2", "m, axis=0", "ints"]) + "T.cumsum(s); T.cumsum(one)"),
    Group("sorting", each("T.sort({})", ["v", "m", "t, 1", "m, None", "ints, 0", "nans", "nans, 0", "odd", "row"])
          + each("T.argsort({}, kind='mergesort')", ["v", "t, 0", "m, None", "ties", "ints, 0", "nans", "odd", "odd2"])
          + """T.sort(m, back); T.argsort(t, zero); !T.topk(m, 2) -> np.sort(m)[:, 2:]
          !T.argtopk(m, -two, axis=0) -> np.argsort(m, 0)[:2]; !T.topk(m, 3, None) -> np.sort(m, None)[-3:]
          T.topk_and_argtopk(v, 1, sorted=False, idx_dtype='int32') -> [v.max()[None], v.argmax()[None]]"""),
]  # fmt: skip

SHAPES = [
    Group("reshaping", """
          t.reshape((6, 4)); t.reshape((-1, 2)); t.reshape((1, -1)); m.reshape((two, -1)); m.reshape(n.T.shape); t.T
          t.reshape((t.shape[0], -1)); t.reshape((back, three)); m.reshape(sizes, ndim=2) -> m.reshape(sizes)
          one.reshape(()); s.reshape((1, 1)); t.flatten(); h.flatten(2) -> h.reshape(2, -1); s.flatten(); row.ravel()
          T.flatten(h, outdim=3) -> h.reshape(2, 3, -1); row.flatten(2) -> row; t.transpose(1, 0, 2); t.swapaxes(0, -1)
          m.dimshuffle(1, 'x', 0) -> m.T[:, None]; row.dimshuffle(1) -> row[0]; row.squeeze(); flat.squeeze() -> flat
          T.shape_padleft(v, 2) -> v[None, None]; T.shape_padright(v) -> v[:, None]
          T.shape_padaxis(m, -2) -> m[:, None]
          T.addbroadcast(flat, 0) + m -> flat + m; T.unbroadcast(row, 0) -> row; t.shape[-1]
          t.shape -> np.array(t.shape); t.shape[1:] -> np.array([3, 4]); s.shape -> np.zeros(0)
          T.patternbroadcast(thin, (False, True)) -> thin; (1,) + m.shape -> np.array([4, 5]); m.copy()
          T.specify_shape(m, (3, 4)) -> m; tuple(h.shape[1:]); t.reshape((T.prod(t.shape[:2]), 4))
          t.reshape(T.concatenate([[1], t.shape[::-1]]), ndim=4) -> t.reshape(1, 4, 3, 2)"""),
    Group("joining", """
          T.concatenate([m, n]); T.concatenate([m, col], axis=1); T.concatenate([m, ints, fm], -1); T.stack([m, n])
          T.concatenate([row, flat], 1); T.concatenate([row, row]); T.stack([m, n], axis=-1); T.stack([s, 2, s])
          T.stack(v, w) -> np.stack([v, w]); T.stack([v]); T.stack([s]); T.join(back, m, n) -> np.hstack([m, n])
          T.horizontal_stack(m, q) -> np.hstack([m, q]); T.vertical_stack(m, row) -> np.vstack([m, row])
          T.stacklists([[s, s], [s, -s]]) -> np.array([[s, s], [s, -s]])
          T.split(m, [1, 3], 2, 1) -> np.split(m, [1], 1)
          T.split(float64_a, sizes, 2) -> np.split(float64_a, [4]); T.roll(v, 1); T.roll(m, -5, 1); T.roll(m, two)
          T.roll(t, back, 1); T.roll(v, 0); T.roll(m, 3, axis=0)"""),
    Group("repeating", """
          T.tile(v, 2); T.tile(m, (2, 1)); T.tile(v, (2, 1, 2)); T.tile(m, two); T.tile(row, (1, 2)); T.tile(s, (3,))
          !T.tile(m, single, ndim=3) -> m[None]; T.tile(v, (three, 1)); T.repeat(v, 2); T.repeat(m, two, 1)
          T.repeat(m, 2); T.repeat(row, 3, 0); T.repeat(row, 1, 0); T.repeat(m, counts, 0); T.repeat(u, counts)
          m.repeat(single, -1); T.repeat(v, 0); T.repeat(s, 2); T.repeat(u, counts * 0)"""),
    Group("creation", """
          T.zeros((two, 3)); T.ones((1, 3), 'int8'); T.zeros(m.shape); T.zeros(3); T.ones(()); T.zeros(row.shape)
          T.zeros(t.shape[1:], dtype='bool'); T.zeros_like(row); T.ones_like(ints); T.ones_like(s)
          m.zeros_like('int8') -> 0 * m
          T.alloc(s, 2, three) -> np.full((2, 3), s); T.alloc(v, 1, 4) -> v[None]; T.alloc(col, 2, 3, 4) -> col + 0 * t
          T.alloc(flat, 3, 4) -> flat + 0 * m; T.alloc(0, m.shape[0], 2) -> np.zeros((3, 2)); T.fill(m, s) -> 0 * m + s
          T.fill(row, col) -> 0 * row + col; T.eye(3); T.eye(two, 4, 1); T.eye(3, k=back, dtype='int32'); T.eye(1)
          T.identity_like(m) -> np.eye(3, 4); T.tri(3); T.tri(2, 4, 1, 'int8'); T.tril(m); T.triu(m, 1)
          T.tril(ints, -1)"""),
    Group("ranges", each("T.arange({})", ["5", "three", "1", "0", "back", "2, 9, 3", "5, 0, -2", "two, -4, back"])
          + each("T.arange({})", ["m.shape[0] + 1", "s, 3", "0, 1, 0.1", "3, dtype='float32'", "1, 3, dtype='int8'"])
          + """T.arange(1, 2, s / 4); T.mgrid[0:2, 1:7:2] -> list(np.mgrid[0:2, 1:7:2]); T.ogrid[0:two, 0:3]
          T.bartlett(5); T.bartlett(two); T.bartlett(1); T.bartlett(0)"""),
    Group("diagonals", """
          T.diag(v); T.diag(u, 1); T.diag(i, -2); T.diag(m); T.diag(m, 2); T.diagonal(m, -1); T.diagonal(t, 0, 1, 2)
          T.diagonal(h, 1, 2, 0); T.diagonal(m, 7); T.diag(one); T.fill_diagonal(m, s) -> np.where(np.eye(3, 4), s, m)
          T.fill_diagonal(k, 0) -> np.where(np.eye(4, 2), 0, k)
          T.fill_diagonal(cube, 7) -> written(cube, ([0, 1],) * 3, 7)
          T.fill_diagonal_offset(m, s, back) -> np.where(np.eye(3, 4, -1), s, m)
          T.fill_diagonal_offset(m, 5, 2) -> np.where(np.eye(3, 4, 2), 5, m)"""),
    Group("products", each("T.dot({})", "v,w m,v u,m m,k s,m t,k t,v u,t t,b row,k col,row ints,ints.T fm,f m.T,n")
          + """T.outer(u, v); T.outer(m, i); T.tensordot(t, m); T.tensordot(t, b, [[1, 2], [2, 1]])
          T.tensordot(u, v, 0)
          T.tensordot(h, k, 2); T.tensordot(t, b, [0, 0]); T.tensordot(m, n); T.batched_dot(t, b) -> t @ b
          T.batched_dot(m, n) -> (m * n).sum(1); T.batched_dot(t, k.T) -> (t @ k.T[..., None])[..., 0]
          T.batched_dot(k.T, b) -> (k.T[:, None] @ b)[:, 0]; T.batched_dot(u, m) -> u[:, None] * m; T.cov(m)
          T.cov(m, n, bias=True)
          T.batched_tensordot(t, b, [[1, 2], [2, 1]]) -> (t * b.swapaxes(1, 2)).sum((1, 2)); T.cov(m, rowvar=False)
          T.batched_tensordot(t, b, 1) -> t @ b; T.batched_dot(h, cube) -> h @ cube[:, None]"""),
    Group("empty", """
          e + e; T.exp(no_rows); no_rows + row; no_cols * col; e.sum(); e.prod(); no_rows.sum(0); no_rows.sum(1)
          no_rows.max(1); no_cols.argmax(0); e.any(); e.all(); no_cols.prod(1); T.concatenate([e, v]); T.cumsum(e)
          T.concatenate([no_rows, m]); no_rows.T; no_rows.reshape((2, 0)); no_rows[:, 1]; no_rows[::-1]; e[no_index]
          T.sort(e); T.argsort(no_cols); T.zeros((zero, 2)); T.tile(e, 2); T.dot(no_rows, k); T.dot(no_cols, no_rows)
          T.inc_subtensor(v[no_index], e) -> v; T.set_subtensor(m[:0], no_rows) -> m; T.nonzero(e); no_rows.size"""),
    Group("length-one", """
          one + one; one * s; flat + flat; thin * col; flat.sum(0); thin.mean(1); thin.argmax(1); one.max(); one[0]
          T.dot(thin, flat); T.dot(one, one); T.dot(flat, k); flat[0]; flat[0:1]; row[0:1]; row[:, 1:]; row[0]
          row[::-1]
          m[0:1]; one[::-1]; one[single - 1]; T.sort(one); T.concatenate([one, one]); flat.T; thin.var(1)
          row[[0, 0]]"""),
]  # fmt: skip


def _writes(keys):
    cases = each("T.set_subtensor(t[{0}], s) -> written(t, at[{0}], s)", keys)
    return cases + each("T.inc_subtensor(t[{0}], t[{0}] * 2) -> written(t, at[{0}], t[{0}] * 2, True)", keys)


INDEXING = [
    Group("read-basic", each("t[{}]", BASIC_KEYS + " ...,None 0,None,...,::2 ...")
          + each("!t[{}]", "None :,None,1 ::-2,None,1 0,...,None,i :,:,1,...,None range(2)")),
    Group("read-arrays", each("t[{}]", ARRAY_KEYS) + "m[T.arange(3), counts]; v[im]; m[i][j]; m[i[:1], None]"),
    Group("read-masks", each("t[{}]", MASK_KEYS) + """
          m[masks]; m[m.nonzero()]; T.nonzero(masks); T.flatnonzero(holes); T.nonzero_values(holes) -> holes[holes != 0]
          T.nonzero(ties, True) -> np.array(np.nonzero(ties)); T.extra_ops.compress(mask, m, 0); T.nonzero(odd)"""),
    Group("write-basic", _writes(BASIC_KEYS)),
    Group("write-arrays", _writes(ARRAY_KEYS)),
    Group("write-masks", _writes(MASK_KEYS)),
    Group("write-values", """
          T.set_subtensor(u[i], v) -> written(u, i, v); T.inc_subtensor(u[i], v) -> written(u, i, v, True)
          T.inc_subtensor(T.zeros(2)[[0, 0, 1]], 1) -> np.array([2, 1])
          T.set_subtensor(m[0][1], 9) -> written(m[0], 1, 9)
          T.set_subtensor(m[1:], v) -> written(m, at[1:], v)
          T.set_subtensor(m[:, :2], col) -> written(m, at[:, :2], col)
          T.set_subtensor(m[1:], flat) -> written(m, at[1:], flat)
          T.inc_subtensor(m[i], row) -> written(m, i, row, True)
          T.set_subtensor(ints[0], 7) -> written(ints, 0, 7); T.set_subtensor(m[i, j], w) -> written(m, (i, j), w)
          T.inc_subtensor(m[:, j], n) -> written(m, at[:, j], n, True); T.set_subtensor(m[:], n) -> n
          T.inc_subtensor(fm[0], f) -> written(fm, 0, f, True); T.set_subtensor(m[:, j], n) -> written(m, at[:, j], n)
          T.set_subtensor(masks[1], masks[0]) -> written(masks, 1, masks[0])"""),
    Group("taking", """
          T.take(m, j); T.take(m, j, 1); T.take(t, im, -2); m.take(1, 0); T.take(m, j * 3, 1, mode='wrap')
          T.take(m, j * 3, 0, mode='clip'); T.choose(counts % 2, T.stack([u, -u])); T.choose(perm, m, mode='clip')
          T.choose(j, m, mode='wrap'); T.permute_row_elements(m, perms) -> np.take_along_axis(m, perms, 1)
          T.permute_row_elements(m, perm, 1) -> m[:, np.argsort(perm)]; T.permute_row_elements(v, perms) -> v[perms]
          T.inverse_permutation(perms) -> np.argsort(perms); T.extra_ops.to_one_hot(labels, 4) -> np.eye(4)[labels]
          T.extra_ops.to_one_hot(i, three, 'int8') -> np.eye(3)[i]"""),
    Group("counting", """
          T.bincount(labels); T.bincount(perm, v); T.bincount(labels, minlength=6); T.unravel_index(perms * 3, (3, 4))
          !T.unravel_index(labels, (2, 2), order='F'); T.ravel_multi_index((perm % 3, perm), m.shape)
          T.ravel_multi_index((i, j), (2, 3), mode='wrap', order='F'); T.ravel_multi_index((i, j), (2, 3), mode='clip')
          T.extra_ops.searchsorted(pos, m); T.extra_ops.searchsorted(kinks, ties, 'right'); kinks.searchsorted(ties)
          T.extra_ops.searchsorted(v, s, sorter=T.argsort(v)); T.extra_ops.searchsorted(kinks, odd)"""),
    Group("unique", """
          T.extra_ops.Unique()(ints) -> np.unique(ints); T.extra_ops.Unique()(nans) -> np.unique(nans)
          T.extra_ops.Unique(True, True, True)(labels) -> np.unique(labels, True, True, True)
          T.extra_ops.Unique(True, False, True, 0)(perms[i]) -> np.unique(perms[i], True, False, True, 0)"""),
]  # fmt: skip

GRADIENT_CONVENTIONS = [
    Group("ties-and-kinks", each("T.grad(ties.{}.sum(), ties)", "max() max(1) min(0) argmax(1).astype('float64')")
          + each("T.grad(T.{}.sum(), kinks)", """maximum(kinks,1) maximum(1,kinks) minimum(kinks,0) minimum(0,kinks)
                 clip(kinks,0,1) clip(kinks,0*s,1) abs_(kinks) nnet.relu(kinks) round(kinks) sgn(kinks) floor(kinks)
                 sqrt(abs(kinks)+kinks*0)[2:] cast(kinks,'int32') gt(kinks,0) sqr(kinks) pow(kinks,3)""")
          + """T.grad(holes.prod(1).sum(), holes); T.grad(T.sqrt(holes).sum(), holes); T.grad((0 * v).norm(2), v)
          T.grad(u[i].sum(), u); T.grad((f * v).sum(), f); T.grad((f * f).sum(), f); T.grad(T.clip(v, -s, s).sum(), s)
          T.grad(fm.mean(), fm); T.grad(T.set_subtensor(u[i], v).sum(), [u, v]); T.grad((ints * s).sum(), ints)""",
          numpy=False),
    Group("stabilised", """
          T.log(T.nnet.sigmoid(far)); T.grad(T.log(T.nnet.sigmoid(far)).sum(), far); T.log(1 + T.exp(far))
          T.log(1 + s * 1e-20) * 1e20; T.log(1 - T.nnet.sigmoid(far)); T.log(T.nnet.softmax(far[None, :] * 5))
          T.grad(T.switch(kinks < 3, kinks, T.sqrt(kinks - 3)).sum(), kinks); T.log(T.exp(far).sum())
          T.grad(T.switch(abs(kinks) < 1e-12, 1, T.sin(kinks) / kinks).sum(), kinks); T.nnet.hard_sigmoid(kinks)""",
          numpy=False, optimised=True),
]  # fmt: skip

GROUPS = ELEMENTWISE + DTYPE_RULES + REDUCTIONS + SHAPES + INDEXING + GRADIENT_CONVENTIONS

#: Differentiated twice by each float64 array that they mention, and compared with finite differences.
SMOOTH = [
    Group("unary", each("T.{}(v)", "exp exp2 expm1 sin cos arctan sinh cosh tanh arcsinh sqr neg abs_ inv deg2rad")),
    Group("domains", each("T.{}(pos)", POSITIVE) + each("T.{}(unit)", "tan arcsin arccos arctanh")
          + "T.arccosh(pos + 1); T.nnet.sigmoid(v); T.nnet.softplus(v); T.xlogx.xlogx(pos); T.xlogx.xlogy0(v, pos)"),
    Group("special", each("T.{}(unit)", "erf erfc erfcx erfinv erfcinv gamma gammaln psi tri_gamma j0 j1 i0 i1")
          + "T.gammainc(1.5, pos); T.gammaincc(2.5, pos); T.chi2sf(pos, 3)"),
    Group("binary", each("m {} {}", "+ - * /", "row s") + """
          pos ** unit; v ** 3; v % pos; T.arctan2(v, w); T.maximum(m, row); T.minimum(col, m); T.clip(m, -s, s)
          T.switch(masks, m, row); T.mul(v, w, s); T.floor(v) * v; T.imag(T.complex(v, w * s))"""),
    Group("complex", "abs(T.complex(v, w) ** 2); T.angle(T.complex(v, w)); T.real(T.exp(T.complex(v, w)) * 1j)"),
    Group("reductions", """
          t.sum(1); t.mean((0, 2), keepdims=True); m.prod(0); m.prod(); holes.prod(1); t.max(1); m.min(); m.var(1)
          m.std(); m.norm(3, axis=0); T.cumsum(m, 1); T.cumprod(m, 0); T.cumprod(holes, 1); T.sort(m)
          T.topk(m, 2, 0)"""),
    Group("shapes", """
          t.reshape((-1, 3)); t.dimshuffle(2, 'x', 0, 1); T.concatenate([m, col], 1); T.stack([s, s * s])
          T.tile(v, (2, 2))
          T.repeat(m, 2, 0); T.roll(m, two, 1); T.alloc(col, 2, 3, 4); T.split(m, [1, 3], 2, 1)[1]; T.diag(u, 1)
          T.diagonal(t, 1, 1, 2); T.tril(m); T.fill_diagonal(m, s); T.addbroadcast(flat, 0) * m; T.arange(s, 3, s)"""),
    Group("stretched", "T.alloc(flat, 3, 4); T.inc_subtensor(m[1:], flat); T.repeat(u, counts); T.bincount(j % 4, v)"),
    Group("products", each("T.dot({})", "v,w m,v u,m m,k t,k".split()) + """
          T.outer(u, v); T.tensordot(t, b, [[1, 2], [2, 1]]); T.batched_dot(t, b); T.batched_dot(m, n); T.cov(m)"""),
    Group("reads", each("t[{}]", "back 1,:,two :,::-1,1::2 ...,three::back :,i :,im single,:,j :,i[:,None],j :,masks")
          + "T.take(m, j * 3, 1, mode='wrap'); T.choose(perm % 3, m); T.permute_row_elements(m, perms); v[no_index]"),
    Group("writes", """
          T.set_subtensor(m[1], v); T.inc_subtensor(m[:, ::-2], col); T.set_subtensor(m[:, perm], n)
          T.inc_subtensor(m[i], row); T.inc_subtensor(m[i, j], v); T.set_subtensor(m[masks], s)
          T.set_subtensor(t[1, two:], s); T.inc_subtensor(m[:, ::two], s)"""),
]  # fmt: skip
