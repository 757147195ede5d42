"""Real shared libraries, compiled on the spot, and a small torch made of them."""

import hashlib
import struct
import subprocess

from tests.support.wheels import make_wheel

OLD_STRING = "_ZN3c105Error4failESs"
NEW_STRING = "_ZN3c105Error4failENSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE"
KEPT, DROPPED, ADDED = "_ZN2at4keptEv", "_ZN2at7droppedEv", "_ZN2at5addedEv"
_FLAGS = {"": 0, "a": 0x100000, "f": 0x200000}


def fatbin(*images):
    """One container. An image is named like sm_80, sm_90a or compute_80."""
    body = b""
    for image in images:
        kind, _, name = image.partition("_")
        number = name.rstrip("af")
        fields = (1 if kind == "compute" else 2, 0x101, 64, 8, 4, 8, int(number))
        body += struct.pack("<HHIQ8xHHI8xQ16x8x", *fields, _FLAGS[name[len(number) :]])
    return struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(body)) + body


class Compiler:
    def __init__(self, gcc, folder):
        self._gcc, self._folder = gcc, folder

    def library(self, soname, defines=(), calls=(), *, against=(), gpu=b"", text="", **linking):
        """Its bytes. `linking` takes rpath, runpath, version (of its exports) and flags."""
        return self._build(soname, defines, calls, against, gpu, text, **linking).read_bytes()

    def _build(self, soname, defines, calls, against, gpu, text, **linking):
        key = hashlib.sha256(repr((soname, defines, calls, against, gpu, text, linking)).encode())
        folder = self._folder / key.hexdigest()[:16]
        if (folder / "out.so").exists():
            return folder / "out.so"
        folder.mkdir()
        lines = [text, *(f"int {name}(void) {{ return 1; }}" for name in defines)]
        lines += [f"int {name}(void);" for name in calls]
        lines.append(f"int use(void) {{ return {'+'.join([*(f'{n}()' for n in calls), '0'])}; }}")
        if gpu:
            section = '__attribute__((used, aligned(8), section(".nv_fatbin")))'
            lines.append(f"{section} static const char code[] = {{{','.join(map(str, gpu))}}};")
        (folder / "in.c").write_text("\n".join(lines))
        flags = ["-shared", "-fPIC", "-w", f"-Wl,-soname,{soname},--no-as-needed"]
        for kind, switch in (("rpath", "disable"), ("runpath", "enable")):
            if kind in linking:
                flags.append(f"-Wl,--{switch}-new-dtags,-rpath,{linking[kind]}")
        if "version" in linking:
            (folder / "map").write_text(f"{linking['version']} {{ global: *; }};")
            flags.append("-Wl,--version-script=map")
        for number, data in enumerate(against):
            (folder / f"{number}.so").write_bytes(data)
            flags.append(f"./{number}.so")
        command = [self._gcc, "in.c", *flags, *linking.get("flags", ()), "-o", "out.so"]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
        return folder / "out.so"

    def cudart(self, major=12, defines=("cudaMalloc",)):
        name = f"libcudart.so.{major}"
        return self.library(name, defines, version=name)

    def c10(self, *symbols):
        return self.library("libc10.so", symbols)

    def extension(self, *calls, cuda=12, gpu=("sm_80",), **more):
        against = (self.c10(*calls), self.cudart(cuda), *more.pop("against", ()))
        gpu = fatbin(*gpu) if gpu else b""
        return self.library("_C.so", (), (*calls, "cudaMalloc"), against=against, gpu=gpu, **more)

    def torch_files(self, symbols, cuda="12.4", gpu=("sm_80", "sm_90")):
        runtime, c10 = self.cudart(), self.c10(*symbols)
        nvidia = "$ORIGIN/../../nvidia/cuda_runtime/lib"
        kernels = self.library(
            "libtorch_cuda.so", (), ["cudaMalloc"], against=[runtime], gpu=fatbin(*gpu)
        )
        return {
            "torch/__init__.py": _TORCH_INIT,
            "torch/version.py": f"cuda = {cuda!r}\n",
            "torch/lib/libc10.so": c10,
            "torch/lib/libtorch_cuda.so": kernels,
            "torch/lib/libtorch_global_deps.so": self.library(
                "libtorch_global_deps.so", against=[runtime], runpath=nvidia
            ),
            "torch/_C.abi3.so": self.library("_C.so", against=[c10, kernels], rpath="$ORIGIN/lib"),
        }

    def stock_torch(self, folder):
        """Put three releases with libraries in place of an index's empty ones."""
        releases = {
            "2.5.1": ("3.1.0", [KEPT, DROPPED, OLD_STRING]),
            "2.6.0": ("3.2.0", [KEPT, ADDED, OLD_STRING]),
            "2.7.1": ("3.3.1", [KEPT, ADDED, NEW_STRING]),
        }
        for old in folder.glob("torch-*"):
            old.unlink()
        files = {"nvidia/cuda_runtime/lib/libcudart.so.12": self.cudart()}
        make_wheel(folder, "nvidia-cuda-runtime-cu12", "12.4", files=files)
        for version, (triton, symbols) in releases.items():
            requires = [f"triton=={triton}", "nvidia-cuda-runtime-cu12"]
            make_wheel(folder, "torch", version, requires, self.torch_files(symbols))


_TORCH_INIT = """
import ctypes, os
here = os.path.dirname(__file__)
ctypes.CDLL(f"{here}/lib/libtorch_global_deps.so", mode=ctypes.RTLD_GLOBAL)
ctypes.CDLL(f"{here}/_C.abi3.so")
"""
