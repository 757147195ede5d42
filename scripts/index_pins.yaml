# What the PyTorch index's builds of torch pin and PyPI's do not, for scripts/fingerprints.py.
# Each row is resolved by itself. From the lock files of public projects, and from
# generate_binary_build_matrix.py in pytorch/pytorch.
x86_64:
  # cu118
  - nvidia-cublas-cu11==11.11.3.6 nvidia-cuda-cupti-cu11==11.8.87 nvidia-cuda-nvrtc-cu11==11.8.89
    nvidia-cuda-runtime-cu11==11.8.89 nvidia-cudnn-cu11==9.1.0.70 nvidia-curand-cu11==10.3.0.86
    nvidia-cusolver-cu11==11.4.1.48 nvidia-cusparse-cu11==11.7.5.86 nvidia-nccl-cu11==2.21.5
    nvidia-nvtx-cu11==11.8.86
  - nvidia-cublas-cu11==11.11.3.6 nvidia-cuda-nvrtc-cu11==11.8.89 nvidia-cudnn-cu11==8.7.0.84
    nvidia-nccl-cu11==2.20.5
  - nvidia-nccl-cu11==2.19.3
  # cu126
  - nvidia-nccl-cu12==2.29.3
  # cu128
  - nvidia-cublas-cu12==12.8.3.14 nvidia-cuda-cupti-cu12==12.8.57 nvidia-cuda-nvrtc-cu12==12.8.61
    nvidia-cuda-runtime-cu12==12.8.57 nvidia-cudnn-cu12==9.7.1.26 nvidia-cufft-cu12==11.3.3.41
    nvidia-cufile-cu12==1.13.0.11 nvidia-curand-cu12==10.3.9.55 nvidia-cusolver-cu12==11.7.2.55
    nvidia-cusparse-cu12==12.5.7.53 nvidia-nvjitlink-cu12==12.8.61 nvidia-nvtx-cu12==12.8.55
  - nvidia-nccl-cu12==2.28.9
  # cu129
  - nvidia-cublas-cu12==12.9.1.4 nvidia-cuda-cupti-cu12==12.9.79 nvidia-cuda-nvrtc-cu12==12.9.86
    nvidia-cuda-runtime-cu12==12.9.79 nvidia-cudnn-cu12==9.19.0.56 nvidia-cufft-cu12==11.4.1.4
    nvidia-cufile-cu12==1.14.1.1 nvidia-curand-cu12==10.3.10.19 nvidia-cusolver-cu12==11.7.5.82
    nvidia-cusparse-cu12==12.5.10.65 nvidia-nvjitlink-cu12==12.9.86 nvidia-nvtx-cu12==12.9.79
  # cu130
  - nvidia-cublas==13.1.0.3 nvidia-cudnn-cu13==9.15.1.9
aarch64:
  # cu126
  - nvidia-cublas-cu12==12.6.4.1 nvidia-cuda-cupti-cu12==12.6.80 nvidia-cuda-nvrtc-cu12==12.6.77
    nvidia-cuda-runtime-cu12==12.6.77 nvidia-cudnn-cu12==9.10.2.21 nvidia-cufft-cu12==11.3.0.4
    nvidia-cufile-cu12==1.11.1.6 nvidia-curand-cu12==10.3.7.77 nvidia-cusolver-cu12==11.7.1.2
    nvidia-cusparse-cu12==12.5.4.2 nvidia-cusparselt-cu12==0.7.1 nvidia-nccl-cu12==2.29.3
    nvidia-nvjitlink-cu12==12.6.85 nvidia-nvshmem-cu12==3.4.5 nvidia-nvtx-cu12==12.6.77
