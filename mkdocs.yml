site_name: pidm
site_description: Imitation learning from very few demonstrations.
use_directory_urls: false # so that the built pages open from a folder
hooks: [docs/site_hooks.py]
watch: [README.md, CONTRIBUTING.md, CHANGELOG.md, pidm_agents]

# Paths are the repository's: see the hooks.
nav:
  - Home: README.md
  - Start:
      - docs/install.md
      - docs/tutorial.md
  - Guides:
      - docs/data.md
      - docs/logs.md
      - docs/analysis.md
      - docs/agents.md
      - docs/arms.md
      - docs/robots.md
      - docs/images.md
      - docs/history.md
      - docs/offline.md
      - docs/safety.md
      - docs/export.md
      - docs/teaching.md
      - docs/benchmark.md
  - Tasks:
      - docs/navigation.md
      - docs/tour.md
      - docs/hidden-context.md
  - Evidence:
      - docs/results.md
      - docs/leaderboard.md
      - docs/speed.md
      - docs/papers.md
  - Reference:
      - docs/api.md
      - docs/settings.md
      - docs/commands.md
      - docs/formats.md
      - docs/limits.md
  - Project:
      - CONTRIBUTING.md
      - docs/architecture.md
      - CHANGELOG.md

validation:
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
  nav:
    omitted_files: warn

theme:
  name: material
  font: false # the reader's own, so nothing is fetched
  features: [content.code.copy, navigation.footer, navigation.sections]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
extra_css: [docs/site.css]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true, toc_depth: 3 }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            preload_modules: [pidm_envs]
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            separate_signature: true
            merge_init_into_class: true
            members_order: source
            filters: ["!^_"]
            line_length: 80
