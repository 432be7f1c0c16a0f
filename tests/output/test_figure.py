"""The package's figures against Matplotlib's own way of drawing them."""

import io

import numpy as np
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure

from nept_gam.output.figure import QuickFigure
from tests.output.models import binary, mixed


def pixels(figure, **options):
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", **options)
    return pyplot.imread(io.BytesIO(buffer.getvalue()))


def places(figure):
    return np.array([ax.bbox.extents for ax in figure.axes])


def _restyled():
    """After a first drawing, so that anything remembered from it would show."""
    figure = binary().plot(["s(x)", "u"])
    pixels(figure)
    figure.set_size_inches(7, 4)
    figure.suptitle("Two\nlines")
    figure.axes[0].set_ylabel("Larger", size=20)
    figure.axes[0].set_ylim(-3e7, 3e7)
    figure.axes[1].tick_params(labelsize=14, labelrotation=45)
    figure.axes[1].text(1.3, 0.5, "beside", transform=figure.axes[1].transAxes)
    return figure


@pytest.mark.parametrize(
    "make",
    [lambda: mixed().plot(["s(z):h", "te(u, v)", "g"]), lambda: binary().check().plot(), _restyled],
)
def test_it_is_laid_out_and_drawn_as_by_matplotlib(make, monkeypatch):
    figure, copy = make(), make()
    found = pixels(figure)
    monkeypatch.setattr(QuickFigure, "draw", Figure.draw)
    pixels(copy)
    np.testing.assert_allclose(places(figure), places(copy), atol=3)
    figure.set_layout_engine("none")
    np.testing.assert_array_equal(found, pixels(figure))


def test_a_tight_box_holds_everything():
    image = pixels(mixed().plot("te(u, v)"), bbox_inches="tight", pad_inches=0.05)
    is_inked = image.min(axis=2) < 1
    assert is_inked[3:-3, 3:-3].sum() == is_inked.sum() > 0.2 * is_inked.size


def test_a_listener_sees_what_it_has_changed():
    figure, widths = binary().plot("s(x)"), []

    def enlarge(event):
        label = figure.axes[0].xaxis.label
        label.set_size(2 * label.get_size())
        widths.append(label.get_window_extent().width)

    figure.canvas.mpl_connect("draw_event", enlarge)
    figure.canvas.draw()
    assert widths == [figure.axes[0].xaxis.label.get_window_extent().width]


def test_narrow_axes_get_fewer_ticks():
    counts = []
    for width in (1, 4):
        ax = Figure((width, 3)).add_subplot()
        binary().plot("s(x)", ax=ax)
        counts.append(len(ax.get_xticks()))
    assert 2 <= counts[0] < counts[1]
