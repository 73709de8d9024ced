- id: gradwhy
  name: gradwhy check
  description: Find PyTorch autograd faults without running anything
  entry: hooks/check.py
  language: script
  files: \.(py|ipynb)$
  require_serial: true
