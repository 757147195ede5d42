# Stacks that were locked, built and smoked, and that trained. `level` is the smoke's, and
# `simulated` the GPUs that it simulated. One with a `trainer` is used only for requests that name it.
# Written by `benchmarks/stacks.py --record`.
stacks:
  - python: 3.8
    machine: x86_64
    cuda: 11.7
    level: cpu
    simulated: [A100]
    date: 2026-12-27
    pins: >-
      accelerate==1.0.1 annotated-types==0.7.0 bitsandbytes==0.44.1 certifi==2026.10.19.post1
      charset-normalizer==3.5.3 cmake==4.5.1 deepspeed==0.14.0 filelock==3.16.1 fsspec==2025.3.0
      hf-xet==1.8.2 hjson==3.1.0 huggingface-hub==0.36.2 idna==3.15 jinja2==3.1.6 lit==23.1.8
      markupsafe==2.1.5 mpmath==1.3.0 networkx==3.1 ninja==1.13.2 numpy==1.24.4
      nvidia-cublas-cu11==11.10.3.66 nvidia-cuda-cupti-cu11==11.7.101
      nvidia-cuda-nvrtc-cu11==11.7.99 nvidia-cuda-runtime-cu11==11.7.99 nvidia-cudnn-cu11==8.5.0.96
      nvidia-cufft-cu11==10.9.0.58 nvidia-curand-cu11==10.2.10.91 nvidia-cusolver-cu11==11.4.0.1
      nvidia-cusparse-cu11==11.7.4.91 nvidia-nccl-cu11==2.14.3 nvidia-nvtx-cu11==11.7.91
      packaging==26.2 peft==0.13.2 pip==25.0.1 psutil==7.2.2 py-cpuinfo==9.0.0 pydantic==2.10.6
      pydantic-core==2.27.2 pynvml==11.5.3 pyyaml==6.0.3 regex==2024.11.6 requests==2.32.4
      safetensors==0.5.3 setuptools==69.5.1 sympy==1.13.3 tokenizers==0.20.3 torch==2.0.1
      tqdm==4.70.1 transformers==4.46.1 triton==2.0.0 typing-extensions==4.13.2 urllib3==2.2.3
      wheel==0.45.1
  - python: 3.11
    machine: x86_64
    cuda: 11.7
    level: cpu
    simulated: [A100]
    date: 2026-12-27
    pins: >-
      accelerate==1.12.0 annotated-types==0.8.0 bitsandbytes==0.45.0 certifi==2026.10.19.post1
      charset-normalizer==3.5.3 cmake==4.5.1 deepspeed==0.14.0 filelock==4.7.0 fsspec==2026.9.0
      hf-xet==1.8.2 hjson==3.1.0 huggingface-hub==0.36.2 idna==3.22 jinja2==3.1.6 lit==23.1.8
      markupsafe==3.0.4 mpmath==1.3.0 networkx==3.6.1 ninja==1.13.2 numpy==1.26.4
      nvidia-cublas-cu11==11.10.3.66 nvidia-cuda-cupti-cu11==11.7.101
      nvidia-cuda-nvrtc-cu11==11.7.99 nvidia-cuda-runtime-cu11==11.7.99 nvidia-cudnn-cu11==8.5.0.96
      nvidia-cufft-cu11==10.9.0.58 nvidia-curand-cu11==10.2.10.91 nvidia-cusolver-cu11==11.4.0.1
      nvidia-cusparse-cu11==11.7.4.91 nvidia-ml-py==13.620.70 nvidia-nccl-cu11==2.14.3
      nvidia-nvtx-cu11==11.7.91 packaging==26.4 peft==0.22.0 pip==26.3.1 psutil==7.2.2
      py-cpuinfo==9.0.0 pydantic==2.14.4 pydantic-core==2.50.5 pynvml==13.0.1 pyyaml==6.0.5
      regex==2026.12.23 requests==2.34.2 safetensors==0.8.0 setuptools==69.5.1 sympy==1.14.0
      tokenizers==0.21.4 torch==2.0.1 tqdm==4.70.2 transformers==4.49.0 triton==2.0.0
      typing-extensions==4.16.0 typing-inspection==0.4.5 urllib3==2.8.1 wheel==0.48.0
  - python: 3.10
    machine: x86_64
    cuda: 12.1
    level: cpu
    simulated: [A100]
    date: 2026-12-27
    pins: >-
      accelerate==1.15.0 annotated-types==0.8.0 bitsandbytes==0.45.5 certifi==2026.10.19.post1
      charset-normalizer==3.5.3 deepspeed==0.14.0 filelock==4.1.0 fsspec==2026.9.0 hf-xet==1.8.2
      hjson==3.1.0 huggingface-hub==0.36.2 idna==3.22 jinja2==3.1.6 markupsafe==3.0.4 mpmath==1.3.0
      networkx==3.4.2 ninja==1.13.2 numpy==1.26.4 nvidia-cublas-cu12==12.1.3.1
      nvidia-cuda-cupti-cu12==12.1.105 nvidia-cuda-nvrtc-cu12==12.1.105
      nvidia-cuda-runtime-cu12==12.1.105 nvidia-cudnn-cu12==8.9.2.26 nvidia-cufft-cu12==11.0.2.54
      nvidia-curand-cu12==10.3.2.106 nvidia-cusolver-cu12==11.4.5.107
      nvidia-cusparse-cu12==12.1.0.106 nvidia-ml-py==13.620.70 nvidia-nccl-cu12==2.18.1
      nvidia-nvjitlink-cu12==12.9.86 nvidia-nvtx-cu12==12.1.105 packaging==26.4 peft==0.21.3
      pip==26.3.1 psutil==7.2.2 py-cpuinfo==9.0.0 pydantic==2.14.4 pydantic-core==2.50.5
      pynvml==13.0.1 pyyaml==6.0.5 regex==2026.9.29 requests==2.34.2 safetensors==0.8.0
      setuptools==69.5.1 sympy==1.14.0 tokenizers==0.21.4 torch==2.1.2 tqdm==4.70.2
      transformers==4.51.3 triton==2.1.0 typing-extensions==4.16.0 typing-inspection==0.4.5
      urllib3==2.8.1
  - python: 3.11
    machine: x86_64
    cuda: 12.1
    level: cpu
    simulated: [A100]
    date: 2026-12-27
    pins: >-
      accelerate==1.15.0 annotated-types==0.8.0 bitsandbytes==0.47.0 certifi==2026.10.19.post1
      charset-normalizer==3.5.3 deepspeed==0.14.0 filelock==4.7.0 fsspec==2026.9.0 hf-xet==1.8.2
      hjson==3.1.0 huggingface-hub==0.36.2 idna==3.22 jinja2==3.1.6 markupsafe==3.0.4 mpmath==1.3.0
      networkx==3.6.1 ninja==1.13.2 numpy==1.26.4 nvidia-cublas-cu12==12.1.3.1
      nvidia-cuda-cupti-cu12==12.1.105 nvidia-cuda-nvrtc-cu12==12.1.105
      nvidia-cuda-runtime-cu12==12.1.105 nvidia-cudnn-cu12==8.9.2.26 nvidia-cufft-cu12==11.0.2.54
      nvidia-curand-cu12==10.3.2.106 nvidia-cusolver-cu12==11.4.5.107
      nvidia-cusparse-cu12==12.1.0.106 nvidia-ml-py==13.620.70 nvidia-nccl-cu12==2.19.3
      nvidia-nvjitlink-cu12==12.9.86 nvidia-nvtx-cu12==12.1.105 packaging==26.4 peft==0.22.0
      pip==26.3.1 psutil==7.2.2 py-cpuinfo==9.0.0 pydantic==2.14.4 pydantic-core==2.50.5
      pynvml==13.0.1 pyyaml==6.0.5 regex==2026.12.23 requests==2.34.2 safetensors==0.8.0
      setuptools==84.2.1 sympy==1.14.0 tokenizers==0.21.4 torch==2.2.2 tqdm==4.70.2
      transformers==4.51.3 triton==2.2.0 typing-extensions==4.16.0 typing-inspection==0.4.5
      urllib3==2.8.1
  - python: 3.11
    machine: x86_64
    cuda: 12.1
    level: cpu
    simulated: [A100]
    date: 2026-12-27
    pins: >-
      accelerate==1.12.0 annotated-types==0.8.0 bitsandbytes==0.49.2 certifi==2026.10.19.post1
      charset-normalizer==3.5.3 deepspeed==0.20.3 einops==0.8.2 filelock==4.7.0 fsspec==2026.9.0
      hf-xet==1.8.2 hjson==3.1.0 huggingface-hub==0.36.2 idna==3.22 jinja2==3.1.6 markupsafe==3.0.4
      mpmath==1.3.0 msgpack==1.2.4 networkx==3.6.1 ninja==1.13.2 numpy==2.4.6
      nvidia-cublas-cu12==12.1.3.1 nvidia-cuda-cupti-cu12==12.1.105 nvidia-cuda-nvrtc-cu12==12.1.105
      nvidia-cuda-runtime-cu12==12.1.105 nvidia-cudnn-cu12==8.9.2.26 nvidia-cufft-cu12==11.0.2.54
      nvidia-curand-cu12==10.3.2.106 nvidia-cusolver-cu12==11.4.5.107
      nvidia-cusparse-cu12==12.1.0.106 nvidia-nccl-cu12==2.20.5 nvidia-nvjitlink-cu12==12.9.86
      nvidia-nvtx-cu12==12.1.105 packaging==26.4 peft==0.22.0 pip==26.3.1 psutil==7.2.2
      py-cpuinfo==9.0.0 pydantic==2.14.4 pydantic-core==2.50.5 pyyaml==6.0.5 regex==2026.12.23
      requests==2.34.2 safetensors==0.8.0 setuptools==84.2.1 sympy==1.14.0 tokenizers==0.21.4
      torch==2.3.1 tqdm==4.70.2 transformers==4.51.3 triton==2.3.1 typing-extensions==4.16.0
      typing-inspection==0.4.5 urllib3==2.8.1
  - python: 3.10
    machine: x86_64
    cuda: 12.1
    level: cpu
    simulated: [A100]
    date: 2026-12-27
    pins: >-
      accelerate==1.12.0 annotated-types==0.8.0 bitsandbytes==0.50.2 certifi==2026.10.19.post1
      charset-normalizer==3.5.3 deepspeed==0.20.3 einops==0.8.2 filelock==4.1.0 fsspec==2026.9.0
      hf-xet==1.8.2 hjson==3.1.0 huggingface-hub==0.36.2 idna==3.22 jinja2==3.1.6 markupsafe==3.0.4
      mpmath==1.3.0 msgpack==1.2.4 networkx==3.4.2 ninja==1.13.2 numpy==2.2.6
      nvidia-cublas-cu12==12.1.3.1 nvidia-cuda-cupti-cu12==12.1.105 nvidia-cuda-nvrtc-cu12==12.1.105
      nvidia-cuda-runtime-cu12==12.1.105 nvidia-cudnn-cu12==9.1.0.70 nvidia-cufft-cu12==11.0.2.54
      nvidia-curand-cu12==10.3.2.106 nvidia-cusolver-cu12==11.4.5.107
      nvidia-cusparse-cu12==12.1.0.106 nvidia-nccl-cu12==2.20.5 nvidia-nvjitlink-cu12==12.9.86
      nvidia-nvtx-cu12==12.1.105 packaging==26.4 peft==0.21.3 pip==26.3.1 psutil==7.2.2
      py-cpuinfo==9.0.0 pydantic==2.14.4 pydantic-core==2.50.5 pyyaml==6.0.5 regex==2026.9.29
      requests==2.34.2 safetensors==0.8.0 setuptools==84.2.1 sympy==1.14.0 tokenizers==0.21.4
      torch==2.4.1 tqdm==4.70.2 transformers==4.51.3 triton==3.0.0 typing-extensions==4.16.0
      typing-inspection==0.4.5 urllib3==2.8.1
  - python: 3.11
    machine: x86_64
    cuda: 12.1
    level: cpu
    simulated: [A100]
    date: 2026-12-27
    pins: >-
      accelerate==1.12.0 annotated-types==0.8.0 bitsandbytes==0.50.2 certifi==2026.10.19.post1
      charset-normalizer==3.5.3 deepspeed==0.20.3 einops==0.8.2 filelock==4.7.0 fsspec==2026.9.0
      hf-xet==1.8.2 hjson==3.1.0 huggingface-hub==0.36.2 idna==3.22 jinja2==3.1.6 markupsafe==3.0.4
      mpmath==1.3.0 msgpack==1.2.4 networkx==3.6.1 ninja==1.13.2 numpy==2.4.6
      nvidia-cublas-cu12==12.1.3.1 nvidia-cuda-cupti-cu12==12.1.105 nvidia-cuda-nvrtc-cu12==12.1.105
      nvidia-cuda-runtime-cu12==12.1.105 nvidia-cudnn-cu12==9.1.0.70 nvidia-cufft-cu12==11.0.2.54
      nvidia-curand-cu12==10.3.2.106 nvidia-cusolver-cu12==11.4.5.107
      nvidia-cusparse-cu12==12.1.0.106 nvidia-nccl-cu12==2.20.5 nvidia-nvjitlink-cu12==12.9.86
      nvidia-nvtx-cu12==12.1.105 packaging==26.4 peft==0.22.0 pip==26.3.1 psutil==7.2.2
      py-cpuinfo==9.0.0 pydantic==2.14.4 pydantic-core==2.50.5 pyyaml==6.0.5 regex==2026.12.23
      requests==2.34.2 safetensors==0.8.0 setuptools==84.2.1 sympy==1.14.0 tokenizers==0.21.4
      torch==2.4.1 tqdm==4.70.2 transformers==4.51.3 triton==3.0.0 typing-extensions==4.16.0
      typing-inspection==0.4.5 urllib3==2.8.1
  - python: 3.11
    machine: x86_64
    cuda: 12.1
    level: cpu
    simulated: [A100]
    date: 2026-12-27
    pins: >-
      accelerate==1.12.0 aiohappyeyeballs==2.7.1 aiohttp==3.14.5 aiosignal==1.4.0
      annotated-types==0.8.0 anyio==4.16.0 attrs==26.1.0 bitsandbytes==0.50.2
      certifi==2026.10.19.post1 charset-normalizer==3.5.3 datasets==5.0.1 deepspeed==0.20.3
      dill==0.4.1 einops==0.8.2 filelock==4.7.0 frozenlist==1.8.0 fsspec==2026.6.0 h11==0.16.0
      hf-xet==1.8.2 hjson==3.1.0 httpcore==1.0.9 httpx==0.29.0 huggingface-hub==0.36.2 idna==3.22
      jinja2==3.1.6 markupsafe==3.0.4 mpmath==1.3.0 msgpack==1.2.4 multidict==7.3.0
      multiprocess==0.70.19 networkx==3.6.1 ninja==1.13.2 numpy==2.4.6 nvidia-cublas-cu12==12.1.3.1
      nvidia-cuda-cupti-cu12==12.1.105 nvidia-cuda-nvrtc-cu12==12.1.105
      nvidia-cuda-runtime-cu12==12.1.105 nvidia-cudnn-cu12==9.1.0.70 nvidia-cufft-cu12==11.0.2.54
      nvidia-curand-cu12==10.3.2.106 nvidia-cusolver-cu12==11.4.5.107
      nvidia-cusparse-cu12==12.1.0.106 nvidia-nccl-cu12==2.20.5 nvidia-nvjitlink-cu12==12.9.86
      nvidia-nvtx-cu12==12.1.105 packaging==26.4 pandas==3.1.2 peft==0.22.0 pillow==13.0.0
      pip==26.3.1 propcache==0.5.4 psutil==7.2.2 py-cpuinfo==9.0.0 pyarrow==27.0.0 pydantic==2.14.4
      pydantic-core==2.50.5 python-dateutil==4.0.0 pyyaml==6.0.5 regex==2026.12.23 requests==2.34.2
      safetensors==0.8.0 setuptools==84.2.1 sympy==1.14.0 tokenizers==0.21.4 torch==2.4.1
      torchaudio==2.4.1 torchvision==0.19.1 tqdm==4.70.2 transformers==4.51.3 triton==3.0.0
      trl==0.19.1 typing-extensions==4.16.0 typing-inspection==0.4.5 tzdata==2026.6 urllib3==2.8.1
      xformers==0.0.28.post1 xxhash==4.1.0 yarl==1.25.1
  - python: 3.11
    machine: x86_64
    cuda: 12.4
    level: cpu
    simulated: [A100]
    date: 2026-12-27
    pins: >-
      accelerate==1.12.0 annotated-types==0.8.0 bitsandbytes==0.50.2 certifi==2026.10.19.post1
      charset-normalizer==3.5.3 deepspeed==0.20.3 einops==0.8.2 filelock==4.7.0 fsspec==2026.9.0
      hf-xet==1.8.2 hjson==3.1.0 huggingface-hub==0.36.2 idna==3.22 jinja2==3.1.6 markupsafe==3.0.4
      mpmath==1.3.0 msgpack==1.2.4 networkx==3.6.1 ninja==1.13.2 numpy==2.4.6
      nvidia-cublas-cu12==12.4.5.8 nvidia-cuda-cupti-cu12==12.4.127 nvidia-cuda-nvrtc-cu12==12.4.127
      nvidia-cuda-runtime-cu12==12.4.127 nvidia-cudnn-cu12==9.1.0.70 nvidia-cufft-cu12==11.2.1.3
      nvidia-curand-cu12==10.3.5.147 nvidia-cusolver-cu12==11.6.1.9 nvidia-cusparse-cu12==12.3.1.170
      nvidia-nccl-cu12==2.21.5 nvidia-nvjitlink-cu12==12.4.127 nvidia-nvtx-cu12==12.4.127
      packaging==26.4 peft==0.22.0 pip==26.3.1 psutil==7.2.2 py-cpuinfo==9.0.0 pydantic==2.14.4
      pydantic-core==2.50.5 pyyaml==6.0.5 regex==2026.12.23 requests==2.34.2 safetensors==0.8.0
      setuptools==84.2.1 sympy==1.13.1 tokenizers==0.21.4 torch==2.5.1 tqdm==4.70.2
      transformers==4.51.3 triton==3.1.0 typing-extensions==4.16.0 typing-inspection==0.4.5
      urllib3==2.8.1
  - python: 3.11
    machine: x86_64
    cuda: 12.4
    level: cpu
    simulated: [A100]
    date: 2026-12-27
    pins: >-
      accelerate==1.16.0 annotated-doc==0.0.7 annotated-types==0.8.0 anyio==4.16.0
      bitsandbytes==0.50.2 click==8.5.1 deepspeed==0.20.3 einops==0.8.2 filelock==4.7.0
      fsspec==2026.9.0 h11==0.16.0 hf-xet==1.8.2 hjson==3.1.0 httpcore2==2.18.2 httpx2==2.18.2
      huggingface-hub==2.8.0 idna==3.22 jinja2==3.1.6 kernels==0.19.3 markdown-it-py==4.4.0
      markupsafe==3.0.4 mdurl==0.1.2 mpmath==1.3.0 msgpack==1.2.4 networkx==3.6.1 ninja==1.13.2
      numpy==2.4.6 nvidia-cublas-cu12==12.4.5.8 nvidia-cuda-cupti-cu12==12.4.127
      nvidia-cuda-nvrtc-cu12==12.4.127 nvidia-cuda-runtime-cu12==12.4.127
      nvidia-cudnn-cu12==9.1.0.70 nvidia-cufft-cu12==11.2.1.3 nvidia-curand-cu12==10.3.5.147
      nvidia-cusolver-cu12==11.6.1.9 nvidia-cusparse-cu12==12.3.1.170 nvidia-cusparselt-cu12==0.6.2
      nvidia-nccl-cu12==2.21.5 nvidia-nvjitlink-cu12==12.4.127 nvidia-nvtx-cu12==12.4.127
      packaging==26.4 peft==0.22.0 pip==26.3.1 psutil==7.2.2 py-cpuinfo==9.0.0 pydantic==2.14.4
      pydantic-core==2.50.5 pygments==2.21.1 pyyaml==6.0.5 regex==2026.12.23 rich==15.0.0
      safetensors==0.8.0 setuptools==84.2.1 shellingham==1.5.4 sympy==1.13.1 tokenizers==0.23.3
      tomlkit==0.15.3 torch==2.6.0 tqdm==4.70.2 transformers==5.27.1 triton==3.2.0
      truststore==0.10.5 typer==0.29.5 typing-extensions==4.16.0 typing-inspection==0.4.5
  - python: 3.11
    machine: x86_64
    cuda: 12.6
    level: cpu
    simulated: [A100]
    date: 2026-12-27
    pins: >-
      accelerate==1.16.0 annotated-doc==0.0.7 annotated-types==0.8.0 anyio==4.16.0
      bitsandbytes==0.50.2 click==8.5.1 deepspeed==0.20.3 einops==0.8.2 filelock==4.7.0
      fsspec==2026.9.0 h11==0.16.0 hf-xet==1.8.2 hjson==3.1.0 httpcore2==2.18.2 httpx2==2.18.2
      huggingface-hub==2.8.0 idna==3.22 jinja2==3.1.6 kernels==0.19.3 markdown-it-py==4.4.0
      markupsafe==3.0.4 mdurl==0.1.2 mpmath==1.3.0 msgpack==1.2.4 networkx==3.6.1 ninja==1.13.2
      numpy==2.4.6 nvidia-cublas-cu12==12.6.4.1 nvidia-cuda-cupti-cu12==12.6.80
      nvidia-cuda-nvrtc-cu12==12.6.77 nvidia-cuda-runtime-cu12==12.6.77 nvidia-cudnn-cu12==9.5.1.17
      nvidia-cufft-cu12==11.3.0.4 nvidia-cufile-cu12==1.11.1.6 nvidia-curand-cu12==10.3.7.77
      nvidia-cusolver-cu12==11.7.1.2 nvidia-cusparse-cu12==12.5.4.2 nvidia-cusparselt-cu12==0.6.3
      nvidia-nccl-cu12==2.26.2 nvidia-nvjitlink-cu12==12.6.85 nvidia-nvtx-cu12==12.6.77
      packaging==26.4 peft==0.22.0 pip==26.3.1 psutil==7.2.2 py-cpuinfo==9.0.0 pydantic==2.14.4
      pydantic-core==2.50.5 pygments==2.21.1 pyyaml==6.0.5 regex==2026.12.23 rich==15.0.0
      safetensors==0.8.0 setuptools==84.2.1 shellingham==1.5.4 sympy==1.14.0 tokenizers==0.23.3
      tomlkit==0.15.3 torch==2.7.1 tqdm==4.70.2 transformers==5.27.1 triton==3.3.1
      truststore==0.10.5 typer==0.29.5 typing-extensions==4.16.0 typing-inspection==0.4.5
  - python: 3.12
    machine: x86_64
    cuda: 12.6
    level: cpu
    simulated: [A100]
    date: 2026-12-29
    pins: >-
      accelerate==1.16.0 annotated-doc==0.0.7 annotated-types==0.8.0 anyio==4.16.0
      bitsandbytes==0.50.2 click==8.5.1 deepspeed==0.20.3 einops==0.8.2 filelock==4.7.0
      fsspec==2026.9.0 h11==0.16.0 hf-xet==1.8.2 hjson==3.1.0 httpcore2==2.18.2 httpx2==2.18.2
      huggingface-hub==2.8.0 idna==3.22 jinja2==3.1.6 kernels==0.19.3 markdown-it-py==4.4.0
      markupsafe==3.0.4 mdurl==0.1.2 mpmath==1.3.0 msgpack==1.2.4 networkx==3.7 ninja==1.13.2
      numpy==2.5.5 nvidia-cublas-cu12==12.6.4.1 nvidia-cuda-cupti-cu12==12.6.80
      nvidia-cuda-nvrtc-cu12==12.6.77 nvidia-cuda-runtime-cu12==12.6.77 nvidia-cudnn-cu12==9.5.1.17
      nvidia-cufft-cu12==11.3.0.4 nvidia-cufile-cu12==1.11.1.6 nvidia-curand-cu12==10.3.7.77
      nvidia-cusolver-cu12==11.7.1.2 nvidia-cusparse-cu12==12.5.4.2 nvidia-cusparselt-cu12==0.6.3
      nvidia-nccl-cu12==2.26.2 nvidia-nvjitlink-cu12==12.6.85 nvidia-nvtx-cu12==12.6.77
      packaging==26.4 peft==0.22.0 pip==26.3.1 psutil==7.2.2 py-cpuinfo==9.0.0 pydantic==2.14.4
      pydantic-core==2.50.5 pygments==2.21.1 pyyaml==6.0.5 regex==2026.12.23 rich==15.0.0
      safetensors==0.8.0 setuptools==84.2.1 shellingham==1.5.4 sympy==1.14.0 tokenizers==0.23.3
      tomlkit==0.15.3 torch==2.7.1 tqdm==4.70.2 transformers==5.27.1 triton==3.3.1
      truststore==0.10.5 typer==0.29.5 typing-extensions==4.16.0 typing-inspection==0.4.5
  - python: 3.9
    machine: x86_64
    cuda: 12.8
    level: cpu
    simulated: [A100]
    date: 2026-12-27
    pins: >-
      accelerate==1.10.1 annotated-types==0.7.0 bitsandbytes==0.48.2 certifi==2026.10.19.post1
      charset-normalizer==3.5.3 deepspeed==0.20.3 einops==0.8.2 filelock==3.19.1 fsspec==2025.10.0
      hf-xet==1.8.2 hjson==3.1.0 huggingface-hub==0.36.2 idna==3.20 importlib-metadata==8.7.1
      jinja2==3.1.6 markupsafe==3.0.4 mpmath==1.3.0 msgpack==1.1.2 networkx==3.2.1 ninja==1.13.2
      numpy==2.0.2 nvidia-cublas-cu12==12.8.4.1 nvidia-cuda-cupti-cu12==12.8.90
      nvidia-cuda-nvrtc-cu12==12.8.93 nvidia-cuda-runtime-cu12==12.8.90 nvidia-cudnn-cu12==9.10.2.21
      nvidia-cufft-cu12==11.3.3.83 nvidia-cufile-cu12==1.13.1.3 nvidia-curand-cu12==10.3.9.90
      nvidia-cusolver-cu12==11.7.3.90 nvidia-cusparse-cu12==12.5.8.93 nvidia-cusparselt-cu12==0.7.1
      nvidia-nccl-cu12==2.27.3 nvidia-nvjitlink-cu12==12.8.93 nvidia-nvtx-cu12==12.8.90
      packaging==26.3 peft==0.17.1 pip==26.0.1.post1 psutil==7.2.2 py-cpuinfo==9.0.0
      pydantic==2.13.5 pydantic-core==2.46.5 pyyaml==6.0.3 regex==2026.1.15 requests==2.32.5
      safetensors==0.7.0 setuptools==82.0.1 sympy==1.14.0 tokenizers==0.22.2 torch==2.8.0
      tqdm==4.70.1 transformers==4.57.6 triton==3.4.0 typing-extensions==4.16.0
      typing-inspection==0.4.2 urllib3==2.6.3 zipp==3.23.1
  - python: 3.11
    machine: x86_64
    cuda: 12.8
    level: cpu
    simulated: [A100]
    date: 2026-12-27
    pins: >-
      accelerate==1.16.0 annotated-doc==0.0.7 annotated-types==0.8.0 anyio==4.16.0
      bitsandbytes==0.50.2 click==8.5.1 deepspeed==0.20.3 einops==0.8.2 filelock==4.7.0
      fsspec==2026.9.0 h11==0.16.0 hf-xet==1.8.2 hjson==3.1.0 httpcore2==2.18.2 httpx2==2.18.2
      huggingface-hub==2.8.0 idna==3.22 jinja2==3.1.6 kernels==0.19.3 markdown-it-py==4.4.0
      markupsafe==3.0.4 mdurl==0.1.2 mpmath==1.3.0 msgpack==1.2.4 networkx==3.6.1 ninja==1.13.2
      numpy==2.4.6 nvidia-cublas-cu12==12.8.4.1 nvidia-cuda-cupti-cu12==12.8.90
      nvidia-cuda-nvrtc-cu12==12.8.93 nvidia-cuda-runtime-cu12==12.8.90 nvidia-cudnn-cu12==9.10.2.21
      nvidia-cufft-cu12==11.3.3.83 nvidia-cufile-cu12==1.13.1.3 nvidia-curand-cu12==10.3.9.90
      nvidia-cusolver-cu12==11.7.3.90 nvidia-cusparse-cu12==12.5.8.93 nvidia-cusparselt-cu12==0.7.1
      nvidia-nccl-cu12==2.27.5 nvidia-nvjitlink-cu12==12.8.93 nvidia-nvshmem-cu12==3.3.20
      nvidia-nvtx-cu12==12.8.90 packaging==26.4 peft==0.22.0 pip==26.3.1 psutil==7.2.2
      py-cpuinfo==9.0.0 pydantic==2.14.4 pydantic-core==2.50.5 pygments==2.21.1 pyyaml==6.0.5
      regex==2026.12.23 rich==15.0.0 safetensors==0.8.0 setuptools==84.2.1 shellingham==1.5.4
      sympy==1.14.0 tokenizers==0.23.3 tomlkit==0.15.3 torch==2.9.1 tqdm==4.70.2
      transformers==5.27.1 triton==3.5.1 truststore==0.10.5 typer==0.29.5 typing-extensions==4.16.0
      typing-inspection==0.4.5
  - python: 3.11
    machine: x86_64
    cuda: 12.8
    level: cpu
    simulated: [A100]
    date: 2026-12-27
    pins: >-
      accelerate==1.16.0 annotated-doc==0.0.7 annotated-types==0.8.0 anyio==4.16.0
      bitsandbytes==0.50.2 click==8.5.1 cuda-bindings==12.9.4 cuda-pathfinder==1.10.2
      deepspeed==0.20.3 einops==0.8.2 filelock==4.7.0 fsspec==2026.9.0 h11==0.16.0 hf-xet==1.8.2
      hjson==3.1.0 httpcore2==2.18.2 httpx2==2.18.2 huggingface-hub==2.8.0 idna==3.22 jinja2==3.1.6
      kernels==0.19.3 markdown-it-py==4.4.0 markupsafe==3.0.4 mdurl==0.1.2 mpmath==1.3.0
      msgpack==1.2.4 networkx==3.6.1 ninja==1.13.2 numpy==2.4.6 nvidia-cublas-cu12==12.8.4.1
      nvidia-cuda-cupti-cu12==12.8.90 nvidia-cuda-nvrtc-cu12==12.8.93
      nvidia-cuda-runtime-cu12==12.8.90 nvidia-cudnn-cu12==9.10.2.21 nvidia-cufft-cu12==11.3.3.83
      nvidia-cufile-cu12==1.13.1.3 nvidia-curand-cu12==10.3.9.90 nvidia-cusolver-cu12==11.7.3.90
      nvidia-cusparse-cu12==12.5.8.93 nvidia-cusparselt-cu12==0.7.1 nvidia-nccl-cu12==2.27.5
      nvidia-nvjitlink-cu12==12.8.93 nvidia-nvshmem-cu12==3.4.5 nvidia-nvtx-cu12==12.8.90
      packaging==26.4 peft==0.22.0 pip==26.3.1 psutil==7.2.2 py-cpuinfo==9.0.0 pydantic==2.14.4
      pydantic-core==2.50.5 pygments==2.21.1 pyyaml==6.0.5 regex==2026.12.23 rich==15.0.0
      safetensors==0.8.0 setuptools==84.2.1 shellingham==1.5.4 sympy==1.14.0 tokenizers==0.23.3
      tomlkit==0.15.3 torch==2.10.0 tqdm==4.70.2 transformers==5.27.1 triton==3.6.0
      truststore==0.10.5 typer==0.29.5 typing-extensions==4.16.0 typing-inspection==0.4.5
  - python: 3.12
    machine: x86_64
    cuda: 12.8
    level: cpu
    simulated: [A100]
    date: 2026-12-27
    pins: >-
      accelerate==1.16.0 annotated-doc==0.0.7 annotated-types==0.8.0 anyio==4.16.0
      bitsandbytes==0.50.2 click==8.5.1 cuda-bindings==12.9.4 cuda-pathfinder==1.10.2
      datasets==5.2.0 deepspeed==0.20.3 dill==0.4.1 einops==0.8.2 filelock==4.7.0 fsspec==2026.9.0
      h11==0.16.0 hf-xet==1.8.2 hjson==3.1.0 httpcore2==2.18.2 httpx2==2.18.2 huggingface-hub==2.8.0
      idna==3.22 jinja2==3.1.6 kernels==0.19.3 markdown-it-py==4.4.0 markupsafe==3.0.4 mdurl==0.1.2
      mpmath==1.3.0 msgpack==1.2.4 multiprocess==0.70.19 networkx==3.7 ninja==1.13.2 numpy==2.5.5
      nvidia-cublas-cu12==12.8.4.1 nvidia-cuda-cupti-cu12==12.8.90 nvidia-cuda-nvrtc-cu12==12.8.93
      nvidia-cuda-runtime-cu12==12.8.90 nvidia-cudnn-cu12==9.10.2.21 nvidia-cufft-cu12==11.3.3.83
      nvidia-cufile-cu12==1.13.1.3 nvidia-curand-cu12==10.3.9.90 nvidia-cusolver-cu12==11.7.3.90
      nvidia-cusparse-cu12==12.5.8.93 nvidia-cusparselt-cu12==0.7.1 nvidia-nccl-cu12==2.27.5
      nvidia-nvjitlink-cu12==12.8.93 nvidia-nvshmem-cu12==3.4.5 nvidia-nvtx-cu12==12.8.90
      packaging==26.4 pandas==3.1.2 peft==0.22.0 pillow==13.0.0 pip==26.3.1 psutil==7.2.2
      py-cpuinfo==9.0.0 pyarrow==27.0.0 pydantic==2.14.4 pydantic-core==2.50.5 pygments==2.21.1
      python-dateutil==4.0.0 pyyaml==6.0.5 regex==2026.12.23 rich==15.0.0 safetensors==0.8.0
      setuptools==84.2.1 shellingham==1.5.4 sympy==1.14.0 tokenizers==0.23.3 tomlkit==0.15.3
      torch==2.10.0 torchaudio==2.10.0 torchvision==0.25.0 tqdm==4.70.2 transformers==5.27.1
      triton==3.6.0 trl==1.20.0 truststore==0.10.5 typer==0.29.5 typing-extensions==4.16.0
      typing-inspection==0.4.5 tzdata==2026.6 xformers==0.0.35 xxhash==4.1.0
  - python: 3.11
    machine: x86_64
    cuda: 13.0
    level: cpu
    simulated: [A100]
    date: 2026-12-27
    pins: >-
      accelerate==1.16.0 annotated-doc==0.0.7 annotated-types==0.8.0 anyio==4.16.0
      bitsandbytes==0.50.2 click==8.5.1 cuda-bindings==13.5.1 cuda-pathfinder==1.10.2
      cuda-toolkit==13.0.2 deepspeed==0.20.3 einops==0.8.2 filelock==4.7.0 fsspec==2026.9.0
      h11==0.16.0 hf-xet==1.8.2 hjson==3.1.0 httpcore2==2.18.2 httpx2==2.18.2 huggingface-hub==2.8.0
      idna==3.22 jinja2==3.1.6 kernels==0.19.3 markdown-it-py==4.4.0 markupsafe==3.0.4 mdurl==0.1.2
      mpmath==1.3.0 msgpack==1.2.4 networkx==3.6.1 ninja==1.13.2 numpy==2.4.6
      nvidia-cublas==13.1.1.3 nvidia-cuda-cupti==13.0.85 nvidia-cuda-nvrtc==13.0.88
      nvidia-cuda-runtime==13.0.96 nvidia-cudnn-cu13==9.20.0.48 nvidia-cufft==12.0.0.61
      nvidia-cufile==1.15.1.6 nvidia-curand==10.4.0.35 nvidia-cusolver==12.0.4.66
      nvidia-cusparse==12.6.3.3 nvidia-cusparselt-cu13==0.8.1 nvidia-nccl-cu13==2.29.7
      nvidia-nvjitlink==13.0.88 nvidia-nvshmem-cu13==3.4.5 nvidia-nvtx==13.0.85 packaging==26.4
      peft==0.22.0 pip==26.3.1 psutil==7.2.2 py-cpuinfo==9.0.0 pydantic==2.14.4
      pydantic-core==2.50.5 pygments==2.21.1 pyyaml==6.0.5 regex==2026.12.23 rich==15.0.0
      safetensors==0.8.0 setuptools==81.0.0 shellingham==1.5.4 sympy==1.14.0 tokenizers==0.23.3
      tomlkit==0.15.3 torch==2.12.1 tqdm==4.70.2 transformers==5.27.1 triton==3.7.1
      truststore==0.10.5 typer==0.29.5 typing-extensions==4.16.0 typing-inspection==0.4.5
  - python: 3.11
    machine: x86_64
    cuda: 13.0
    level: cpu
    simulated: [A100]
    date: 2026-12-27
    pins: >-
      accelerate==1.16.0 annotated-doc==0.0.7 annotated-types==0.8.0 anyio==4.16.0
      bitsandbytes==0.50.2 click==8.5.1 cuda-bindings==13.5.1 cuda-pathfinder==1.10.2
      cuda-toolkit==13.0.3.0 deepspeed==0.20.3 einops==0.8.2 filelock==4.7.0 fsspec==2026.9.0
      h11==0.16.0 hf-xet==1.8.2 hjson==3.1.0 httpcore2==2.18.2 httpx2==2.18.2 huggingface-hub==2.8.0
      idna==3.22 jinja2==3.1.6 kernels==0.19.3 markdown-it-py==4.4.0 markupsafe==3.0.4 mdurl==0.1.2
      mpmath==1.3.0 msgpack==1.2.4 networkx==3.6.1 ninja==1.13.2 numpy==2.4.6
      nvidia-cublas==13.1.1.3 nvidia-cuda-cupti==13.0.85 nvidia-cuda-nvrtc==13.0.88
      nvidia-cuda-runtime==13.0.96 nvidia-cudnn-cu13==9.24.0.43 nvidia-cufft==12.0.0.61
      nvidia-cufile==1.15.1.6 nvidia-curand==10.4.0.35 nvidia-cusolver==12.0.4.66
      nvidia-cusparse==12.6.3.3 nvidia-cusparselt-cu13==0.8.1 nvidia-nccl-cu13==2.30.7
      nvidia-nvjitlink==13.5.79 nvidia-nvshmem-cu13==3.4.5 nvidia-nvtx==13.0.85 packaging==26.4
      peft==0.22.0 pip==26.3.1 psutil==7.2.2 py-cpuinfo==9.0.0 pydantic==2.14.4
      pydantic-core==2.50.5 pygments==2.21.1 pyyaml==6.0.5 regex==2026.12.23 rich==15.0.0
      safetensors==0.8.0 setuptools==84.2.1 shellingham==1.5.4 sympy==1.14.0 tokenizers==0.23.3
      tomlkit==0.15.3 torch==2.14.1 tqdm==4.70.2 transformers==5.27.1 triton==3.8.0
      truststore==0.10.5 typer==0.29.5 typing-extensions==4.16.0 typing-inspection==0.4.5
  - python: 3.12
    machine: x86_64
    cuda: 13.0
    level: cpu
    simulated: [A100]
    date: 2026-12-27
    pins: >-
      accelerate==1.16.0 annotated-doc==0.0.7 annotated-types==0.8.0 anyio==4.16.0
      bitsandbytes==0.50.2 click==8.5.1 cuda-bindings==13.5.1 cuda-pathfinder==1.10.2
      cuda-toolkit==13.0.3.0 deepspeed==0.20.3 einops==0.8.2 filelock==4.7.0 fsspec==2026.9.0
      h11==0.16.0 hf-xet==1.8.2 hjson==3.1.0 httpcore2==2.18.2 httpx2==2.18.2 huggingface-hub==2.8.0
      idna==3.22 jinja2==3.1.6 kernels==0.19.3 markdown-it-py==4.4.0 markupsafe==3.0.4 mdurl==0.1.2
      mpmath==1.3.0 msgpack==1.2.4 networkx==3.7 ninja==1.13.2 numpy==2.5.5 nvidia-cublas==13.1.1.3
      nvidia-cuda-cupti==13.0.85 nvidia-cuda-nvrtc==13.0.88 nvidia-cuda-runtime==13.0.96
      nvidia-cudnn-cu13==9.24.0.43 nvidia-cufft==12.0.0.61 nvidia-cufile==1.15.1.6
      nvidia-curand==10.4.0.35 nvidia-cusolver==12.0.4.66 nvidia-cusparse==12.6.3.3
      nvidia-cusparselt-cu13==0.8.1 nvidia-nccl-cu13==2.30.7 nvidia-nvjitlink==13.5.79
      nvidia-nvshmem-cu13==3.4.5 nvidia-nvtx==13.0.85 packaging==26.4 peft==0.22.0 pip==26.3.1
      psutil==7.2.2 py-cpuinfo==9.0.0 pydantic==2.14.4 pydantic-core==2.50.5 pygments==2.21.1
      pyyaml==6.0.5 regex==2026.12.23 rich==15.0.0 safetensors==0.8.0 setuptools==84.2.1
      shellingham==1.5.4 sympy==1.14.0 tokenizers==0.23.3 tomlkit==0.15.3 torch==2.14.1 tqdm==4.70.2
      transformers==5.27.1 triton==3.8.0 truststore==0.10.5 typer==0.29.5 typing-extensions==4.16.0
      typing-inspection==0.4.5
  - python: 3.11
    machine: x86_64
    cuda: 13.2
    level: cpu
    simulated: [A100]
    date: 2026-12-27
    pins: >-
      accelerate==1.16.0 annotated-doc==0.0.7 annotated-types==0.8.0 anyio==4.16.0
      bitsandbytes==0.50.2 click==8.5.1 cuda-bindings==13.5.1 cuda-pathfinder==1.10.2
      cuda-toolkit==13.2.2 deepspeed==0.20.3 einops==0.8.2 filelock==4.7.0 fsspec==2026.9.0
      h11==0.16.0 hf-xet==1.8.2 hjson==3.1.0 httpcore2==2.18.2 httpx2==2.18.2 huggingface-hub==2.8.0
      idna==3.22 jinja2==3.1.6 kernels==0.19.3 markdown-it-py==4.4.0 markupsafe==3.0.4 mdurl==0.1.2
      mpmath==1.3.0 msgpack==1.2.4 networkx==3.6.1 ninja==1.13.2 numpy==2.4.6
      nvidia-cublas==13.4.3.11 nvidia-cuda-cccl==13.3.5.0.6 nvidia-cuda-cupti==13.2.86
      nvidia-cuda-nvrtc==13.2.86 nvidia-cuda-runtime==13.2.86 nvidia-cudnn-cu13==9.28.1.4
      nvidia-cufft==12.2.0.57 nvidia-cufile==1.17.1.22 nvidia-cusolver==12.2.0.11
      nvidia-cusparse==12.7.10.12 nvidia-cusparselt-cu13==0.8.1.post1 nvidia-nccl-cu13==2.32.3
      nvidia-nvjitlink==13.5.79 nvidia-nvshmem-cu13==3.8.0 nvidia-nvtx==13.2.86 packaging==26.4
      peft==0.22.0 pip==26.3.1 psutil==7.2.2 py-cpuinfo==9.0.0 pydantic==2.14.4
      pydantic-core==2.50.5 pygments==2.21.1 pyyaml==6.0.5 regex==2026.12.23 rich==15.0.0
      safetensors==0.8.0 setuptools==84.2.1 shellingham==1.5.4 sympy==1.14.0 tokenizers==0.23.3
      tomlkit==0.15.3 torch==2.16.0 tqdm==4.70.2 transformers==5.27.1 triton==3.9.0
      truststore==0.10.5 typer==0.29.5 typing-extensions==4.16.0 typing-inspection==0.4.5
  - python: 3.13
    machine: x86_64
    cuda: 13.2
    level: cpu
    simulated: [A100]
    date: 2026-12-27
    pins: >-
      accelerate==1.16.0 annotated-doc==0.0.7 annotated-types==0.8.0 anyio==4.16.0
      bitsandbytes==0.50.2 click==8.5.1 cuda-bindings==13.5.1 cuda-pathfinder==1.10.2
      cuda-toolkit==13.2.2 deepspeed==0.20.3 einops==0.8.2 filelock==4.7.0 fsspec==2026.9.0
      h11==0.16.0 hf-xet==1.8.2 hjson==3.1.0 httpcore2==2.18.2 httpx2==2.18.2 huggingface-hub==2.8.0
      idna==3.22 jinja2==3.1.6 kernels==0.19.3 markdown-it-py==4.4.0 markupsafe==3.0.4 mdurl==0.1.2
      mpmath==1.3.0 msgpack==1.2.4 networkx==3.7 ninja==1.13.2 numpy==2.5.5 nvidia-cublas==13.4.3.11
      nvidia-cuda-cccl==13.3.5.0.6 nvidia-cuda-cupti==13.2.86 nvidia-cuda-nvrtc==13.2.86
      nvidia-cuda-runtime==13.2.86 nvidia-cudnn-cu13==9.28.1.4 nvidia-cufft==12.2.0.57
      nvidia-cufile==1.17.1.22 nvidia-cusolver==12.2.0.11 nvidia-cusparse==12.7.10.12
      nvidia-cusparselt-cu13==0.8.1.post1 nvidia-nccl-cu13==2.32.3 nvidia-nvjitlink==13.5.79
      nvidia-nvshmem-cu13==3.8.0 nvidia-nvtx==13.2.86 packaging==26.4 peft==0.22.0 pip==26.3.1
      psutil==7.2.2 py-cpuinfo==9.0.0 pydantic==2.14.4 pydantic-core==2.50.5 pygments==2.21.1
      pyyaml==6.0.5 regex==2026.12.23 rich==15.0.0 safetensors==0.8.0 setuptools==84.2.1
      shellingham==1.5.4 sympy==1.14.0 tokenizers==0.23.3 tomlkit==0.15.3 torch==2.16.0 tqdm==4.70.2
      transformers==5.27.1 triton==3.9.0 truststore==0.10.5 typer==0.29.5 typing-extensions==4.16.0
      typing-inspection==0.4.5
  - trainer: axolotl
    python: 3.12
    machine: x86_64
    cuda: 13.0
    level: cpu
    simulated: [H100]
    date: 2026-12-30
    pins: >-
      absl-py==2.5.1 accelerate==1.15.0 addict==2.4.0 adlfs==2026.2.0 aiobotocore==2.26.0
      aiohappyeyeballs==2.7.1 aiohttp==3.14.5 aioitertools==0.13.0 aiosignal==1.4.0
      annotated-doc==0.0.7 annotated-types==0.9.0 antlr4-python3-runtime==4.13.2 anyio==4.14.2
      art==6.5 asn1crypto==1.5.1 attrs==26.1.0 axolotl==0.21.0 axolotl-contribs-lgpl==0.0.7
      axolotl-contribs-mit==0.0.6 azure-core==1.41.0 azure-datalake-store==0.0.53
      azure-identity==1.27.1 azure-storage-blob==12.31.1 backoff==2.2.1 bitsandbytes==0.50.2
      botocore==1.41.5 brotli==1.2.1 certifi==2026.10.19.post1 cffi==2.1.1 chardet==6.0.0.post1
      charset-normalizer==3.5.3 circuitbreaker==2.1.3 click==8.5.1 cloudpickle==3.1.3
      colorama==0.4.6 coloredlogs==15.0.1 crc32c==2.8 cryptography==50.0.2 cuda-bindings==13.5.1
      cuda-pathfinder==1.10.2 cuda-toolkit==13.0.3.0 cwevals==0.0.1b3 dataproperty==1.1.1
      datasets==5.0.1 decorator==5.3.2 deepspeed==0.20.3 defusedxml==0.7.1 dill==0.4.1 distro==1.9.0
      dnspython==2.9.2 dotenv==0.9.9 einops==0.8.2 email-validator==2.4.0 evaluate==0.4.1
      exceptiongroup==1.3.2 fastapi==0.170.1 fastcore==2.3.46 fastmcp==2.2.0 filelock==4.7.0
      fire==0.7.1 fla-core==0.5.2 flash-linear-attention==0.5.2 frozenlist==1.8.0 fsspec==2025.10.0
      gcsfs==2025.10.0 google-api-core==2.46.2 google-auth==2.63.7 google-auth-oauthlib==1.6.0
      google-cloud-core==2.9.2 google-cloud-storage==3.18.2 google-crc32c==1.9.1
      google-resumable-media==2.11.1 googleapis-common-protos==1.76.0 gradio==6.29.1
      gradio-client==2.7.2 groovy==0.1.2 grpcio==1.86.1 h11==0.16.0 hf-gradio==0.4.1
      hf-transfer==0.1.9 hf-xet==1.8.2 hjson==3.1.0 httpcore==1.0.9 httpcore2==2.18.4
      httptools==0.9.0 httpx==0.29.0 httpx-sse==0.4.3 httpx2==2.18.4 huggingface-hub==1.33.0
      humanfriendly==10.1 id==1.6.1 idna==3.22 immutabledict==4.2.0 isodate==0.7.2 jinja2==3.1.6
      jiter==0.21.0 jmespath==1.1.0 joblib==1.6.0 jsonlines==4.0.0 jsonschema==4.26.0
      jsonschema-specifications==2025.9.1 kernels==0.17.3 langdetect==1.0.9 liger-kernel==0.8.4
      llvmlite==0.50.0 lm-eval==0.4.11 lxml==6.2.1 markdown==3.11.5 markdown-it-py==4.4.0
      markupsafe==3.0.4 mbstrdecoder==1.1.5 mcp==1.30.0 mdurl==0.1.2 mistral-common==1.12.0
      more-itertools==11.2.1 mpmath==1.3.0 msal==1.40.0 msal-extensions==1.3.1 msgpack==1.2.4
      mslk==0.0.0 multidict==6.9.1 multiprocess==0.70.19 narwhals==2.31.0 networkx==3.7
      ninja==1.13.2 nltk==3.10.4 numba==0.68.1 numpy==2.3.5 nvidia-cublas==13.1.1.3
      nvidia-cuda-cupti==13.0.85 nvidia-cuda-nvrtc==13.0.88 nvidia-cuda-runtime==13.0.96
      nvidia-cudnn-cu13==9.24.0.43 nvidia-cufft==12.0.0.61 nvidia-cufile==1.15.1.6
      nvidia-curand==10.4.0.35 nvidia-cusolver==12.0.4.66 nvidia-cusparse==12.6.3.3
      nvidia-cusparselt-cu13==0.8.1 nvidia-ml-py==12.560.30 nvidia-nccl-cu13==2.30.7
      nvidia-nvjitlink==13.5.79 nvidia-nvshmem-cu13==3.4.5 nvidia-nvtx==13.0.85 oauthlib==4.0.1
      oci==2.195.0 ocifs==1.3.2 openai==3.76.1 openapi-pydantic==0.6.0 openenv-core==0.2.1
      opentelemetry-api==1.46.2 opentelemetry-exporter-otlp-proto-common==1.46.2
      opentelemetry-proto==1.46.2 opentelemetry-sdk==1.46.2
      opentelemetry-semantic-conventions==0.67b2 optimum==1.16.2 orjson==3.13.0 packaging==26.0
      pandas==3.1.2 pathvalidate==3.3.1 peft==0.21.2 pillow==12.3.0 pip==26.3.1 platformdirs==4.16.0
      portalocker==4.5.0 posthog==6.7.11 propcache==0.5.4 proto-plus==1.29.0 protobuf==7.37.1
      psutil==7.2.2 py-cpuinfo==9.0.0 pyarrow==27.0.0 pyasn1==0.6.5 pyasn1-modules==0.4.2
      pycountry==26.2.16 pycparser==3.12 pydantic==2.13.5 pydantic-core==2.46.5
      pydantic-extra-types==2.11.1 pydantic-settings==2.15.0 pydub==0.25.1 pygments==2.21.1
      pyjwt==2.15.1 pyopenssl==26.5.1 pytablewriter==1.2.1 python-dateutil==2.9.0.post0
      python-dotenv==1.0.1 python-multipart==0.0.37 python-pkcs11==0.9.4 pytz==2026.6 pyyaml==6.0.3
      referencing==0.37.0 regex==2026.12.31 requests==2.34.2 requests-oauthlib==2.0.0
      responses==0.18.0 rfc3161-client==1.0.9 rfc8785==0.1.4 rich==15.0.0 rouge-score==0.1.2
      rpds-py==2026.12.2 s3fs==2025.10.0 sacrebleu==2.6.0 safehttpx==0.1.9 safetensors==0.8.0
      schedulefree==1.4.1 scikit-learn==1.10.0 scipy==1.18.1 securesystemslib==1.6.0
      semantic-version==2.10.0 sentencepiece==0.2.3 setuptools==84.2.1 shellingham==1.5.4
      sigstore==4.6.0 sigstore-models==0.0.6 sigstore-rekor-types==0.0.18 six==1.17.0 sniffio==1.3.1
      sqlitedict==2.1.0 sse-starlette==5.0.0 starlette==1.11.2 sympy==1.14.0 tabledata==1.3.5
      tabulate==0.10.0 tcolorpy==0.1.7 tensorboard==2.22.0 tensorboard-data-server==0.7.2
      termcolor==3.4.0 threadpoolctl==3.8.0 tiktoken==0.14.0 tokenizers==0.23.3 tomli==2.5.0
      tomli-w==1.2.0 tomlkit==0.14.0 torch==2.14.1 torchao==0.18.0 tqdm==4.70.2 trackio==0.40.0
      transformers==5.20.1 triton==3.8.0 trl==1.14.1 truststore==0.10.5 tuf==7.0.1 typepy==1.3.5
      typer==0.25.1 typing-extensions==4.15.0 typing-inspection==0.4.5 urllib3==2.8.1
      uvicorn==0.58.0 uvloop==0.24.0 wandb==0.32.0 watchfiles==1.3.0 websockets==17.4
      werkzeug==3.1.9 word2number==1.1 wrapt==1.17.3 xformers==0.0.36 xxhash==4.1.0 yarl==1.25.1
      zstandard==0.22.0
  - trainer: unsloth
    python: 3.11
    machine: x86_64
    cuda: 13.0
    level: cpu
    simulated: [H100]
    date: 2026-12-30
    pins: >-
      accelerate==1.16.0 aiohappyeyeballs==2.7.1 aiohttp==3.14.5 aiosignal==1.4.0
      annotated-doc==0.0.7 annotated-types==0.8.0 anyio==4.16.0 attrs==26.1.0 bitsandbytes==0.50.2
      certifi==2026.10.19.post1 charset-normalizer==3.5.3 click==8.5.1 cuda-bindings==13.5.1
      cuda-pathfinder==1.10.2 cuda-toolkit==13.0.3.0 cut-cross-entropy==25.1.1 datasets==4.8.5
      deepspeed==0.20.3 diffusers==0.43.0 dill==0.4.1 docstring-parser==0.18.0 einops==0.8.2
      filelock==4.7.0 frozenlist==1.8.0 fsspec==2026.2.0 h11==0.16.0 hf-transfer==0.1.9
      hf-xet==1.8.2 hjson==3.1.0 httpcore==1.0.9 httpx==0.29.0 huggingface-hub==1.33.0 idna==3.22
      importlib-metadata==10.2.0 jinja2==3.1.6 json5==0.17.3 lazy-importer==0.1.0
      markdown-it-py==4.4.0 markupsafe==3.0.4 mdurl==0.1.2 mpmath==1.3.0 msgpack==1.2.4
      msgspec==0.23.0 mslk==0.0.0 multidict==7.3.0 multiprocess==0.70.19 nest-asyncio==1.6.0
      networkx==3.6.1 ninja==1.13.2 numpy==2.4.6 nvidia-cublas==13.1.1.3 nvidia-cuda-cupti==13.0.85
      nvidia-cuda-nvrtc==13.0.88 nvidia-cuda-runtime==13.0.96 nvidia-cudnn-cu13==9.24.0.43
      nvidia-cufft==12.0.0.61 nvidia-cufile==1.15.1.6 nvidia-curand==10.4.0.35
      nvidia-cusolver==12.0.4.66 nvidia-cusparse==12.6.3.3 nvidia-cusparselt-cu13==0.8.1
      nvidia-nccl-cu13==2.30.7 nvidia-nvjitlink==13.5.79 nvidia-nvshmem-cu13==3.4.5
      nvidia-nvtx==13.0.85 packaging==26.4 pandas==3.1.2 peft==0.22.0 pillow==13.0.0 pip==26.3.1
      propcache==0.5.4 protobuf==7.37.1 psutil==7.2.2 py-cpuinfo==9.0.0 pyarrow==27.0.0
      pydantic==2.14.4 pydantic-core==2.50.5 pygments==2.21.1 python-dateutil==4.0.0 pyyaml==6.0.5
      regex==2026.12.23 requests==2.34.2 rich==15.0.0 safetensors==0.8.0 sentencepiece==0.2.3
      setuptools==84.2.1 shellingham==1.5.4 structlog==26.1.0 sympy==1.14.0 tokenizers==0.23.3
      torch==2.14.1 torchao==0.18.0 torchvision==0.29.2 tqdm==4.70.2 transformers==5.17.0
      triton==3.8.0 trl==1.15.0 typeguard==4.7.0 typer==0.29.5 typing-extensions==4.16.0
      typing-inspection==0.4.5 tyro==1.0.17 tzdata==2026.6 unsloth==2026.10.9
      unsloth-zoo==2026.12.13 urllib3==2.8.1 wheel==0.48.0 xformers==0.0.36 xxhash==4.1.0
      yarl==1.25.1 zipp==4.1.2
  - trainer: ms-swift
    python: 3.11
    machine: x86_64
    cuda: 13.0
    level: cpu
    simulated: [H100]
    date: 2026-12-30
    pins: >-
      absl-py==2.5.1 accelerate==1.16.0 addict==2.4.0 aiohappyeyeballs==2.7.1 aiohttp==3.14.5
      aiosignal==1.4.0 aliyun-python-sdk-core==2.16.1 aliyun-python-sdk-kms==2.16.5
      annotated-doc==0.0.7 annotated-types==0.9.0 anyio==4.16.0 attrdict==2.0.1 attrs==26.1.0
      binpacking==2.0.1 bitsandbytes==0.51.0 certifi==2026.10.19.post1 cffi==2.1.1
      charset-normalizer==3.5.3 click==8.5.1 cloudpickle==3.1.3 contourpy==1.3.3 cpm-kernels==1.0.11
      crcmod==1.7 cryptography==51.0.1 cuda-bindings==13.5.1 cuda-pathfinder==1.10.2
      cuda-toolkit==13.0.3.0 cycler==0.12.1 dacite==1.9.3 datasets==4.8.4 deepspeed==0.20.3
      defusedxml==0.7.1 dill==0.4.1 einops==0.8.2 fastapi==0.170.1 filelock==4.7.0 fonttools==4.69.1
      frozenlist==1.8.0 fsspec==2026.2.0 grpcio==1.86.1 h11==0.16.0 hf-xet==1.8.2 hjson==3.1.0
      httpcore==1.0.9 httpcore2==2.18.4 httpx==0.29.0 httpx2==2.18.4 huggingface-hub==1.33.0
      idna==3.22 importlib-metadata==10.2.0 jinja2==3.1.6 jiter==0.21.0 jmespath==1.1.0
      joblib==1.6.0 json-repair==0.64.11 kiwisolver==1.5.1 lazy-importer==0.1.0 markdown==3.11.5
      markdown-it-py==4.4.0 markupsafe==3.0.4 matplotlib==3.11.2 mdurl==0.1.2 modelscope==1.40.2
      modelscope-hub==0.5.1 mpmath==1.3.0 ms-swift==4.6.0 msgpack==1.2.4 multidict==7.3.0
      multiprocess==0.70.19 networkx==3.6.1 ninja==1.13.2 nltk==3.10.4 numpy==2.4.6
      nvidia-cublas==13.1.1.3 nvidia-cuda-cupti==13.0.85 nvidia-cuda-nvrtc==13.0.88
      nvidia-cuda-runtime==13.0.96 nvidia-cudnn-cu13==9.24.0.43 nvidia-cufft==12.0.0.61
      nvidia-cufile==1.15.1.6 nvidia-curand==10.4.0.35 nvidia-cusolver==12.0.4.66
      nvidia-cusparse==12.6.3.3 nvidia-cusparselt-cu13==0.8.1 nvidia-nccl-cu13==2.30.7
      nvidia-nvjitlink==13.5.79 nvidia-nvshmem-cu13==3.4.5 nvidia-nvtx==13.0.85 openai==3.76.1
      opentelemetry-api==1.46.2 oss2==2.19.1 packaging==26.4 pandas==3.1.2 peft==0.20.0
      pillow==13.0.0 pip==26.3.1 propcache==0.5.4 protobuf==7.37.1 psutil==7.2.2 py-cpuinfo==9.0.0
      pyarrow==27.0.0 pycparser==3.12 pycryptodome==4.8.1 pydantic==2.14.4 pydantic-core==2.50.5
      pygments==2.21.1 pyparsing==3.3.4 python-dateutil==4.0.0 pyyaml==6.0.5 regex==2026.12.31
      requests==2.34.2 rich==15.0.0 rouge==1.0.1 safetensors==0.8.0 scipy==1.17.1
      sentencepiece==0.2.3 setuptools==84.2.1 shellingham==1.5.4 simplejson==4.3.0 six==1.17.0
      sniffio==1.3.1 sortedcontainers==2.4.0 starlette==1.11.2 sympy==1.14.0 tensorboard==2.22.0
      tensorboard-data-server==0.7.2 tiktoken==0.14.0 tokenizers==0.23.3 torch==2.14.1 tqdm==4.70.2
      transformers==5.19.0 transformers-stream-generator==0.0.5 triton==3.8.0 trl==0.29.1
      truststore==0.10.5 typer==0.30.3 typing-extensions==4.16.0 typing-inspection==0.4.5
      tzdata==2026.6 urllib3==2.8.1 uvicorn==0.58.0 werkzeug==3.1.9 xxhash==4.1.0 yarl==1.25.1
      zipp==4.1.2 zstandard==0.26.0
  - trainer: llamafactory
    python: 3.11
    machine: x86_64
    cuda: 13.2
    level: cpu
    simulated: [H100]
    date: 2026-12-30
    pins: >-
      accelerate==1.11.0 aiofiles==24.1.0 aiohappyeyeballs==2.7.1 aiohttp==3.14.5 aiosignal==1.4.0
      annotated-doc==0.0.7 annotated-types==0.8.0 anyio==4.16.0 attrs==26.1.0 av==16.0.0
      bitsandbytes==0.50.2 brotli==1.2.1 certifi==2026.10.19.post1 cffi==2.1.1
      charset-normalizer==3.5.3 click==8.5.1 contourpy==1.3.3 cryptography==51.0.1
      cuda-bindings==13.5.1 cuda-pathfinder==1.10.2 cuda-toolkit==13.2.2 cycler==0.12.1
      datasets==4.0.0 deepspeed==0.20.3 dill==0.3.8 docstring-parser==0.18.0 einops==0.8.2
      fastapi==0.163.2 ffmpy==1.0.0 filelock==4.7.0 fire==0.7.1 fonttools==4.69.1 frozenlist==1.8.0
      fsspec==2025.3.0 gradio==5.50.0 gradio-client==1.14.0 groovy==0.1.2 h11==0.16.0
      hf-transfer==0.1.9 hf-xet==1.8.2 hjson==3.1.0 httpcore==1.0.9 httpx==0.29.0
      huggingface-hub==1.33.0 idna==3.22 jinja2==3.1.6 kiwisolver==1.5.1 llamafactory==0.9.5
      markdown-it-py==4.4.0 markupsafe==3.0.4 matplotlib==3.11.2 mdurl==0.1.2 modelscope==1.40.2
      modelscope-hub==0.5.1 mpmath==1.3.0 msgpack==1.2.4 multidict==7.3.0 multiprocess==0.70.16
      networkx==3.6.1 ninja==1.13.2 numpy==2.4.6 nvidia-cublas==13.4.3.11
      nvidia-cuda-cccl==13.3.5.0.6 nvidia-cuda-cupti==13.2.86 nvidia-cuda-nvrtc==13.2.86
      nvidia-cuda-runtime==13.2.86 nvidia-cudnn-cu13==9.28.1.4 nvidia-cufft==12.2.0.57
      nvidia-cufile==1.17.1.22 nvidia-cusolver==12.2.0.11 nvidia-cusparse==12.7.10.12
      nvidia-cusparselt-cu13==0.8.1.post1 nvidia-nccl-cu13==2.32.3 nvidia-nvjitlink==13.5.79
      nvidia-nvshmem-cu13==3.8.0 nvidia-nvtx==13.2.86 omegaconf==2.4.0 opentelemetry-api==1.46.2
      orjson==3.13.0 packaging==26.4 pandas==2.3.3 peft==0.18.1 pillow==11.3.0 pip==26.3.1
      propcache==0.5.4 protobuf==7.37.1 psutil==7.2.2 py-cpuinfo==9.0.0 pyarrow==27.0.0
      pycparser==3.12 pydantic==2.12.3 pydantic-core==2.41.4 pydub==0.25.1 pygments==2.21.1
      pyparsing==3.3.4 python-dateutil==4.0.0 python-multipart==0.0.37 pytz==2026.6 pyyaml==6.0.5
      regex==2026.12.23 requests==2.34.2 rich==15.0.0 ruff==0.17.8 safehttpx==0.1.9
      safetensors==0.8.0 scipy==1.17.1 semantic-version==2.10.0 sentencepiece==0.2.3
      setuptools==84.2.1 shellingham==1.5.4 shtab==1.14.2 sse-starlette==5.0.0 starlette==0.52.1
      sympy==1.14.0 termcolor==3.4.0 tiktoken==0.14.0 tokenizers==0.22.2 tomlkit==0.13.3
      torch==2.16.0 torchaudio==2.11.1 torchdata==0.11.0 torchvision==0.29.2 tqdm==4.70.2
      transformers==5.6.0 triton==3.9.0 trl==0.24.0 typer==0.29.5 typing-extensions==4.16.0
      typing-inspection==0.4.5 tyro==0.8.14 tzdata==2026.6 urllib3==2.8.1 uvicorn==0.58.0
      websockets==15.0.1 xxhash==4.1.0 yarl==1.25.1
  - trainer: trl
    python: 3.11
    machine: x86_64
    cuda: 13.2
    level: cpu
    simulated: [H100]
    date: 2026-12-30
    pins: >-
      accelerate==1.16.0 annotated-doc==0.0.7 annotated-types==0.8.0 anyio==4.16.0
      bitsandbytes==0.50.2 click==8.5.1 cuda-bindings==13.5.1 cuda-pathfinder==1.10.2
      cuda-toolkit==13.2.2 datasets==5.2.0 deepspeed==0.20.3 dill==0.4.1 einops==0.8.2
      filelock==4.7.0 fsspec==2026.9.0 h11==0.16.0 hf-xet==1.8.2 hjson==3.1.0 httpcore2==2.18.2
      httpx2==2.18.2 huggingface-hub==2.8.0 idna==3.22 jinja2==3.1.6 kernels==0.19.3
      markdown-it-py==4.4.0 markupsafe==3.0.4 mdurl==0.1.2 mpmath==1.3.0 msgpack==1.2.4
      multiprocess==0.70.19 networkx==3.6.1 ninja==1.13.2 numpy==2.4.6 nvidia-cublas==13.4.3.11
      nvidia-cuda-cccl==13.3.5.0.6 nvidia-cuda-cupti==13.2.86 nvidia-cuda-nvrtc==13.2.86
      nvidia-cuda-runtime==13.2.86 nvidia-cudnn-cu13==9.28.1.4 nvidia-cufft==12.2.0.57
      nvidia-cufile==1.17.1.22 nvidia-cusolver==12.2.0.11 nvidia-cusparse==12.7.10.12
      nvidia-cusparselt-cu13==0.8.1.post1 nvidia-nccl-cu13==2.32.3 nvidia-nvjitlink==13.5.79
      nvidia-nvshmem-cu13==3.8.0 nvidia-nvtx==13.2.86 packaging==26.4 pandas==3.1.2 peft==0.22.0
      pip==26.3.1 psutil==7.2.2 py-cpuinfo==9.0.0 pyarrow==27.0.0 pydantic==2.14.4
      pydantic-core==2.50.5 pygments==2.21.1 python-dateutil==4.0.0 pyyaml==6.0.5 regex==2026.12.23
      rich==15.0.0 safetensors==0.8.0 setuptools==84.2.1 shellingham==1.5.4 sympy==1.14.0
      tokenizers==0.23.3 tomlkit==0.15.3 torch==2.16.0 tqdm==4.70.2 transformers==5.27.1
      triton==3.9.0 trl==1.20.0 truststore==0.10.5 typer==0.29.5 typing-extensions==4.16.0
      typing-inspection==0.4.5 tzdata==2026.6 xxhash==4.1.0
