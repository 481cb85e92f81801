"""The standard library as converted files see it. Every other file goes on seeing the real one."""

from __future__ import annotations

import functools
import io
import sys
from collections.abc import Callable, Mapping
from importlib import import_module
from types import ModuleType
from typing import Any

from tensorfuse.legacy.libraries.replacements import load_source
from tensorfuse.legacy.py2 import runtime, text

RENAMED = {
    "__builtin__": "builtins",
    "BaseHTTPServer": "http.server",
    "ConfigParser": "configparser",
    "HTMLParser": "html.parser",
    "Queue": "queue",
    "SimpleHTTPServer": "http.server",
    "SocketServer": "socketserver",
    "StringIO": "io",
    "Tkinter": "tkinter",
    "UserDict": "collections",
    "UserList": "collections",
    "UserString": "collections",
    "anydbm": "dbm",
    "cPickle": "pickle",
    "cStringIO": "io",
    "commands": "subprocess",
    "cookielib": "http.cookiejar",
    "copy_reg": "copyreg",
    "exceptions": "builtins",
    "htmlentitydefs": "html.entities",
    "httplib": "http.client",
    "md5": "hashlib",
    "sets": "builtins",
    "sha": "hashlib",
    "thread": "_thread",
    "tkFileDialog": "tkinter.filedialog",
    "tkMessageBox": "tkinter.messagebox",
    "urlparse": "urllib.parse",
    "xmlrpclib": "xmlrpc.client",
}


class _View(ModuleType):
    """A module with some names added or replaced. Everything else is read from, and written to, the real one."""

    def __init__(self, real: ModuleType, changes: dict[str, Any]) -> None:
        super().__init__(real.__name__)
        names = getattr(real, "__all__", None) or [name for name in vars(real) if not name.startswith("_")]
        vars(self).update(changes, __real__=real, __all__=[*names, *changes])

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self)["__real__"], name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self.__real__, name, value)


class _TextReader:
    """The bytes beneath a file opened in text mode, which on Windows turned a pickle's line ends into CRLF."""

    def __init__(self, file: Any) -> None:
        self.read, self.readinto, self._readline = file.read, file.readinto, file.readline

    def readline(self) -> bytes:
        line: bytes = self._readline()
        return line[:-2] + b"\n" if line.endswith(b"\r\n") else line


def _pickle(pickle: Any) -> dict[str, Any]:
    def load(file: Any, **options: Any) -> Any:
        options.setdefault("encoding", "latin1")
        if not isinstance(file, io.TextIOWrapper):
            return pickle.load(file, **options)
        if file.seekable():
            file.seek(file.tell())  # drops what was read ahead
        return pickle.load(_TextReader(file.buffer), **options)

    def loads(data: Any, **options: Any) -> Any:
        return load(io.BytesIO(text.as_bytes(data)), **options)

    def binary(file: Any) -> Any:
        if isinstance(file, io.TextIOWrapper):
            file.flush()
            return file.buffer
        return file

    def dump(obj: Any, file: Any, protocol: int | None = None, **options: Any) -> None:
        pickle.dump(obj, binary(file), protocol, **options)

    class Unpickler:
        def __init__(self, file: Any) -> None:
            self.load = functools.partial(load, file)

    class Pickler(pickle.Pickler):
        def __init__(self, file: Any, protocol: int | None = None) -> None:
            self._file = file  # dropping it would close its buffer
            super().__init__(binary(file), protocol)

    def dumps(obj: Any, protocol: int | None = None) -> bytes:
        return text.held(pickle.dumps(obj, protocol))

    return {"load": load, "loads": loads, "dump": dump, "dumps": dumps, "Unpickler": Unpickler, "Pickler": Pickler}


def _random(random: Any) -> dict[str, Any]:
    class Random(random.Random):
        """Draws integers as Python 2 did, so that a seed gives the same shuffle."""

        def _randbelow(self, n: int) -> int:
            return int(self.random() * n) if n < 2**53 else int(self._randbelow_with_getrandbits(n))

        def sample(self, population: Any, k: int) -> Any:
            return super().sample(population if isinstance(population, (list, range)) else list(population), k)

        def shuffle(self, x: Any, random: Callable[[], float] | None = None) -> None:
            for i in reversed(range(1, len(x))):
                j = int((random or self.random)() * (i + 1))
                x[i], x[j] = x[j], x[i]

    shared = Random()
    shared.random, shared.getrandbits = random.random, random.getrandbits  # one stream, which random.seed seeds
    return {
        "Random": Random,
        **{n: getattr(shared, n) for n in ("choice", "randint", "randrange", "sample", "shuffle")},
    }


def _csv(csv: Any) -> dict[str, Any]:
    def as_text(make: Any) -> Any:
        def wrapped(file: Any, *args: Any, **options: Any) -> Any:
            if isinstance(file, (io.BufferedIOBase, text.File)) and file.readable():
                file = (text.as_bytes(line).decode("utf-8", "surrogateescape") for line in file)
            return make(file, *args, **options)

        return wrapped

    return {"reader": as_text(csv.reader), "DictReader": as_text(csv.DictReader)}


def _string_io(initial: Any = "") -> Any:
    return io.BytesIO(initial) if isinstance(initial, (bytes, bytearray)) else io.StringIO(initial)


def _converting(names: str, given: Callable[[Any], Any], where: slice = slice(None)) -> Callable[[Any], dict[str, Any]]:
    """For a module whose functions take only bytes, or only text."""

    def lenient(function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any, **options: Any) -> Any:
            converted = list(args)
            converted[where] = map(given, converted[where])
            result = function(*converted, **options)
            return tuple(map(text.held, result)) if type(result) is tuple else text.held(result)

        return call

    return lambda real: {name: lenient(getattr(real, name)) for name in names.split()}


class _Hash:
    def __init__(self, start: Callable[[bytes], Any], data: str | bytes = b"") -> None:
        self._real = start(text.as_bytes(data))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)

    def update(self, data: str | bytes) -> None:
        self._real.update(text.as_bytes(data))

    def digest(self) -> bytes:
        return text.held(self._real.digest())


def _gzip(gzip: Any) -> dict[str, Any]:
    kind = type("GzipFile", (text.Lines, gzip.GzipFile), {})

    def open(filename: Any, mode: str = "rb", *args: Any, **options: Any) -> Any:
        return (kind if mode in ("r", "rb") and isinstance(filename, str) else gzip.open)(
            filename, mode, *args, **options
        )

    return {"GzipFile": kind, "open": open}


def _tempfile(tempfile: Any) -> dict[str, Any]:
    def taking_text(make: Callable[..., Any]) -> Callable[..., Any]:
        def made(*args: Any, **options: Any) -> Any:
            if "bufsize" in options:
                options["buffering"] = options.pop("bufsize")
            file = make(*args, **options)
            return text.File(file) if "b" in file.mode else file

        return made

    names = ("TemporaryFile", "NamedTemporaryFile", "SpooledTemporaryFile")
    return {name: taking_text(getattr(tempfile, name)) for name in names}


def _hash_module(name: str) -> Callable[[Any], dict[str, Any]]:
    return lambda real: dict.fromkeys(("new", name.rstrip("1")), functools.partial(_Hash, getattr(real, name)))


def _string(string: Any) -> dict[str, Any]:
    methods = (
        "capitalize center count expandtabs find index ljust lower lstrip maketrans replace rfind rindex rjust rsplit "
        "rstrip split strip swapcase translate upper zfill"
    )
    return {
        **{name: getattr(str, name) for name in methods.split()},
        **dict.fromkeys(("join", "joinfields"), lambda words, sep=" ": sep.join(words)),
        "splitfields": str.split,
        "letters": string.ascii_letters,
        "lowercase": string.ascii_lowercase,
        "uppercase": string.ascii_uppercase,
        "atoi": int,
        "atol": int,
        "atof": float,
    }


def _types(types: Any) -> dict[str, Any]:
    plain = (int, float, complex, list, tuple, dict, slice, type, object)
    kinds = {f"{kind.__name__.title()}Type": kind for kind in plain}
    others = {"BooleanType": bool, "LongType": int, "ClassType": type, "DictionaryType": dict, "XRangeType": range}
    texts = {"StringType": str, "UnicodeType": str, "StringTypes": (str,)}
    return {**kinds, **others, **texts, "FileType": runtime.BUILTINS["file"]}


def _math(math: Any) -> dict[str, Any]:
    """These gave floats, which a later ``/`` divides exactly."""

    def as_float(rounding: Callable[[float], int]) -> Callable[[Any], float]:
        return lambda x: float(rounding(value)) if math.isfinite(value := runtime.number(x)) else value

    return {"floor": as_float(math.floor), "ceil": as_float(math.ceil)}


def _operator(operator: Any) -> dict[str, Any]:
    return {
        "div": runtime.div,
        "idiv": runtime.idiv,
        "isCallable": callable,
        "isMappingType": lambda x: isinstance(x, Mapping),
        "isNumberType": lambda x: hasattr(x, "__float__") or isinstance(x, complex),
        "isSequenceType": lambda x: hasattr(x, "__getitem__") and not isinstance(x, Mapping),
    }


_CHANGES: dict[str, Callable[[Any], dict[str, Any]]] = {
    "pickle": _pickle,
    "cPickle": _pickle,
    "random": _random,
    "csv": _csv,
    "gzip": _gzip,
    "bz2": lambda real: {"BZ2File": type("BZ2File", (text.Lines, real.BZ2File), {})},
    "tempfile": _tempfile,
    "subprocess": _converting("check_output", text.as_text),
    "struct": _converting("pack unpack unpack_from", text.as_bytes, slice(1, None)),
    "hashlib": lambda real: {name: functools.partial(_Hash, getattr(real, name)) for name in ("md5", "sha1", "sha256")},
    "md5": _hash_module("md5"),
    "sha": _hash_module("sha1"),
    "zlib": _converting("adler32 compress crc32 decompress", text.as_bytes),
    "base64": _converting("b64decode b64encode", text.as_bytes),
    "binascii": _converting("crc32 hexlify unhexlify", text.as_bytes),
    "re": _converting("findall finditer match search split sub subn", text.as_text),
    "string": _string,
    "types": _types,
    "math": _math,
    "operator": _operator,
    "imp": lambda _: {"load_source": load_source},
    "StringIO": lambda _: {"StringIO": _string_io},
    "cStringIO": lambda _: {"StringIO": _string_io},
    "sets": lambda _: {"Set": set, "ImmutableSet": frozenset},
    "sys": lambda _: {"maxint": sys.maxsize, "setdefaultencoding": lambda encoding: None, "exc_clear": lambda: None},
    "__builtin__": lambda real: {name: x for name, x in runtime.BUILTINS.items() if not hasattr(real, name)},
    "exceptions": lambda _: {"StandardError": Exception},
    "UserDict": lambda real: {"IterableUserDict": real.UserDict},
    "itertools": lambda real: {
        "izip": zip,
        "imap": map,
        "ifilter": filter,
        "ifilterfalse": real.filterfalse,
        "izip_longest": real.zip_longest,
    },
}


def has(name: str) -> bool:
    return name in RENAMED or name in _CHANGES


@functools.cache
def module(name: str) -> ModuleType:
    real = import_module(RENAMED.get(name, name))
    return _View(real, _CHANGES[name](real)) if name in _CHANGES else real


@functools.cache
def six_module(name: str) -> ModuleType:
    """``six`` or a module below it, in which ``cPickle`` is Python 2's too."""
    if name == "six.moves.cPickle":
        return module("cPickle")
    child = "moves" if name == "six" else "cPickle"
    return _View(import_module(name), {child: six_module(f"{name}.{child}")})
