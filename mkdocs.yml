site_name: softcount
site_description: Find hidden classes in data, by finite mixtures and EM.
strict: true
use_directory_urls: false # so that the built pages open straight from disk
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: readthedocs
  highlightjs: false # it would be fetched from another site
  navigation_depth: 2

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            heading_level: 3
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            members_order: source
            docstring_options:
              warn_missing_types: false

nav:
  - index.md
  - tutorial.md
  - Guides:
      - paper.md
      - groups.md
      - repeated.md
      - customers.md
      - estimators.md
      - coming-from.md
      - large-data.md
      - own-family.md
  - Reference:
      - fitting.md
      - defaults.md
      - files.md
      - findings.md
      - inference.md
      - priors.md
      - reports.md
      - command-line.md
      - api.md
      - model-file.md
      - limits.md
  - Background:
      - methods.md
      - benchmarks.md
      - architecture.md
