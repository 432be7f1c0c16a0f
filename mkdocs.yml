site_name: nept_gam
theme: readthedocs
exclude_docs: "*.py"
hooks: [docs/vignette_pages.py]
markdown_extensions:
  - pymdownx.highlight: {use_pygments: false}
  - pymdownx.superfences
  - toc: {permalink: true}
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options: {show_root_heading: true, show_source: false, show_if_no_docstring: true, filters: ["!^_"]}
validation:
  anchors: warn
  omitted_files: warn
nav:
  - Getting started: index.md
  - Models:
      - Formulas: formulas.md
      - Data: data.md
      - Splines: splines.md
      - Surfaces, tensors and curves by level: surfaces.md
      - Random effects: random-effects.md
      - Monotone, convex and concave curves: shapes.md
      - Maps: maps.md
      - Wavelets: wavelets.md
      - The neural effect: network.md
      - Families: families.md
      - Time series and forecasts: forecasting.md
      - Lags: lags.md
      - Tracking a changing series: tracking.md
      - A model for each group: groups.md
      - Combining forecasts: combining.md
      - Changing spread and quantiles: spread.md
      - Whole distributions: distributions.md
      - Times to an event: survival.md
      - Excess zeros: zeros.md
      - Categories: categories.md
      - Choosing the smoothness: smoothing.md
      - Writing an effect: writing-an-effect.md
      - Writing a family: writing-a-family.md
      - Coming from mgcv or pyGAM: from-mgcv.md
  - Results:
      - Summaries, plots and reports: output.md
      - Average effects: effects.md
      - Ratios and differences: ratios.md
      - What the model found: explaining.md
      - Inference: inference.md
      - Robust and clustered errors: robust.md
      - Beyond the data: extrapolation.md
      - Diagnostics: diagnostics.md
      - Held-out scores and cross-validation: validation.md
      - Saving: saving.md
      - Rating tables and ONNX: export.md
      - Updating and calibrating: updating.md
      - scikit-learn: sklearn.md
  - Speed and size:
      - Large data: large-data.md
      - Solvers and wide models: solvers.md
      - GPU: gpu.md
      - Performance: performance.md
      - Accuracy: accuracy.md
      - Limits: limits.md
  - Vignettes:
      - vignettes/quickstart.md
      - vignettes/counts.md
      - vignettes/binary.md
      - vignettes/hierarchical.md
      - vignettes/jumps.md
      - vignettes/electricity.md
      - vignettes/mortality.md
      - vignettes/growth.md
      - vignettes/survival.md
      - vignettes/treatment.md
      - vignettes/neural_effect.md
  - Reference:
      - API: api.md
      - Architecture: architecture.md
      - Changelog: changelog.md
