# The manual as a searchable site: pip install -e ".[docs]", then `mkdocs serve` or `mkdocs build`.
site_name: labrc
theme:
  name: readthedocs
  highlightjs: false  # it would be fetched from the internet, which a lab PC may not have
strict: true
use_directory_urls: false
validation:
  omitted_files: warn
  anchors: warn
hooks: [docs/mkdocs_hooks.py]
exclude_docs: |
  *.py
  __pycache__/
markdown_extensions: [tables]
