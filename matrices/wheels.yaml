# Wheels that come from other sources than the main index.
source: >-
  The publishing workflow at each tag of Dao-AILab/flash-attention, and public reports of the assets
  that were added later; plan-matrix.py in astral-sh-build/build-flash-attention; manage_v2.py in
  pytorch/test-infra.

# These are built once for each CUDA, so they come from where torch does. Nothing else is taken from
# the PyTorch index, whose copies of other projects are years old.
follow-torch: [torchvision, torchaudio, xformers, mslk, torchao, torchcodec, fbgemm-gpu]

# What each source set out to build. `lock` goes by the source's own listing wherever there is one.
# `cuda` is as the file's name has it: 118 is 11.8, and 12 is any 12.x. `machine` is x86_64 unless given.
prebuilt:
  flash-attn:
    repository: Dao-AILab/flash-attention
    github:
      - {releases: [2.0.6], for: {torch: [1.13, 2.0], cuda: [116, 117, 118], python: [3.8, 3.10]}}
      - releases: [2.0.6.post2, 2.0.7]
        for:
          - {torch: [1.13, 2.0], cuda: [116, 117, 118], python: [3.8, 3.10]}
          - {torch: [2.1], cuda: [121], python: [3.8, 3.10]}
      - releases: [2.0.8, 2.0.9, 2.1.0, 2.1.1]
        for:
          - {torch: [1.13, 2.0], cuda: [116, 117, 118], python: [3.8, 3.11]}
          - {torch: [2.1], cuda: [121], python: [3.8, 3.11]}
      - releases: [2.1.2.post3, 2.2.0, 2.2.1, 2.2.2]
        for:
          - {torch: [1.13, 2.0], cuda: [116, 117, 118], python: [3.8, 3.11]}
          - {torch: [2.1], cuda: [121, 122], python: [3.8, 3.11]}
      - releases: [2.2.3.post2, 2.2.4, 2.2.4.post1, 2.2.5, 2.3.0]
        for:
          - {torch: [1.13, 2.0], cuda: [116, 117, 118], python: [3.8, 3.11]}
          - {torch: [2.1], cuda: [122], python: [3.8, 3.11]}
      - releases: [2.3.1.post1, 2.3.2, 2.3.3, 2.3.4, 2.3.5]
        for:
          - {torch: [1.13, 2.0], cuda: [116, 117, 118], python: [3.8, 3.11]}
          - {torch: [2.1], cuda: [118, 122], python: [3.8, 3.11]}
      - releases: [2.3.6, 2.4.0.post1, 2.4.1, 2.4.2, 2.4.3.post1, 2.5.0]
        for:
          - {torch: [1.13, 2.0], cuda: [118], python: [3.8, 3.11]}
          - {torch: [2.1, 2.2], cuda: [118, 122], python: [3.8, 3.11]}
      - releases: [2.5.1.post1, 2.5.2, 2.5.3, 2.5.4, 2.5.5, 2.5.6, 2.5.7, 2.5.8]
        for:
          - {torch: [1.13, 2.0], cuda: [118], python: [3.8, 3.11]}
          - {torch: [2.1, 2.2, 2.3], cuda: [118, 122], python: [3.8, 3.11]}
      - releases: [2.5.9.post1]
        for:
          - {torch: [1.13, 2.0], cuda: [118], python: [3.8, 3.11]}
          - {torch: [2.1], cuda: [118, 122], python: [3.8, 3.11]}
          - {torch: [2.2, 2.3, 2.4], cuda: [118, 122], python: [3.8, 3.12]}
      - releases: [2.6.0.post1]
        for:
          - {torch: [2.0], cuda: [118], python: [3.8, 3.11]}
          - {torch: [2.1], cuda: [118, 122], python: [3.8, 3.11]}
          - {torch: [2.2, 2.3, 2.4], cuda: [118, 122], python: [3.8, 3.12]}
      - releases: [2.6.1, 2.6.2, 2.6.3]
        for:
          - {torch: [2.0], cuda: [118], python: [3.8, 3.11]}
          - {torch: [2.1], cuda: [118, 123], python: [3.8, 3.11]}
          - {torch: [2.2, 2.3, 2.4], cuda: [118, 123], python: [3.8, 3.12]}
      - releases: [2.7.0.post2]
        for:
          - {torch: [2.1], cuda: [11, 12], python: [3.8, 3.11]}
          - {torch: [2.2, 2.3, 2.4], cuda: [11, 12], python: [3.8, 3.12]}
          - {torch: [2.5], cuda: [11, 12], python: [3.9, 3.12]}
      - releases: [2.7.1.post4, 2.7.2.post1, 2.7.3]
        for:
          - {torch: [2.1], cuda: [11, 12], python: [3.9, 3.11]}
          - {torch: [2.2, 2.3, 2.4], cuda: [11, 12], python: [3.9, 3.12]}
          - {torch: [2.5, 2.6], cuda: [11, 12], python: [3.9, 3.13]}
      - releases: [2.7.4.post1]
        for:
          - {torch: [2.2, 2.3, 2.4], cuda: [12], python: [3.9, 3.12]}
          - {torch: [2.5, 2.6], cuda: [12], python: [3.9, 3.13]}
      - releases: [2.8.0.post2, 2.8.1, 2.8.2]
        for:
          - {torch: [2.4], cuda: [12], python: [3.9, 3.12]}
          - {torch: [2.5, 2.6, 2.7], cuda: [12], python: [3.9, 3.13]}
      - releases: [2.8.3, 2.8.3.post1, 2.8.3.post2]
        for:
          - {torch: [2.4], cuda: [12], python: [3.9, 3.12]}
          - {torch: [2.5, 2.6, 2.7, 2.8], cuda: [12], python: [3.9, 3.13]}
      # Added to their tags later.
      - {releases: [2.7.4.post1], for: {torch: [2.7], cuda: [12], python: [3.10, 3.11]}}
      - releases: [2.8.1]
        for:
          - {torch: [2.10], cuda: [12], python: [3.12, 3.13]}
          - {torch: [2.10], cuda: [13], python: [3.13], machine: &both [x86_64, aarch64]}
      - releases: [2.8.3]
        for:
          - {torch: [2.9], cuda: [12, 13], python: [3.12]}
          - {torch: [2.10], cuda: [13], python: [3.12], machine: *both}
    astral:
      - releases: [2.8.3, 2.8.3.post1]
        for:
          - {torch: [2.4, 2.5], cuda: [121, 124], python: [3.9, 3.12]}
          - {torch: [2.6], cuda: [124, 126], python: [3.9, 3.12]}
          - {torch: [2.7], cuda: [126, 128], python: [3.9, 3.13]}
          - {torch: [2.8], cuda: [126, 128, 129], python: [3.9, 3.13]}
          - {torch: [2.6], cuda: [126], python: [3.9, 3.12], machine: [aarch64]}
          - {torch: [2.7], cuda: [128], python: [3.9, 3.13], machine: [aarch64]}
          - {torch: [2.8], cuda: [129], python: [3.9, 3.13], machine: [aarch64]}
          - {torch: [2.9], cuda: [126, 128, 129, 130], python: [3.10, 3.13], machine: *both}
          - {torch: [2.10, 2.11], cuda: [126, 128, 129, 130], python: [3.10, 3.14], machine: *both}
          - {torch: [2.12], cuda: [126, 130, 132], python: [3.10, 3.14], machine: *both}
      - {releases: [2.8.3.post1], for: {torch: [2.13], cuda: [130], python: [3.12]}}
