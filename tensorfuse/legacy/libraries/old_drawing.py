"""What matplotlib and Pillow dropped, and have under no other name."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from importlib import import_module
from inspect import signature
from types import ModuleType
from typing import TYPE_CHECKING

import numpy as np

from tensorfuse.legacy.libraries.replacements import wrap

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.backend_bases import FigureCanvasBase
    from matplotlib.colors import Colormap
    from matplotlib.figure import Figure
    from PIL.ImageDraw import ImageDraw
    from PIL.ImageFont import FreeTypeFont


def register_cmap(name: str | None = None, cmap: Colormap | None = None) -> None:
    import_module("matplotlib").colormaps.register(cmap, name=name, force=True)


def get_cmap(name: str | Colormap | None = None, lut: int | None = None) -> Colormap:
    return import_module("matplotlib.pyplot").get_cmap(name, lut)


def hold(*args: object) -> None:
    """Axes now always keep what is drawn on them."""
    if args and args[-1] in (False, "off"):
        raise NotImplementedError("matplotlib no longer has hold(False). Call cla() before each plot.")


def set_color_cycle(self: Axes, colors: Sequence[object] | None) -> None:
    if colors is None:
        self.set_prop_cycle(None)
    else:
        self.set_prop_cycle(color=colors)


def tostring_rgb(self: FigureCanvasBase) -> bytes:
    return np.asarray(self.buffer_rgba())[..., :3].tobytes()


def set_window_title(self: FigureCanvasBase, title: str) -> None:
    if self.manager is not None:
        self.manager.set_window_title(title)


def gca(function: Callable[[], Axes], /, projection: str, **options: object) -> Axes:
    figure: Figure = getattr(function, "__self__", None) or import_module("matplotlib.pyplot").gcf()
    if figure.axes and function().name == projection and not options:
        return function()
    return figure.add_subplot(projection=projection, **options)


def use(function: Callable[..., None], /, backend: str, warn: bool, force: bool = True) -> None:
    """``warn`` asked for a warning where the backend could no longer be changed. Now it always can."""
    function(backend, force=force)


def textsize(self: ImageDraw, text: str, font: FreeTypeFont | None = None, spacing: int = 4) -> tuple[float, ...]:
    return self.textbbox((0, 0), text, font, spacing=spacing)[2:]


def getsize(self: FreeTypeFont, text: str) -> tuple[float, ...]:
    return self.getbbox(text)[2:]


def pillow_fromarray(image: ModuleType) -> None:
    def fromarray(original: Callable[..., object], obj: np.ndarray, mode: str | None = None) -> object:
        if mode is None:
            return original(obj)
        return image.frombytes(mode, np.shape(obj)[1::-1], np.asarray(obj).tobytes())

    if "mode" not in signature(image.fromarray).parameters:
        wrap(image, "fromarray", fromarray)
