site_name: Regrasp
theme:
  name: readthedocs
  highlightjs: false # It would come from a CDN.
hooks: [tools/mkdocs_hooks.py]
strict: true
validation:
  anchors: warn
  unrecognized_links: warn
