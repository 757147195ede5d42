"""Find compiled code that would not load, or has no kernels for the GPU, without loading it.

1. used_libraries.py chooses the libraries of each package that a job could load.
2. elf.py and fatbin.py read each into a `Library`. fingerprints.py has torch's and NVIDIA's ready.
3. loader.py models glibc's loader. torch_process.py imports torch in it, and link_check.py then
   opens each library in a copy of that process.
4. link_errors.py turns what was not found into findings, and kernels.py checks the GPU code.

A library that links can still crash, so it "matches" only if it was built for this torch.
"""
