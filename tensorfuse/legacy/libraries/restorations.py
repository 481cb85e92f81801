"""The one table of what the runner restores from older Python, NumPy, SciPy and their companions."""

from __future__ import annotations

from collections import namedtuple
from collections.abc import Callable
from importlib import import_module

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

#: ``names`` of ``module`` come from the module ``source``; ``old=new`` where the name there is another, ``*`` for any.
Names = namedtuple("Names", "module names source")
#: ``names`` of the ``classes`` of ``module`` come from the module ``source``, or if that is None from the class.
Members = namedtuple("Members", "module classes names source")
#: In old code, the ``functions`` and methods of the package ``module`` take the keywords ``names``: each ``old=new``,
#: or else ``adapter`` makes the call. It is a function in a module beside this one.
Keywords = namedtuple("Keywords", "module functions names adapter", defaults=[None])
#: The function ``patch``, in a module beside this one, changes how something in ``module`` behaves.
Behaviour = namedtuple("Behaviour", "module patch description")
#: Where the modules ``names`` of the package ``module`` are gone, each gives the module ``source``, or an empty one.
Modules = namedtuple("Modules", "module names source")

_OURS, _IMAGES, _SETUPTOOLS, _PANDAS, _DRAWING, _SPLITTERS = (
    f"{__package__}.{name}"
    for name in ("replacements", "images", "old_setuptools", "old_pandas", "old_drawing", "cross_validation")
)

_PYTHON = [
    Names(
        "collections",
        "Callable Container Hashable ItemsView Iterable Iterator KeysView Mapping MappingView MutableMapping "
        "MutableSequence MutableSet Sequence Set Sized ValuesView",
        "collections.abc",
    ),
    Names("inspect", "getargspec ArgSpec", _OURS),
    Names("_ast", "Num=Constant Str=Constant", "_ast"),
    Names("time", "clock=process_time", "time"),
    Names("fractions", "gcd", "math"),
    Names("base64", "encodestring=encodebytes decodestring=decodebytes", "base64"),
    Names("configparser", "SafeConfigParser=ConfigParser", "configparser"),
    Names("locale", "format=format_string", "locale"),
    Modules("", "imp", _OURS),
    Modules("", "pkg_resources distutils", _SETUPTOOLS),
    Modules("distutils", "version", _SETUPTOOLS),
]

_NUMPY = [
    Names("numpy", "bool complex float int object str long=int unicode=str issubclass_=issubclass", "builtins"),
    Names(
        "numpy",
        "Inf=inf Infinity=inf infty=inf PINF=inf NaN=nan NAN=nan float_=float64 complex_=complex128 cfloat=complex128 "
        "singlecomplex=complex64 longfloat=longdouble clongfloat=clongdouble longcomplex=clongdouble string_=bytes_ "
        "string0=bytes_ bytes0=bytes_ unicode_=str_ unicode0=str_ str0=str_ object0=object_ void0=void bool8=bool_ "
        "int0=intp uint0=uintp product=prod cumproduct=cumprod alltrue=all sometrue=any round_=round row_stack=vstack "
        "trapz=trapezoid mat=asmatrix rank=ndim fix=trunc typeDict=sctypeDict ndfromtxt=genfromtxt "
        "issubsctype=issubdtype chararray=char.chararray compare_chararrays=char.compare_chararrays "
        "format_parser=rec.format_parser DataSource=lib.npyio.DataSource byte_bounds=lib.array_utils.byte_bounds "
        "add_newdoc=lib.add_newdoc add_docstring=lib.add_docstring tracemalloc_domain=lib.tracemalloc_domain",
        "numpy",
    ),
    Names(
        "numpy",
        "NINF PZERO NZERO cast asscalar asfarray alen msort in1d sctypes math warnings MachAr find_common_type",
        _OURS,
    ),
    Names(
        "numpy",
        "AxisError ComplexWarning ModuleDeprecationWarning RankWarning TooHardError VisibleDeprecationWarning",
        "numpy.exceptions",
    ),
    Names("numpy", "loads", "pickle"),
    Names("numpy", "safe_eval=literal_eval", "ast"),
    Names("numpy.lib", "*", "numpy"),
    Names("numpy.lib.stride_tricks", "broadcast_arrays broadcast_to", "numpy"),
    Names("numpy.ma", "rank=ndim", "numpy.ma"),
    Names("numpy.testing", "Tester", _OURS),
    Modules("numpy", "distutils", None),
    Modules(
        "numpy.lib",
        "arraypad arraysetops function_base histograms index_tricks nanfunctions polynomial shape_base twodim_base "
        "type_check ufunclike utils",
        "numpy",
    ),
    Modules("numpy.linalg", "linalg", "numpy.linalg"),
    Modules("numpy.fft", "fftpack helper", "numpy.fft"),
    Modules("numpy.testing", "utils", "numpy.testing"),
    Modules("numpy.core", "umath_tests", _OURS),
    Keywords("numpy", "histogram histogram2d histogramdd", "normed=density"),
    Keywords("numpy", "percentile quantile nanpercentile nanquantile", "interpolation=method"),
    Keywords("numpy", "unravel_index", "dims=shape"),
    Behaviour(
        "numpy", "replacements.numpy_array", "array makes an object array of unlike rows; copy=False copies if it must."
    ),
    Behaviour("numpy", "replacements.numpy_load", "load reads object arrays, and Python 2's. They are pickles."),
    Behaviour("numpy", "replacements.numpy_save", "save and savez store arrays of unlike shapes as an object array."),
    Behaviour("numpy", "replacements.numpy_fromstring", "fromstring reads binary data."),
    Behaviour("numpy", "replacements.numpy_printing", "Scalars show as 0.5, not np.float64(0.5)."),
]

_SCIPY = [
    Names("scipy", "*", "numpy"),
    Names("scipy", "random rand=random.rand randn=random.randn ifft=fft.ifft", "numpy"),
    Modules("scipy", "misc", None),
    Modules("scipy.misc", "pilutil", _IMAGES),
    Names("scipy.misc", "imread imresize imsave imrotate toimage fromimage bytescale", _IMAGES),
    Names("scipy.misc", "comb factorial factorial2 factorialk logsumexp", "scipy.special"),
    Names("scipy.misc", "pade", "scipy.interpolate"),
    Names("scipy.integrate", "cumtrapz=cumulative_trapezoid simps=simpson trapz=trapezoid", "scipy.integrate"),
    Names("scipy.linalg", "kron tri tril triu", "numpy"),
    Names("scipy.linalg", "pinv2=pinv expm2=expm expm3=expm", "scipy.linalg"),
    Names("scipy.ndimage", "imread", _IMAGES),
    Names(
        "scipy.signal",
        "barthann bartlett blackman blackmanharris bohman boxcar chebwin cosine exponential flattop gaussian "
        "general_gaussian hamming hann hanning=hann kaiser nuttall parzen triang tukey",
        "scipy.signal.windows",
    ),
    Names("scipy.spatial.distance", "matching=hamming", "scipy.spatial.distance"),
    Names("scipy.special", "btdtr=betainc btdtri=betaincinv", "scipy.special"),
    Names(
        "scipy.stats",
        "chisqprob=chi2.sf frechet_l=weibull_max frechet_r=weibull_min gilbrat=gibrat trapz=trapezoid",
        "scipy.stats",
    ),
    Names("scipy.stats", "betai=betainc", "scipy.special"),
    Modules("scipy.io", "mmio", "scipy.io"),
    Modules("scipy.io.matlab", "mio mio5 mio5_params", "scipy.io.matlab"),
    Modules("scipy.interpolate", "fitpack fitpack2 interpolate", "scipy.interpolate"),
    Modules("scipy.linalg", "basic decomp decomp_cholesky decomp_svd matfuncs misc special_matrices", "scipy.linalg"),
    Modules("scipy.ndimage", "filters fourier interpolation io measurements morphology", "scipy.ndimage"),
    Modules("scipy.optimize", "lbfgsb minpack optimize", "scipy.optimize"),
    Modules("scipy.signal", "filter_design signaltools", "scipy.signal"),
    Modules("scipy.sparse", "base construct coo csc csr dok lil", "scipy.sparse"),
    Modules("scipy.sparse.linalg", "arpack dsolve eigen interface isolve", "scipy.sparse.linalg"),
    Modules("scipy.sparse.linalg.eigen", "arpack", "scipy.sparse.linalg"),
    Modules("scipy.spatial", "ckdtree kdtree qhull", "scipy.spatial"),
    Modules("scipy.special", "basic", "scipy.special"),
    Modules("scipy.stats", "kde morestats stats", "scipy.stats"),
    Keywords("scipy", "eigh eigvalsh", "eigvals=subset_by_index"),
    Keywords("scipy", "bicg bicgstab cg cgs gmres lgmres minres qmr", "tol=rtol"),
    Keywords("scipy", "solve", "sym_pos", "replacements.solve"),
]

_PILLOW = [
    Modules("", "Image", "PIL.Image"),
    Names("PIL", "PILLOW_VERSION=__version__", "PIL"),
    Names(
        "PIL.Image",
        "ANTIALIAS=LANCZOS CUBIC=BICUBIC LINEAR=BILINEAR PILLOW_VERSION=__version__ fromstring=frombytes",
        "PIL.Image",
    ),
    Members("PIL.Image", "Image", "fromstring=frombytes tostring=tobytes", None),
    Members("PIL.ImageDraw", "ImageDraw", "textsize multiline_textsize=textsize", _DRAWING),
    Members("PIL.ImageFont", "ImageFont FreeTypeFont", "getsize", _DRAWING),
    Behaviour("PIL.Image", "old_drawing.pillow_fromarray", "fromarray takes a mode."),
]

_PANDAS_ROWS = [
    Names(
        "pandas",
        "SparseArray=arrays.SparseArray ordered_merge=merge_ordered scatter_matrix=plotting.scatter_matrix",
        "pandas",
    ),
    Names("pandas", "datetime", "datetime"),
    Names(
        "pandas",
        "np ewma value_counts rolling_max rolling_mean rolling_median rolling_min rolling_std rolling_sum rolling_var",
        _PANDAS,
    ),
    Names("pandas.io.json", "json_normalize", "pandas"),
    Modules("pandas", "tools", None),
    Modules("pandas.tools", "plotting", "pandas.plotting"),
    Modules("pandas.util", "testing", "pandas.testing"),
    Members("pandas", "DataFrame Series", "get_values=to_numpy iteritems=items", None),
    Members("pandas", "DataFrame Series", "append as_matrix", _PANDAS),
    Members("pandas", "DataFrame", "applymap=map", None),
    Members("pandas", "Series", "order=sort_values ravel=to_numpy", None),
    Members("pandas", "Index Series", "is_monotonic=is_monotonic_increasing", None),
    Keywords("pandas", "read_excel", "sheetname=sheet_name"),
    Keywords("pandas", "to_csv", "line_terminator=lineterminator"),
    Behaviour(
        "pandas", "old_pandas.readers", "read_csv and read_table take squeeze, delim_whitespace, error_bad_lines."
    ),
    Keywords("pandas", "fillna", "method", "old_pandas.fillna"),
    Behaviour("pandas", "old_pandas.axis_by_position", "drop and concat take the axis by position."),
]

_MATPLOTLIB = [
    Names("matplotlib.pyplot", "register_cmap hold", _DRAWING),
    Names("matplotlib.style", "core=style", "matplotlib"),
    Names("matplotlib.cbook", "MatplotlibDeprecationWarning mplDeprecation=MatplotlibDeprecationWarning", "matplotlib"),
    Names("matplotlib.cbook", "iterable", "numpy"),
    Names("matplotlib.cm", "register_cmap get_cmap", _DRAWING),
    Names(
        "matplotlib.cm",
        "spectral=nipy_spectral spectral_r=nipy_spectral_r Vega10=tab10 Vega20=tab20 Vega20b=tab20b Vega20c=tab20c",
        "matplotlib.cm",
    ),
    Names("matplotlib.mlab", "normpdf=norm.pdf", "scipy.stats"),
    Names("matplotlib.mlab", "find=flatnonzero", "numpy"),
    Members("matplotlib.axes", "Axes", "get_axis_bgcolor=get_facecolor set_axis_bgcolor=set_facecolor", None),
    Members("matplotlib.axes", "Axes", "hold set_color_cycle", _DRAWING),
    Members("matplotlib.backends.backend_agg", "FigureCanvasAgg", "tostring_rgb", _DRAWING),
    Members("matplotlib.backend_bases", "FigureCanvasBase", "set_window_title", _DRAWING),
    Keywords("matplotlib", "hist hist2d", "normed=density"),
    Keywords("matplotlib", "annotate", "s=text"),
    Keywords("matplotlib", "grid", "b=visible"),
    Keywords("matplotlib", "add_axes add_subplot axes subplot", "axisbg=facecolor"),
    Keywords("matplotlib", "semilogx set_xscale xscale", "basex=base nonposx=nonpositive"),
    Keywords("matplotlib", "semilogy set_yscale yscale", "basey=base nonposy=nonpositive"),
    Keywords("matplotlib", "gca", "projection", "old_drawing.gca"),
    Keywords("matplotlib", "use", "warn", "old_drawing.use"),
]

_OTHERS = [
    Modules("sklearn", "cross_validation", _SPLITTERS),
    Modules("sklearn", "grid_search learning_curve", "sklearn.model_selection"),
    Modules("sklearn.externals", "joblib", "joblib"),
    Modules("sklearn.externals", "six", "six"),
    Names("joblib.pool", "MemmapingPool=MemmappingPool", "joblib.pool"),
    Behaviour("joblib", "replacements.joblib_load", "load reads the files of Python 2."),
    Behaviour("yaml", "replacements.yaml_load", "load needs no Loader, and then uses FullLoader."),
    Behaviour(
        "h5py", "replacements.h5py_2", "Dataset.value exists, and attributes written as bytes are read as bytes."
    ),
]

TABLE: list[Any] = [*_PYTHON, *_NUMPY, *_SCIPY, *_PILLOW, *_PANDAS_ROWS, *_MATPLOTLIB, *_OTHERS]


def renames(names: str) -> dict[str, str]:
    """Each old name of a row, and what it is now."""
    return {old: new or old for old, _, new in (word.partition("=") for word in names.split())}


def beside(path: str) -> Callable[..., object]:
    """A row's ``patch`` or ``adapter``."""
    module, _, name = path.partition(".")
    return getattr(import_module(f"{__package__}.{module}"), name)
