# The Linux driver that each CUDA release needs.
source: NVIDIA's CUDA Toolkit release notes, and crates/uv-torch/src/backend.rs in astral-sh/uv.

# By minor-version compatibility, any release of a major runs on this driver or a newer one.
oldest-driver:
  11: 450.80.02
  12: 525.60.13
  13: 580

# The driver that came with a release: the first that knows the GPUs it introduced.
released-with:
  11.8: 520.61.05
  12.8: 570.26
  12.9: 575.51.03
  13.0: 580.65.06
