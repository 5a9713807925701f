site_name: invprob
strict: true
use_directory_urls: false  # so that the site also opens from disk
exclude_docs: "*.py"
hooks: [docs/generate.py]

theme:
  name: readthedocs
  highlightjs: false  # it would be fetched from another site
  navigation_depth: 3
extra_css: [style.css]

nav:
  - index.md
  - Jobs:
      - Your own operator: tutorial.md
      - A photograph: imaging.md
      - A microscope or telescope: microscopy.md
      - A scan: tomography.md
      - A table: estimators.md
  - Getting started:
      - migrating.md
      - gallery.md
  - Any operator:
      - operators.md
      - solving.md
      - choosing.md
      - losses.md
      - penalties.md
      - uncertainty.md
      - parameters.md
      - nonlinear.md
      - learning.md
      - theory.md
  - Images:
      - psfs.md
      - denoising.md
      - command.md
  - Scale:
      - cluster.md
      - gpu.md
      - gradients.md
      - performance.md
  - Reference:
      - reference/solvers.md
      - reference/operators.md
      - reference/convex.md
      - reference/inference.md
      - reference/imaging.md
      - reference/learning.md
      - reference/theory.md
      - architecture.md
      - CHANGELOG.md

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.details
  - pymdownx.highlight: {noclasses: true}
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}  # as GitHub does

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            extensions: [docs/generate.py:PlainText]
            docstring_options: {warn_missing_types: false}
            docstring_section_style: list
            filters: ["!^_"]
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            line_length: 100
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_labels: false
