"""What a summary says of the standard errors that it shows."""

from nept_gam.inference.analysis import Analysis


def error_facts(model: Analysis) -> list[tuple[str, str]]:
    """Nothing for the model's own."""
    return [] if model.cov_type == "nonrobust" else [("Standard errors", model.cov_type)]
