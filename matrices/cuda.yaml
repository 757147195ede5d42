# The Linux driver that each CUDA release needs.
source: NVIDIA's CUDA Toolkit release notes, and crates/uv-torch/src/backend.rs in astral-sh/uv.

# By minor-version compatibility, any release of a major runs on this driver or a newer one.
oldest-driver:
  11: 450.80.02
  12: 525.60.13
  13: 580

# The driver that came with a release: the first that knows its new GPUs and compiles its PTX.
released-with:
  11.6: 510.39.01
  11.7: 515.43.04
  11.8: 520.61.05
  12.0: 525.60.13
  12.1: 530.30.02
  12.2: 535.54.03
  12.3: 545.23.06
  12.4: 550.54.14
  12.5: 555.42.02
  12.6: 560.28.03
  12.8: 570.26
  12.9: 575.51.03
  13.0: 580.65.06
  13.1: 590.44.01
  13.2: 595.45.04
  13.3: 610.43.02
  13.4: 615
