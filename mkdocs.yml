site_name: bayesimpute
site_description: Bayesian multiple imputation for DataFrames
use_directory_urls: false # so that the built site also opens from a folder

theme:
  name: readthedocs
  highlightjs: false # it would be fetched from another site; Pygments colours the code instead
  navigation_depth: 3
extra_css: [site/pygments.css, site/style.css]

hooks: [docs/site/hooks.py]
exclude_docs: |
  /site/*.py
  __pycache__/
watch: [bayesimpute, models]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - admonition
  - pymdownx.highlight
  - pymdownx.superfences

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            extensions: [docs/site/choices.py]
            docstring_style: numpy
            docstring_section_style: list
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            filters: ["!^_"]
            show_bases: false
            show_labels: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false

nav:
  - Home: index.md
  - Start:
      - choosing.md
      - from-mice.md
      - limits.md
  - Impute and analyse:
      - files.md
      - missingness.md
      - columns.md
      - relations.md
      - analysis.md
      - diagnostics.md
      - pooling.md
      - sensitivity.md
  - Go further:
      - pymc.md
      - scikit-learn.md
      - fusion.md
      - comparing.md
      - classic.md
      - scaling.md
      - command-line.md
  - Model cards:
      - models/chained.md
      - models/linear.md
      - models/mixture.md
      - models/naive_bayes.md
      - models/sequential.md
      - models/biig.md
      - models/wbiig.md
  - Reference:
      - performance.md
      - methods.md
      - api.md
      - architecture.md
      - benchmarks/README.md
      - CHANGELOG.md
