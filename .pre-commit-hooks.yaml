- id: modelviz
  name: modelviz check
  description: Check the shapes and dtypes of the models that a commit changes.
  entry: modelviz check --only-models
  language: python
  files: (?i)\.(ya?ml|json|py|onnx|keras)$
  require_serial: true
