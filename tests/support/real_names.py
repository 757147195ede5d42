"""File names as the PyTorch index, GitHub and Astral have them."""

from packaging.version import Version


def index_torch(version, python="cp311"):
    """From 2.7, and in 2.6.0+cu126, the tag is a manylinux one."""
    is_many = Version(version) >= Version("2.6.0+cu126")
    return (
        f"torch-{version}-{python}-{python}-{'manylinux_2_28' if is_many else 'linux'}_x86_64.whl"
    )


def upstream_flash_attn(release, cuda, torch, python="cp311"):
    label = f"cu{cuda}torch{torch}cxx11abi{str(Version(torch) >= Version('2.7')).upper()}"
    return f"flash_attn-{release}+{label}-{python}-{python}-linux_x86_64.whl"


def astral_flash_attn(release, cuda, torch, python="cp311"):
    label = f"cu.{cuda[:2]}.{cuda[2:]}.torch.{torch}"
    return f"flash_attn-{release}+{label}-{python}-{python}-manylinux_2_24_x86_64.whl"
