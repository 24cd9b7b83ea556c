site_name: causalshrink
theme:
  name: readthedocs
nav:
  - Quick start: index.md
  - Which estimator: choosing.md
  - Guides:
      - Many controls: guides/controls.md
      - Panels and clusters: guides/panel.md
      - Instruments: guides/iv.md
      - Ridge counterfactuals: guides/att.md
      - Doubly robust effects: guides/ate.md
      - Prediction: guides/prediction.md
      - Groups and hierarchy: guides/groups.md
      - Poverty maps: guides/poverty.md
      - Giving it your data: guides/data.md
      - Dask: guides/dask.md
      - Tables: guides/tables.md
      - Plots: guides/plots.md
      - Replications: guides/replications.md
  - Methods:
      - Shrinkage: methods/shrinkage.md
      - Selecting controls: methods/selection.md
      - Standard errors: methods/inference.md
      - Instruments: methods/iv.md
      - Ridge counterfactuals: methods/att.md
      - Doubly robust effects: methods/ate.md
      - Groups and logit: methods/groups-logit.md
      - Poverty maps: methods/poverty.md
  - Coming from Stata or R: stata-r.md
  - Coverage: coverage.md
  - Performance: performance.md
  - Limits: limits.md
  - Architecture: architecture.md
  - API reference: reference.md
markdown_extensions:
  - tables
  - pymdownx.superfences
  - pymdownx.arithmatex
extra_javascript:
  - https://cdnjs.cloudflare.com/ajax/libs/mathjax/2.7.9/MathJax.js?config=TeX-AMS_CHTML
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: null
            show_root_heading: true
            show_source: false
            filters: ["!^_"]
