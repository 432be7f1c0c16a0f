"""What a summary says of the standard errors that it shows."""

import numpy as np

from nept_gam.inference.analysis import Analysis


def error_facts(model: Analysis) -> list[tuple[str, str]]:
    """Nothing for the model's own."""
    if (sampling := model._fitted.posterior.sampling) is None:
        is_own = model.cov_type == "nonrobust"
        return (
            [] if is_own else [("Standard errors", "unconditional, allowing for the choice of λ")]
        )
    number = model.cov_type[2] if model.cov_type.startswith("HC") else "2"
    kind = f"robust (HC{number})"
    if sampling.cluster is not None:
        by = f" of {sampling.cluster}" * bool(sampling.cluster)
        correction = f" (CR{number})" * (model.cov_type != "cluster")
        kind = f"robust to {sampling.count:,} clusters{by}{correction}"
    df = model.bse_df[model.bse.notna().to_numpy()]
    ends = np.array([df.min(), df.max()] if len(df) else [sampling.usual_df])
    shown = dict.fromkeys(f"{each:,.0f}" if each >= 10 else f"{each:.1f}" for each in ends)
    return [("Standard errors", kind), ("Their degrees of freedom", " to ".join(shown))]
