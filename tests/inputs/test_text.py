"""Names and levels with markup in them, through every kind of term into every output."""

import html
import io

import pytest
from matplotlib import pyplot
from matplotlib.text import Text

import nept_gam
from tests.inputs.cases import table

X, Z, G, Y = "<b>a&b</b>", "$x^$", "50%_x", "a|b"


@pytest.fixture(scope="module")
def model():
    data = table().replace({"g": {"a": X, "b": Z, "c": Y}}).set_axis([Y, X, Z, G], axis=1)
    x, z, g = (f"`{name}`" for name in (X, Z, G))
    terms = f"wav({x}, levels=2) + nn({z}, {g}, width=8) + ti({x}, {z}, k=3) + {g}"
    return nept_gam.fit(f"`{Y}` ~ {terms}", data)


def test_tables_show_text_as_typed(model):
    summary = model.summary()
    assert all(name in summary.as_text() for name in (X, Z, G, Y))
    assert "<b>a" not in summary.as_html() and X in html.unescape(summary.as_html())
    assert r"50\%\_x" in summary.as_latex() and "$x^$" not in summary.as_latex()
    assert r"a\|b" in summary.as_markdown() and "<b>a" not in summary.as_markdown()


@pytest.mark.parametrize("draw", ["plot", "plot_importance", "check"])
def test_plots_show_text_as_typed(model, draw):
    figure = model.check().plot() if draw == "check" else getattr(model, draw)()
    try:
        figure.savefig(io.BytesIO(), format="raw", dpi=10)  # as mathematics, Z does not parse
        texts = [
            text for text in figure.findobj(Text) if Z in text.get_text() and text.get_visible()
        ]
        assert (texts or draw == "check") and not any(text.get_parse_math() for text in texts)
    finally:
        pyplot.close(figure)
