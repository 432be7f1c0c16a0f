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
          options:
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_if_no_docstring: true
            filters: ["!^_"]
validation:
  anchors: warn
  omitted_files: warn
nav:
  - First steps:
      - Getting started: index.md
      - Coming from mgcv or pyGAM: from-mgcv.md
  - Worked examples:
      - vignettes/quickstart.md
      - vignettes/counts.md
      - vignettes/binary.md
      - vignettes/hierarchical.md
      - vignettes/jumps.md
      - vignettes/electricity.md
      - vignettes/production.md
      - vignettes/mortality.md
      - vignettes/growth.md
      - vignettes/survival.md
      - vignettes/treatment.md
      - vignettes/tariff.md
      - vignettes/neural_effect.md
  - Writing a model:
      - Formulas: formulas.md
      - Data: data.md
      - Families: families.md
      - Writing a family: writing-a-family.md
      - Choosing the smoothness: smoothing.md
  - Terms:
      - Splines: splines.md
      - Surfaces and tensors: surfaces.md
      - Random effects: random-effects.md
      - Shapes: shapes.md
      - Maps: maps.md
      - Lags: lags.md
      - Wavelets: wavelets.md
      - The neural effect: network.md
      - Writing an effect: writing-an-effect.md
  - Beyond the mean:
      - Changing spread and quantiles: spread.md
      - Whole distributions and centile charts: distributions.md
      - Excess zeros: zeros.md
      - Categories: categories.md
      - Times to an event: survival.md
  - Forecasting:
      - Time series and forecasts: forecasting.md
      - Tracking: tracking.md
      - Updating and calibrating: updating.md
      - A model for each group: groups.md
      - Combining forecasts: combining.md
  - Results:
      - Summaries, plots and reports: output.md
      - Average effects: effects.md
      - Ratios and differences: ratios.md
      - What the model found: explaining.md
      - Inference: inference.md
      - Robust errors: robust.md
  - Checking:
      - Diagnostics: diagnostics.md
      - Held-out scores: validation.md
      - Beyond the data: extrapolation.md
  - Using it elsewhere:
      - Saving: saving.md
      - Rating tables and ONNX: export.md
      - scikit-learn: sklearn.md
  - Large models:
      - Large data: large-data.md
      - Solvers and wide models: solvers.md
      - GPU: gpu.md
      - Limits: limits.md
  - Measurements:
      - Performance: performance.md
      - Accuracy: accuracy.md
  - The package:
      - API: api.md
      - Architecture: architecture.md
      - Changelog: changelog.md
