- id: modelviz
  name: modelviz check
  description: Check the models that a commit changes, or whose imports it changes.
  entry: modelviz check --only-models
  language: python
  files: (?i)\.(ya?ml|json|py|ipynb|toml|onnx|keras|h5)$
  require_serial: true
- id: modelviz-embed
  name: modelviz embed --check
  description: Fail if a diagram that a Markdown file marks is stale.
  entry: modelviz embed --check
  language: python
  files: (?i)\.(md|markdown)$
  require_serial: true
