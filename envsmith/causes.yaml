# Every cause that a finding can have.
#
#   kind        where the problem lies
#   fix         the next step, when nothing more specific is known
#   means       what `explain` says of it
#   job-fix     the next step after a user's own job, where that differs
#   confirm     how to tell it from another cause that the log allows
#   blames      packages that are always involved
#   leads-to    causes as which it may surface; `unknown` stands for any error that is not recognised
#   patterns    messages that show it
#   likely      messages that make it likely, and do not prove it
#   warnings    messages that show it, after which the job goes on
#   in-library  errors that show it, but in a user's job only if explain/job_errors.yaml says so
#
# Patterns are RE2's. A space stands for any white space or none, so that wrapped lines match; it
# takes no quantifier and stands in no [class]. Where matches overlap, the first in this file wins.
# model/symptoms.yaml has the messages that allow several causes, and the harmless ones.
# explain/job_errors.yaml tells a job's other errors by where they were raised.

# --- Problems of an environment, its host or a job

cuda-library-conflict:
  kind: environment
  fix: Remove other CUDA libraries from LD_LIBRARY_PATH and LD_PRELOAD, then run `envsmith build`.
  means: CUDA libraries of different versions are mixed, or the system's shadow the environment's
  job-fix: Try the job with LD_LIBRARY_PATH unset. `envsmith check --env DIR` names the library that is shadowed.
  confirm: "`envsmith smoke --require-gpu` fails too, with none of your data."
  blames: [torch]
  leads-to: [package-api-mismatch, cuda-library-missing, undefined-symbol, torch-abi-mismatch]
  patterns:
    - 'undefined symbol: _*(nvJitLink|cublas|cudnn|nccl|cusparse|cusolver|cupti|nvrtc|nvshmem|cufft|cuda[A-Z])'
    - '(undefined symbol:|symbol) _Z\w*(5cudnn|cublas)'
    - 'lib(cudnn|cublas|cusparse|cusolver|cupti|nccl|nvJitLink)\w*\.so[.\d]*: (undefined )?symbol'
    - 'version .?lib(cu|nv|nccl)\S* not (found|defined)'
    - 'cuDNN version incompatibility|CUDNN_STATUS_(SUBLIBRARY_)?VERSION_MISMATCH'
    - 'Could not load symbol \w*cu(blas|dnn)|Loaded runtime CuDNN library: .* but source was compiled'
    - '(?i)mismatch(ed)? NCCL version|NCCL version mismatch|mismatch in (cudnn|nccl) version'
numpy-abi-mismatch:
  kind: environment
  fix: Use numpy<2, or releases that were built for NumPy 2.
  means: a compiled module was built for another version of NumPy
  job-fix: Run `envsmith check --env DIR`. Most often numpy<2, or a newer release of the package, fixes it.
  blames: [numpy]
  leads-to: [package-api-mismatch]
  patterns:
    - 'Numpy is not available|(AttributeError|ImportError): _ARRAY_API not found'
    - 'numpy\.\w+ (size changed|has the wrong size)|numpy\._?core\.(multiarray|umath|_multiarray_umath) failed to import'
    - 'module (was )?compiled against (ABI|API|NumPy C-API) version 0x'
  likely:
    - "No module named 'numpy\\._core"
  warnings:
    - '_ARRAY_API not found|compiled using NumPy 1|Failed to initialize NumPy: (module|numpy\.)'
cpu-only-torch:
  kind: environment
  fix: Use a CUDA build of torch, with no +cpu in its version and no index of CPU builds.
  job-fix: Install a CUDA build of torch; `envsmith lock --gpu NAME` picks one.
  means: the installed torch was built without CUDA
  confirm: "`python -c 'import torch; print(torch.version.cuda)'` prints None."
  blames: [torch]
  leads-to: [gpu-not-visible, dtype-unsupported, cuda-library-missing, package-api-mismatch, build-tool-missing, torch-abi-mismatch]
  patterns:
    - '(?i)torch (is |was )?not (compiled|built) with CUDA'
    - 'without ATen_cuda library|PyTorch is not linked with support for cuda'
    - "module 'torch\\._C' has no attribute '_cuda_(setDevice|getDevice|getDeviceCount|init|resetPeakMemoryStats|emptyCache|synchronize)'"
    - "Could not run 'aten::empty\\S*' with arguments from the 'CUDA' backend"
  warnings:
    - '\(you have \d[\d.]+\+cpu\)'
torch-abi-mismatch:
  kind: environment
  fix: Use the release of that package that was built for this torch, or the torch that it was built for.
  job-fix: Install the release of that package that was built for this torch; `envsmith lock --with NAME` finds it.
  means: a compiled extension was built for another torch
  confirm: "`envsmith check --env DIR` names the torch that the extension was built for."
  blames: [torch]
  leads-to: [package-api-mismatch, gpu-arch-unsupported, dtype-unsupported]
  patterns:
    - 'undefined symbol: (_Z\w*(3c10|4c10d|2at|5torch|6caffe2|8pybind11|\dTH[PC])|aoti_torch_|torch_|TH[PC])'
    - 'operator (torch(vision|audio|ao|codec|text)|xformers|_C\w*)::\w+ does not exist'
    - 'No such operator (torch(vision|audio)|xformers)::'
    - 'lib(torch|c10|shm|caffe2)(_\w+)?\.so: cannot open shared object'
    - 'Detected that PyTorch and \w+ were compiled with different CUDA'
    - '(PyTorch|CUDA) version mismatch! DeepSpeed ops were compiled'
    - 'Your PyTorch version .* is not compatible with this version of TorchCodec'
  likely:
    - "Couldn't load custom C\\+\\+ ops"
    - "partially initialized module 'torchvision' has no attribute 'extension'"
    - "operator wasn't built - see|xFormers wasn't buil[dt] with CUDA support"
  warnings:
    - "xFormers can't load C\\+\\+/CUDA extensions"
cxx11-abi-mismatch:
  kind: environment
  fix: Install the build of that package whose C++11 ABI setting matches torch's.
  means: a compiled extension and torch use different C++ ABIs (_GLIBCXX_USE_CXX11_ABI)
  confirm: "`python -c 'import torch; print(torch.compiled_with_cxx11_abi())'` differs from the extension's setting."
  blames: [torch]
  leads-to: [package-api-mismatch]
glibc-too-old:
  kind: host
  fix: Lock again with --glibc set to this system's version, or use a newer base.
  means: the system's glibc or libstdc++ is older than a binary needs
  job-fix: Run `envsmith lock --glibc X.Y` with what `ldd --version` prints, or run the job in an image.
  leads-to: [package-api-mismatch, cuda-library-missing, torch-abi-mismatch, undefined-symbol]
  patterns:
    - '(GLIBC|GLIBCXX|CXXABI|GOMP)_[\d.]+.? not (found|defined)'
    - 'undefined symbol: (_ZN?K?St|_ZT[TVI]N?St|__libc_single_threaded|__cxa_call_terminate)'
driver-too-old:
  kind: host
  fix: Upgrade the NVIDIA driver, or lock again with --driver set to this one.
  means: the NVIDIA driver is older than this CUDA build needs
  job-fix: Upgrade the driver, or run `envsmith lock --driver VERSION` with what `nvidia-smi` prints.
  confirm: "`nvidia-smi` shows a lower CUDA version than `torch.version.cuda`."
  blames: [torch]
  leads-to: [gpu-not-visible, dtype-unsupported, cuda-library-missing, unknown]
  patterns:
    - 'driver on your system is too old|driver version is insufficient'
    - 'PTX was compiled with an unsupported toolchain'
    - 'API call is not supported in the installed CUDA driver'
    - 'cudaError(InsufficientDriver|UnsupportedPtxVersion|CallRequiresNewerDriver)|CUDA_ERROR_(UNSUPPORTED_PTX_VERSION|INSUFFICIENT_DRIVER)'
    - 'unsatisfied condition: cuda>=|This container was built for NVIDIA Driver Release'
    - 'undefined symbol: (cu[A-Z]|nvml[A-Z])'
  likely:
    - 'device kernel image is invalid'
gpu-not-visible:
  kind: host
  fix: >-
    Make `nvidia-smi` work here; for an image, install the NVIDIA Container Toolkit on the Docker
    host. If a device node cannot be opened, join its group; if a GPU is lost, restart the host.
  means: the process has no usable GPU
  confirm: "`nvidia-smi` fails or lists nothing where the job runs, or CUDA_VISIBLE_DEVICES is empty."
  leads-to: [dtype-unsupported, cuda-library-missing, package-api-mismatch, unknown]
  patterns:
    - 'Found no NVIDIA driver|No CUDA GPUs are available|no CUDA-capable device is detected'
    - '(?i)Driver/library version mismatch|Failed to initialize NVML|NVML Shared Library Not Found'
    - "NVIDIA-SMI has failed|NVMLError_(DriverNotLoaded|LibraryNotFound|Unknown|GpuIsLost)"
    - 'lib(cuda|nvidia-ml)\.so(\.1)?(: cannot open shared object| cannot found|: file too short)'
    - 'CUDA driver initialization failed|CUDA unknown error - this may be due|CUDA driver is a stub library'
    - 'nvmlInit_v2_?\(\) INTERNAL ASSERT FAILED|cudaError(NoDevice|SystemNotReady|DevicesUnavailable)|CUDA_ERROR_NO_DEVICE'
    - 'system not yet initialized|unsupported display driver / cuda driver combination'
    - 'forward compatibility was attempted on non supported HW|device\(s\) is/are busy or unavailable'
    - 'all CUDA-capable devices are busy or unavailable|error in the Fabric Manager'
    - 'Error (3|100|101|304|500): (initialization error|invalid device ordinal|OS call failed|named symbol not found)'
    - 'ProcessGroupNCCL is only supported with GPUs|\b0 active drivers'
    - 'could not select device driver|unresolvable CDI devices|unknown or invalid runtime name: nvidia'
    - 'nvidia-container-cli: (initialization|device|detection) error|Unable to determine the device handle for GPU'
  warnings:
    - 'The NVIDIA Driver was not detected'
cuda-library-missing:
  kind: environment
  fix: Run `envsmith build` to restore the locked libraries, or lock builds for one CUDA version.
  means: a CUDA library, or a binary for this CUDA version, cannot be found
  job-fix: Run `envsmith check --env DIR`, which says who needs it; `envsmith lock` picks builds for one CUDA version.
  confirm: "`envsmith check --env DIR` names a library that is absent."
  leads-to: [package-api-mismatch, undefined-symbol, system-library-missing]
  patterns:
    - 'lib(cu(d[an]\w|[b-ce-np-z])|nccl|nv[^i]|npp)[\w-]*\.so[.\d]*: cannot open shared object'
    - 'lib(cu|nccl|nv)\S* not found in the system path|Library lib(cu|nv)\S* is not found or cannot be loaded'
    - 'Unable to load any of \{libcudnn|Invalid handle\. Cannot load symbol cudnn|CUDNN_STATUS_SUBLIBRARY_LOADING_FAILED'
    - 'nvrtc: error: failed to open libnvrtc-builtins|Could not find module .*(cudart|cublas)64'
    - 'CUDA Setup failed despite (GPU|CUDA) being available|Required library version not found: libs?bitsandbytes'
    - 'Configured CUDA binary not found|No compatible CUDA binary found|CUDA SETUP ERROR: Missing dependency'
    - 'CUDA VERSION MISMATCH|libbitsandbytes_\w*\.so: cannot open shared object'
  likely:
    - "libbitsandbytes_cpu\\.so: undefined symbol|'NoneType' object has no attribute 'c(de)?(quantize_blockwise|get_col_row_stats|adam32bit|int8_)"
    - "name 'str2optimizer\\w+' is not defined"
  warnings:
    - 'Could not find the bitsandbytes CUDA binary'
gpu-arch-unsupported:
  kind: environment
  fix: Lock again with --gpu naming this GPU.
  means: a build has no kernels for this GPU
  job-fix: Run `envsmith check --env DIR --gpu NAME` to find the package, then `envsmith lock --gpu NAME`.
  confirm: "`envsmith check --env DIR --gpu NAME` finds a library with no code for the GPU."
  leads-to: [unknown, toolkit-mismatch, illegal-memory-access]
  patterns:
    - 'no kernel image is available|cudaErrorNoKernelImageForDevice|CUDA_ERROR_NO_BINARY_FOR_GPU'
    - "is not defined for option 'gpu-name'|is not a recognized processor for this target|computeCapability not supported"
    - '(?i)Flash Attention\S* (\d )?(only supports (Ampere|Turing|Hopper)|requires compute capability|is only supported on (GPUs|devices) with)'
    - 'FlashAttention backward for head dim > \d+ requires'
    - 'Expected is_sm\w+ (\|\| is_sm\w+ )*to be true'
    - 'too old to be supported by the triton GPU compiler|Triton only supports devices of CUDA Capability'
    - 'CUBLAS_STATUS_ARCH_MISMATCH|CUDNN_STATUS_(NOT_SUPPORTED_)?ARCH_MISMATCH'
    - 'The quantization method \w+ is not supported for the current GPU'
    - 'LLVM ERROR: Cannot select: intrinsic %llvm\.nvvm'
    - 'FATAL: (this function|kernel \S+) is for sm\d+'
  warnings:
    - 'with CUDA capability sm_\d+ is not compatible with the current PyTorch'
    - 'PyTorch no longer supports this GPU|does not include kernels for this GPU'
    - 'Minimum and Maximum cuda capability supported by this version of PyTorch'
    - 'Found GPU\d+ .* which is of (cuda|compute) capability'
gpu-off-target:
  kind: host
  fix: Run the smoke test on the target GPU, or lock again with --gpu naming this one.
gpu-unverified:
  kind: host
  fix: Run `envsmith smoke --require-gpu` on a machine with the target GPU.
toolkit-mismatch:
  kind: environment
  fix: Point CUDA_HOME at a toolkit of the same version as torch's CUDA.
  means: nvcc does not match torch's CUDA version, or the GPU
  job-fix: Point CUDA_HOME at a toolkit of torch's CUDA version; `envsmith up --toolkit` puts one in the environment.
  confirm: "`nvcc --version` differs from `torch.version.cuda`."
  blames: [torch]
  leads-to: [package-api-mismatch, system-library-missing, build-tool-missing]
  patterns:
    - 'CUDAMismatchException|does not match the version torch was compiled with'
    - 'detected CUDA version \S+ mismatches|does not match the version used to compile'
    - 'Unsupported gpu architecture|Unsupported \.version \d|Unknown CUDA arch'
    - 'is only supported on CUDA [\d.]+ and above|CUDA [\d.]+ or higher is required'
    - "nvcc fatal : (Value 'c\\+\\+\\d+' is not defined|Unknown option)|invalid value for --gpu-architecture"
    - 'CUDA compiler and CUDA toolkit headers are incompatible|Triton only support CUDA 10\.0 or higher'
host-compiler-unsupported:
  kind: environment
  fix: Lock versions that compile together, or use a base with another gcc.
  means: the C++ compiler is too old or too new for this CUDA or torch
  job-fix: Set CC and CXX to a gcc that both accept, or compile in an image with `envsmith up --into image`.
  leads-to: [package-api-mismatch, system-library-missing]
  patterns:
    - 'unsupported (GNU|clang|Microsoft Visual Studio) version|C\+\+\d\d or later compatible compiler is required'
    - 'than the (maximum|minimum) required version by CUDA|too old version of (GCC|Clang)'
    - 'exception specification is incompatible with that of previous function'
    - "unrecognized command.line option .-std=(c|gnu)\\+\\+|parameter packs not expanded with"
    - 'You need C\+\+\d\d to compile PyTorch|The -std=c\+\+\d\d flag is not supported with the configured host compiler'
    - 'identifier "_Float(32|64|128)x?" is undefined|fatal error: (stdatomic\.h|filesystem): No such file'
    - "loop initial declarations are only allowed in C99"
  warnings:
    - 'may be ABI-incompatible with PyTorch'
build-tool-missing:
  kind: environment
  fix: Install the missing tool (on Debian, gcc, g++ and python3-dev), or lock versions that do not need it.
  means: a compiler, tool or header that the build needs is missing
  job-fix: >-
    Install what the line names. `envsmith up --toolkit` builds an environment with nvcc and its
    headers, and compiles extensions against the locked torch, which for flash-attn can take hours.
  leads-to: [package-api-mismatch, system-library-missing]
  patterns:
    - 'MissingCUDAException|CUDA_HOME (does not exist|environment variable is not set|is not set)'
    - 'CUDA was not found on the system, please set|Cannot find CUDA_HOME|nvcc not found at'
    - "(No such file or directory|Permission denied|Not a directory): '(\\S*/)?(nvcc|ninja|gcc|g\\+\\+|cc|c\\+\\+|cmake|ptxas|\\S*-linux-gnu-g\\S+)'"
    - '\b(nvcc|ninja|gcc|g\+\+|c\+\+|cmake|cicc): (command )?not found'
    - "(?i)command '\\S*(gcc|g\\+\\+|nvcc|cc)' failed: No such file|unable to execute '\\S+': No such file"
    - "Command '\\['(which|where)', '(c\\+\\+|g\\+\\+|cl)'\\]' returned non-zero|(error trying to exec|cannot execute) 'cc1(plus)?'"
    - 'Failed to find C(\+\+)? compiler|No working C\+\+ compiler found|Microsoft Visual C\+\+ [\d.]+ or greater is required'
    - 'Python\.h: No such file|Ninja is required|due to ninja not being installed|Cannot find ptxas'
    - 'fatal error: \S+: No such file or directory|ld: cannot find -l'
    - 'Unable to (JIT load the|pre-compile) (async_io|gds)'
    - 'Unable to pre-compile ops without torch|No CMAKE_(C|CXX|CUDA)_COMPILER could be found'
  warnings:
    - 'was requested, but nvcc was not found'
shared-memory-too-small:
  kind: host
  fix: Give /dev/shm more room (docker run --shm-size=1g).
  means: /dev/shm is too small for NCCL or the data loader
  job-fix: Start the container with --shm-size=8g or --ipc=host, as `envsmith run` does; or use no loader workers.
  confirm: "`df -h /dev/shm` shows little room, such as Docker's 64 MB."
  leads-to: [host-out-of-memory]
  patterns:
    - '(creating|attaching to|extend) (shared memory segment )?/dev/shm/|Error while creating shared memory segment'
    - 'insufficient shared memory \(shm\)|workers are out of shared memory'
    - 'unable to (write to|resize) file </torch_|unable to allocate shared memory \(shm\)'
    - 'Call to posix_fallocate failed|posix_fallocate failed : No space left'
  likely:
    - 'is killed by signal: Bus error'
token-out-of-range:
  kind: data
  fix: Prepare the data with this model's tokenizer, or resize the embeddings after adding tokens.
  means: a token, position or label id is out of range for the model
  job-fix: '`envsmith preflight --model MODEL --data PATH` names the row and the id, if they are in the data.'
  confirm: the same step raises an IndexError on a CPU.
  leads-to: [illegal-memory-access, gpu-out-of-memory]
  patterns:
    - 'srcIndex < srcSelectDimSize|indexSelect(Large|Small)Index: block'
    - '(\bt|cur_target) >= 0 && (t|cur_target) < n_classes'
    - 'index out of range in self|index out of range: Tried to access index|Target -?\d+ is out of bounds'
    - 'Padding_idx must be within num_embeddings|Token id \d+ is out of vocabulary|piece id is out of range'
  likely:
    - 'Assertion .*index out of bounds|(gather kernel|index_select\(\):) index out of bounds'
gpu-out-of-memory:
  kind: host
  fix: Free the GPU; `nvidia-smi` lists the processes that hold its memory.
  means: the GPU's memory ran out
  job-fix: Run `envsmith preflight -- YOUR COMMAND` for settings that fit, and see with `nvidia-smi` that nothing else holds memory.
  confirm: it goes away with a batch of one, and `nvidia-smi` shows the memory nearly full.
  leads-to: [illegal-memory-access, host-out-of-memory]
  patterns:
    - "(?i)(CUDA|HIP) (error|failure|runtime error)?:? (\\(?\\d+\\)? )?:? ['\"]?out of memory|\\[CUDA\\]: out of memory"
    - 'torch\.(cuda\.)?OutOfMemoryError|cudaErrorMemoryAllocation|CUDA_ERROR_OUT_OF_MEMORY|Error out of memory at line'
    - 'CUBLAS_STATUS_ALLOC_FAILED|CUDNN_STATUS_(ALLOC_FAILED|INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED)'
    - 'Failed to CUDA (calloc|malloc)|Make sure you have enough GPU RAM to fit|No executable batch size found'
    - 'No available memory for the cache blocks|on startup is less than desired GPU memory utilization'
    - 'larger than the (maximum number of tokens that can be stored in|available) KV cache'
host-out-of-memory:
  kind: host
  fix: Give the machine or container more memory.
  means: the host's memory ran out, not the GPU's
  job-fix: Run `envsmith preflight -- YOUR COMMAND`, which estimates host memory at load and at save, and names a setting that needs less.
  confirm: "`dmesg -T | grep -i oom`, or `sacct -o State,MaxRSS`, shows the kill, which a person or a scheduler may also have sent."
  patterns:
    - '^MemoryError|_ArrayMemoryError|ArrowMemoryError'
    - 'Killed signal terminated program|virtual memory exhausted|cc1plus: out of memory|internal compiler error: Killed'
    - "DefaultCPUAllocator: (can't allocate|not enough) memory|The paging file is too small"
    - 'oom[-_]kill event|OOM Killed|invoked oom-killer|[Oo]ut of memory: Kill(ed)? process|\bOUT_OF_MEMORY\b'
    - 'task \d+: Out Of Memory|Exceeded (job|step) memory limit|exceeded memory limit'
    - 'due to (the node running low on memory|memory pressure \(OOM\))|RayOutOfMemoryError|low on resource: memory'
    - 'crashed after using all available RAM|tried to allocate more memory than is available'
  likely:
    - 'was killed by SIGKILL|died due to signal 9|^Killed$'
    - 'Cannot allocate memory|std::bad_alloc'
zero3-quantization:
  kind: settings
  fix: Use newer versions, or ZeRO-2 with quantized weights.
  means: DeepSpeed ZeRO-3 was combined with quantized weights
  job-fix: Use ZeRO-2, or weights that are not quantized. `envsmith preflight -- YOUR COMMAND` says what these versions allow.
  confirm: the job loads the model in 4 or 8 bits, and runs with ZeRO stage 2.
  blames: [deepspeed]
  leads-to: [package-api-mismatch, unknown]
  patterns:
    - '(?i)ZeRO.?3 (or FSDP )?(is|are) (both )?(currently )?(not |in)+(compatible|supported) with (PTQ-)?(quantiz|QLoRA|[48].?bit|bitsandbytes)'
    - '(?i)(quantiz\w+|QLoRA|[48].?bit) (\w+ )?(is|are) (not |in)(compatible|supported) with (DeepSpeed )?(ZeRO.?(stage )?3|stage 3)'
sequence-shape:
  kind: data
  fix: Pad each batch to that multiple, as a collator's pad_to_multiple_of does.
  means: the sequence length is not a multiple that the attention or the parallel scheme needs
  job-fix: Pad each batch to that multiple (the collator's pad_to_multiple_of); `envsmith preflight --multiple-of N` checks the data.
  patterns:
    - "(?i)\\b(q_len|kv?_len|seq(uence)?[_-]? (len(gth)?|dim(ension)?|size)|(input|context) length)\\b.*(be|not|n't) (a |an |evenly |exactly |integer )*(divisible|multiple|divided) "
    - 'First dimension of the tensor should be divisible by tensor parallel size'
    - 'FP[48] (execution )?requires .*divisible by|Expected trailing dimension of mat1 to be divisible by 16'
dtype-unsupported:
  kind: settings
  fix: Use another dtype, or a newer torch.
  means: this GPU or build lacks the dtype that the job asks for
  job-fix: Use fp16, which every GPU and flash-attn have, and turn tf32 and fp8 off. `envsmith preflight -- YOUR COMMAND` checks them against the GPU.
  confirm: the GPU is older than Ampere (a T4 or V100), or than Ada for fp8.
  leads-to: [gpu-arch-unsupported]
  patterns:
    - "not implemented for '(BFloat16|Float8\\w*)'"
    - "(?i)(does not|doesn't) support (bfloat16|bf16)(\\.|/|$)|(bfloat16|bf16|fp8)( \\w+)? is (only|not) supported on"
    - 'FlashAttention only support fp16 and bf16 data type'
    - 'tf32 requires Ampere|bf16 mixed precision requires|Type (fp16|bf16) is not supported'
    - '_scaled_mm is only supported on|quantiz\w+ (models )?is only supported on GPUs with compute capability'
    - 'or higher required for FP8 execution|type fp8\w+ not supported in this architecture|fp8e4nv data type is not supported'
    - "Feature '[^']*(bf16|e4m3|e5m2)[^']*' requires \\.target"
    - 'Expected (is_sm\w+ \|\| )*q_dtype ==|bf16 requested, but AMP is not supported on this GPU|bfloat16 is only supported'
cublas-init-failed:
  kind: environment
  fix: Run `envsmith build` to restore the locked cuBLAS; if it still fails, reset the GPU or try another host.
  patterns: ['CUBLAS_STATUS_NOT_INITIALIZED']
illegal-memory-access:
  kind: environment
  fix: Run the smoke test again with CUDA_LAUNCH_BLOCKING=1 to find the kernel.
  means: a kernel made an illegal memory access, and the log shows nothing more specific
  job-fix: >-
    Run the job with CUDA_LAUNCH_BLOCKING=1 to find the kernel. `envsmith preflight` rules out the
    data, and `envsmith smoke --require-gpu` the environment.
  confirm: with CUDA_LAUNCH_BLOCKING=1 the traceback ends at the kernel.
  patterns:
    - 'illegal memory access|cudaError(Illegal|Misaligned)Address|CUDA_ERROR_(ILLEGAL|MISALIGNED)_ADDRESS'
    - '(?i)(error|failure|\[CUDA\]):? .?misaligned address'
system-library-missing:
  kind: host
  fix: Install the system package that provides this library, on the host or in the base image.
  means: a library that the system should supply is missing
  patterns: ['\blib[\w.+-]+\.so[.\d]*: cannot open shared object']
package-api-mismatch:
  kind: environment
  fix: Pin the package that lacks it to a release that has it, or use another release of the one that needs it.
  means: one package does not fit the installed release of another
  job-fix: Install the version that the error asks for. If it names none, upgrade the package that raised it.
  patterns:
    - 'is required for a normal functioning of this module, but found|Found an incompatible version of'
    - 'Requires Flash-Attention version|requires `accelerate>=|requires the latest version of bitsandbytes'
    - 'we now require users to upgrade torch'
    - 'was removed in the NumPy 2\.0 release|Unable to avoid copy while creating an array'
    - 'no_sync context manager is incompatible with gradient partitioning'
    - "Invalid pattern: '\\*\\*' can only be an entire path component|Loading a dataset cached in a LocalFileSystem is not supported"
    - 'infer_schema\(func\): Parameter \w+ has unsupported type'
    - '(?i)(Import|Value|Runtime|Assertion)Error: .*(requires|needs|need) (the )?`?(py)?(torch|transformers|accelerate|peft|trl|deepspeed|bitsandbytes|flash.attn|triton)`? (version )?(>=?|to be (greater|at least)|v?\d+\.\d+)'
  in-library:
    - 'cannot import name|No module named|has no attribute|unexpected keyword argument|requires (the )?PyTorch'
    - 'missing \d+ required (positional|keyword-only) argument|positional arguments? but \d+'
    - 'got multiple values for (keyword )?argument|incompatible function arguments'
undefined-symbol:
  kind: environment
  fix: Use releases of these packages that were built for each other.
  means: a compiled library needs a symbol that nothing exports
  job-fix: Run `envsmith check --env DIR`, which says whose symbol it is.
  leads-to: [package-api-mismatch]
  patterns: ['undefined symbol: \w']
extension-unproven:
  kind: environment
  fix: Run `envsmith smoke`, which loads it; or use a release that was built for this torch.
file-collision:
  kind: environment
  fix: Keep only one of these packages.
ptx-only:
  kind: host
  fix: Make sure that the driver is that new, or use a build with machine code for this GPU.
unlocked-download:
  kind: environment
  fix: Set USE_HUB_KERNELS=NO wherever you run an environment that envsmith did not build.
  means: the job asked for a kernel from the Hugging Face Hub, which no lock covers
  job-fix: >-
    For attention, use `sdpa` or lock `--with flash-attn`. Or pin the kernel with
    LOCAL_KERNELS=REPO=FOLDER, or allow downloads with USE_HUB_KERNELS=YES.
  leads-to: [unknown]
  patterns: ['the Hub kernel \S+ is not in the lock']
slow-path:
  kind: environment
  fix: Lock a release that suits this torch and transformers. Until then the models that need it train slowly, and cannot pack sequences.
package-damaged:
  kind: environment
  fix: Run `envsmith build` to install the locked files again.
  means: a compiled library is damaged
  leads-to: [package-api-mismatch]
  patterns: ['invalid ELF header|file too short']
package-oversized:
  kind: environment
  fix: Run `envsmith smoke`, which loads it for real.
native-crash:
  kind: environment
  fix: The evidence shows where it died. Run `envsmith build` to restore the locked packages.
  patterns: ['was killed by SIG']
wrong-result:
  kind: environment
  fix: Do not train here. If another host gives the same result, lock another version of this package.
check-timed-out:
  kind: host
  fix: The evidence shows where it waited. On a slow disk, raise --time-limit.
environment-drift:
  kind: environment
  fix: Run `envsmith build` to return to the lock, or lock the change with --with.
unknown:
  kind: environment
  fix: Read the evidence; envsmith does not recognise this failure.

# --- Before a job starts

tokenizer-mismatch:
  kind: data
  fix: Prepare the data again with this model's tokenizer.
tokenizer-missing:
  kind: data
  fix: Fetch its files with `hf download MODEL --include '*token*' --include 'vocab*'`, or name a hub in HF_ENDPOINT.
sequence-too-long:
  kind: data
  fix: Truncate the rows, or scale the model's rotary positions.
attention-unsupported:
  kind: settings
  fix: Use attn_implementation=sdpa.
  means: flash-attn cannot run this model
  patterns: ['FlashAttention (forward|backward) only supports head dimension at most']
fsdp-quantization:
  kind: settings
  fix: Use newer versions, or plain data parallelism with quantized weights.
  means: FSDP was given quantized weights that are not stored as floats
  job-fix: Set bnb_4bit_quant_storage to the model's dtype. `envsmith preflight -- YOUR COMMAND` checks the versions.
  patterns: ['Cannot flatten integer dtype tensors|Must flatten tensors with uniform dtype but got .*int8']
settings-conflict:
  kind: settings
  fix: Keep one of the two.
  means: a setting, or a combination of them, was refused
  job-fix: Change the setting that the error names. If it is not known at all, this release may have renamed or dropped it.
  patterns: ['At most one of fp16 and bf16 can be True']

# --- In a job that ran
#
# Before it runs, the first two are `job-needs-package` and `model-unsupported`, which are about a lock.

package-missing:
  kind: environment
  fix: >-
    Install it, or add it to a lock with `envsmith lock --with NAME`. If it is installed, the job or
    its launcher started another Python.
  means: the job needs a package that is not installed
name-shadowed:
  kind: environment
  fix: >-
    `python -c 'import NAME; print(NAME)'`, run where the job starts, shows what was imported. If that
    is a file or folder of yours, rename it. Otherwise reinstall the package.
  means: a local file or folder hides the module that was meant
python-version-unsupported:
  kind: environment
  fix: >-
    Use a Python from the time of the package that raised it, with `envsmith lock --python X.Y`; or
    a release of that package from the time of this Python.
  means: the code needs a newer or an older Python
known-bad-release:
  kind: environment
  fix: Use the release before it, or the one after it.
  means: one release has a fault that its neighbours lack
nccl-failure:
  kind: host
  fix: Run the job with NCCL_DEBUG=INFO, and read the first `NCCL WARN` line of any rank.
  means: the ranks could not communicate, and the log shows nothing more specific
model-needs-newer-library:
  kind: environment
  fix: Upgrade the library that raised it. `envsmith lock --for FILE` picks a transformers that knows the job's model.
  means: the installed library does not know this model's architecture, config or tokenizer
  blames: [transformers]
  patterns:
    - 'but Transformers does not recognize this architecture'
  likely:
    - 'Tokenizer class \w+ does not exist or is not currently imported'
    - '`rope_scaling` must be a dictionary with|did not match any variant of untagged enum (Model|PyPreTokenizerType)Wrapper'
python-version-unsupported:
  kind: environment
  fix: >-
    Use a Python from the time of the package that raised it, with `envsmith lock --python X.Y`; or
    a release of that package from the time of this Python.
  means: the code needs a newer or an older Python
sizes-not-divisible:
  kind: settings
  fix: Change one of the sizes that the error names. A whole batch is the batch per GPU x the GPUs x the accumulation steps.
  means: the batch, generations, heads or processes do not divide as they must
lora-targets:
  kind: settings
  fix: Name linear layers that this model has, which `print(model)` lists, or set the targets to `all-linear`.
  means: the modules that LoRA should adapt are not in this model, or are not of a kind that it can adapt
ddp-unused-parameters:
  kind: settings
  fix: >-
    Freeze the parameters that take no part in the loss, or set ddp_find_unused_parameters to true. With
    gradient checkpointing, also set use_reentrant to false.
  means: DDP needs one gradient for each trained parameter in each step, and did not get that
  patterns:
    - 'Expected to have finished reduction in the prior iteration|Expected to mark a variable ready only once'
launcher-mismatch:
  kind: settings
  fix: >-
    Start a job that uses DeepSpeed, FSDP or DDP with torchrun, `accelerate launch` or deepspeed, one
    process for each GPU, and with no device_map="auto".
  means: the job was started in a way that its settings do not allow
  patterns: ['Duplicate GPU detected']
cuda-after-fork:
  kind: settings
  fix: >-
    In a data loader's workers, keep tensors on the CPU, or set the number of workers to 0. Start
    other processes with the "spawn" method; before notebook_launcher, do not touch the GPU.
  means: a forked process used the GPU, which its parent had already started
  patterns: ['Cannot re-initialize CUDA in forked subprocess']
rollout-server-unreachable:
  kind: host
  fix: Start the generation server first, as with `trl vllm-serve`, and check its host and port; or generate in the job's own process.
  means: the generation server that the job needs does not answer
dataset-format:
  kind: data
  fix: Compare a row with the columns and roles that the trainer expects. `envsmith preflight --data PATH` names malformed rows.
  means: the data is not in the shape that the job expects
dataset-too-small:
  kind: data
  fix: Use more rows or a smaller batch, and check that no filter, length limit, split or packing drops every row.
  means: the data is empty, or too small for one batch
labels-all-masked:
  kind: data
  fix: Check that the chat template marks the answers, and that the length limit does not cut them off.
  means: every label is masked, so there is nothing to learn from
  patterns: ['(?i)\b(all|every) (of (its|the) )?(\w+ )?labels?( in \w+ \w+)? (are|is|masked to) -100|masked (all|every) labels? to -100']

# --- A dry run

job-failed:
  kind: settings
  fix: Read the evidence, which is the job's own error.
no-step:
  kind: settings
  fix: Check that the command trains, as with do_train, and that its data gives at least one batch.
no-gradient:
  kind: settings
  fix: Make the optimizer from the model that is trained, after adding adapters or moving it.
dry-run-limit:
  kind: host
  fix: Raise that limit, or give the job less data.
not-isolated:
  kind: host
  fix: Run it in an image, or on a Linux host that allows user namespaces.

# --- Locking

cuda-substituted:
  kind: environment
  fix: If you compile extensions, use a toolkit of this build's CUDA version.
release-unproven:
  kind: environment
  fix: Run `envsmith smoke --require-gpu` before you rely on it.
line-skipped:
  kind: settings
  fix: Use a base image that has whichever of these your job needs.
matrix-stale:
  kind: settings
  fix: Correct that row in matrices/torch.yaml.
job-needs-package:
  kind: environment
  fix: Add it with `envsmith lock --with NAME`, or lock for the job with `envsmith lock --for FILE`.
job-unread:
  kind: settings
  fix: Add whatever else the job needs with --with.
model-unsupported:
  kind: environment
  fix: Lock for the job with `envsmith lock --for FILE`, which picks a transformers that knows its model.
ignore-unused:
  kind: settings
  fix: Check its cause and package. If it is not for the smoke test either, drop it with `envsmith lock --no-ignore`.
errors-ignored:
  kind: environment
  fix: Make sure that your job does not reach those errors; `envsmith check` on its lock shows them.
lock-stale:
  kind: settings
  fix: Run `envsmith lock` without --locked, and commit the result.
candidate-rejected:
  kind: environment
  fix: To have the newer release all the same, pin it with --with, and overrule its error with --ignore CAUSE:PACKAGE.
not-the-newest:
  kind: environment
  fix: Ask for the newest release with --with NAME==VERSION, to lock it or to see what is in the way.
package-held-back:
  kind: settings
  fix: Add this bound to your requirements, or an installer will choose a release that fails.
package-left-out:
  kind: environment
  fix: Name the package with --with to require it, or with --without to silence this.
no-torch-build:
  kind: settings
  fix: Ask for another CUDA version, Python or torch.
requirement-conflict:
  kind: settings
  fix: Loosen or drop one of these requirements. An old release may need an older --python.
source-build-needed:
  kind: environment
  fix: Lock a release, or a --python, for which it has a wheel; or leave the package out.
source-unreachable:
  kind: host
  fix: Check the network and any proxy, or name a mirror with --source NAME=MIRROR.
system-package-unavailable:
  kind: settings
  fix: Check the name with `apt-cache search` in the base image's release of Debian or Ubuntu.
base-unpinned:
  kind: settings
  fix: For a repeatable image, lock with --base naming an image that can be read from here.

# --- Building

base-unavailable:
  kind: host
  fix: Make a base with `envsmith base`, name one with --base, or build with --into venv.
base-unsuitable:
  kind: environment
  fix: Use a base with the lock's Python, its headers and gcc; `envsmith base` makes one.
base-changed:
  kind: environment
  fix: Lock again with this --base to record it.
engine-unavailable:
  kind: host
  fix: Start Docker or set DOCKER_HOST, or use a virtual environment (`envsmith build --into venv`).
push-failed:
  kind: host
  fix: Check the repository's name, and log in with `docker login`.
files-left-out:
  kind: settings
  fix: Put what the job needs into the project, or mount it when the job runs.
digest-differs:
  kind: settings
  fix: If the digest must equal that of a build elsewhere, remove this difference and build again.
driver-in-base:
  kind: environment
  fix: Leave the driver out of the base, for a smaller image; the host provides it.
python-missing:
  kind: host
  fix: Install that Python, as with `uv python install`, or lock with --python naming one that is here.
host-unsuitable:
  kind: host
  fix: Build on the target machine, or build an image.
hash-mismatch:
  kind: host
  fix: Try again. If it persists, the server's file has changed since locking; do not trust it.
bad-wheel:
  kind: environment
  fix: Lock another version of this package.
build-failed:
  kind: environment
  fix: Read the evidence, which is the end of the build's log.
toolkit-needed:
  kind: host
  fix: Use a base with that CUDA toolkit; for a virtual environment, set CUDA_HOME.
cuda-part-skipped:
  kind: environment
  fix: >-
    The log says why. Lock with --build-env NAME=VALUE if it needs a variable, or with
    --build-env FORCE_CUDA=0 to accept a wheel with no GPU code.
ops-missing:
  kind: environment
  fix: >-
    Lock with --deepspeed-ops to prebuild its optimizers, or with --toolkit to compile them at a
    job's start. A config with no "optimizer" block and no offload needs neither.
not-simulated:
  kind: host
  fix: Run `envsmith smoke` on the GPU, or run the file from `envsmith export probe` there.
ops-ignored:
  kind: environment
  fix: Lock with --deepspeed-ops, or build DeepSpeed again with DS_ACCELERATOR=cuda.
wheel-unpinned:
  kind: settings
  fix: Run `envsmith lock`.
not-built:
  kind: settings
  fix: Run `envsmith build`.

# --- Publishing

cell-unfinished:
  kind: host
  fix: Read the log of that stage, and run it again.
report-missing:
  kind: settings
  fix: Run `envsmith smoke --report FILE` on the target GPU, and pass that file with --report.
report-mismatch:
  kind: settings
  fix: Run `envsmith smoke` on this exact image, and pass that report.
smoke-failed:
  kind: environment
  fix: Fix what the report shows, then build and run the smoke test again.
check-skipped:
  kind: environment
  fix: Run the smoke test where that check can run, or lock without the package.
lock-degraded:
  kind: host
  fix: Run `envsmith lock` again when every source answers, or leave that source out with --source.
evidence-missing:
  kind: environment
  fix: Use an image that `envsmith publish` tagged. A copy needs its referrers too (`oras cp -r`).
evidence-mismatch:
  kind: environment
  fix: Do not rely on this evidence. Run the smoke test on the image yourself, or have it published again.
evidence-unsigned:
  kind: environment
  fix: Publish with --sign. Until then, anyone who can push to the repository could have written it.
signature-invalid:
  kind: environment
  fix: Check that this is the publisher's public key. If it is, do not rely on this image.
image-unavailable:
  kind: host
  fix: Check the name, and log in with `docker login`.
tool-failed:
  kind: host
  fix: Read the evidence, which is the end of its output.
tool-missing:
  kind: host
  fix: Install it, or put it on PATH.

# --- Kubernetes

cluster-unavailable:
  kind: host
  fix: Check that `kubectl get pods` works. --kubernetes-option=--context=NAME chooses another cluster.
cluster-refused:
  kind: host
  fix: Change the pod with --kubernetes-option, as in --kubernetes-option=--patch=FILE, or ask the cluster's administrator.
pod-pending:
  kind: host
  fix: Raise --queue-limit, or try again when the cluster has room.
pod-stopped:
  kind: host
  fix: Run it again. The image is not known to be at fault.

# --- Any command

bad-input:
  kind: settings
  fix: See `envsmith --help`.
unknown-gpu:
  kind: settings
  fix: Name the GPU as `nvidia-smi -L` prints it, or give its compute capability, such as --gpu 8.6.
would-overwrite:
  kind: settings
  fix: Choose another path, or pass --force to replace it.
secret-stored:
  kind: settings
  fix: Set a variable to the token, and write ${NAME} in its place.
disk-error:
  kind: host
  fix: Check free space and permissions; ENVSMITH_CACHE moves the cache.
cache-busy:
  kind: host
  fix: Prune when that command has ended.
interrupted:
  kind: host
  fix: Run the command again.
internal-error:
  kind: environment
  fix: This is a bug in envsmith. Please report it with the evidence.
