"""What the runner cannot put back by a rename, and the versions that have it."""

from __future__ import annotations

import re
from fnmatch import fnmatchcase
from importlib import metadata

from tensorfuse.legacy.libraries.packages import distribution, remedy

#: Package, then the first version without them, then a module's names or wildcard patterns.
TABLE: dict[str, dict[str, dict[str, str]]] = {
    "numpy": {
        "1.9": {"": "numarray oldnumeric"},
        "1.20": {"": "fv ipmt irr mirr nper npv pmt ppmt pv rate"},
        "1.25": {"testing": "dec run_module_suite", "": "dual"},
        "2.0": {
            "": "deprecate deprecate_with_doc disp fastCopyAndTranspose get_array_wrap geterrobj issctype lookfor "
            "maximum_sctype nbytes obj2sctype recfromcsv recfromtxt sctype2char set_numeric_ops set_string_function "
            "seterrobj source who"
        },
    },
    "scipy": {
        "1.0": {
            "": "weave",
            "misc": "lena",
            "stats": "f_value* fastsort histogram histogram2 nanmean nanmedian nanstd signaltonoise ss threshold",
        },
        "1.2": {"misc": "imfilter imshow"},
        "1.3": {"interpolate": "spleval spline splmake spltopp"},
        "1.8": {"spatial.distance": "wminkowski"},
        "1.9": {"stats": "itemfreq"},
        "1.11": {"spatial.distance": "kulsinski"},
        "1.12": {"stats": "binom_test"},
        "1.13": {"signal": "bspline cubic impulse2 lsim2 quadratic step2"},
        "1.15": {
            "integrate": "quadrature romberg",
            "misc": "ascent central_diff_weights derivative electrocardiogram face",
            "signal": "cascade cmplx_sort cwt daub morlet morlet2 qmf ricker",
        },
        "1.17": {
            "spatial.distance": "kulczynski1 sokalmichener",
            "special": "clpmn lpmn lpn sph_harm",
            "stats": "find_repeats",
        },
    },
    "PIL": {"6.0": {"ImageOps": "box_blur gaussian_blur unsharp_mask"}},
    "pandas": {
        "0.23": {"": "Panel4D ewm[cmsv]* expanding_* rolling_*"},
        "1.0": {"": "TimeGrouper read_msgpack to_msgpack"},
        "1.2": {"": "Panel"},
        "2.0": {"": "Float64Index Int64Index UInt64Index SparseDataFrame SparseSeries"},
    },
    "matplotlib": {
        "3.0": {"": "finance"},
        "3.1": {"mlab": "PCA bivariate_normal csv2rec frange griddata movavg prctile rec2csv"},
        "3.3": {"pyplot": "plotfile"},
        "3.11": {"pyplot": "plot_date"},
    },
    "sklearn": {
        "0.20": {"mixture": "DPGMM GMM VBGMM", "decomposition": "RandomizedPCA"},
        "0.22": {"datasets": "fetch_mldata", "preprocessing": "Imputer"},
        "1.2": {"datasets": "load_boston", "metrics": "plot_confusion_matrix plot_roc_curve"},
    },
}
#: The oldest that tensorfuse runs with, and that has wheels for Python 3.10.
OLDEST = {"numpy": "1.23", "scipy": "1.9", "PIL": "8.4", "pandas": "1.4", "matplotlib": "3.5", "sklearn": "1.0"}
#: From these versions on, a library that was made for Theano runs on something else.
LEFT_THEANO = {"keras": "2.4"}


def _release(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)[:2]))


def installed_version(package: str) -> str | None:
    try:
        return metadata.version(distribution(package))
    except metadata.PackageNotFoundError:
        return None


def too_new(package: str) -> str | None:
    """What to do about a library whose installed version no longer uses Theano."""
    version = installed_version(package) if package in LEFT_THEANO else None
    if version is None or _release(version) < _release(LEFT_THEANO[package]):
        return None
    return f"The installed {package} {version} does not run on Theano. {remedy(package)}"


def dropped_in(path: str) -> str | None:
    package, _, below = path.partition(".")
    module, _, name = below.rpartition(".")
    for version, modules in TABLE.get(package, {}).items():
        if any(fnmatchcase(name, pattern) for pattern in modules.get(module, "").split()):
            return version
    return None


def advice(path: str) -> str:
    """For a dotted name that is not in what is installed."""
    package = path.partition(".")[0]
    name, gone, version = distribution(package), dropped_in(path), installed_version(package)
    lacks = (
        f"The installed {name} {version} does not have it." if version else f"The installed {name} does not have it."
    )
    if gone and _release(gone) <= _release(OLDEST[package]):
        return f"{name} dropped it in {gone}, and {name}<{gone} does not run with tensorfuse. Edit the line."
    if gone:
        return f"{name} dropped it in {gone}. Get it with: pip install '{name}<{gone}'"
    if package in OLDEST:
        return f"{lacks} Try the oldest that runs with tensorfuse: pip install '{name}=={OLDEST[package]}.*'"
    if package in ("keras", "lasagne", "blocks", "fuel", "pymc3"):
        return f"{lacks} Most programs need another version. {remedy(package)}"
    return f"{lacks} Install the version of the program's time" + (
        f": pip install '{name}<{version}'" if version else "."
    )
