"""The fit of proportional hazards, by the partial likelihood."""
