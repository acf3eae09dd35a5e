- id: modelviz
  name: modelviz check
  description: Check the shapes and dtypes of the models that a commit changes.
  entry: modelviz check --only-models
  language: python
  files: (?i)\.(ya?ml|json|py|onnx|keras)$
  require_serial: true
- id: modelviz-embed
  name: modelviz embed --check
  description: Fail if a diagram that a Markdown file marks is stale.
  entry: modelviz embed --check
  language: python
  files: (?i)\.(md|markdown)$
  require_serial: true
