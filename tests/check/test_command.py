"""`check`, `inspect` and `lock` on an index whose small torch has real libraries."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from envsmith.cli.main import invoke
from envsmith.compat.measured import MeasuredMatrix
from envsmith.model.lockfile import read_lock
from tests.support.commands import envsmith, in_process
from tests.support.environments import make_environment
from tests.support.index import Index
from tests.support.libraries import ADDED, DROPPED, KEPT, NEW_STRING, OLD_STRING, fatbin
from tests.support.measured import measured, pair
from tests.support.wheels import make_sdist, make_wheel


@pytest.fixture
def index(index, compiler):
    compiler.stock_torch(index.folder)
    return index


@pytest.fixture
def publish(index):
    def publish(library, version="1.0", requires=("torch",), name="ext", **more):
        files = {f"{name}/__init__.py": "", f"{name}/_C.so": library, **more}
        return make_wheel(index.folder, name, version, requires, files)

    return publish


def check(*lines, flags=("--gpu", "a100"), fix_time=0):
    Path("requirements.txt").write_text("\n".join(lines))
    return in_process("check", "-r", "requirements.txt", "--fix-time", fix_time, *flags)


def lock(*flags):
    without = ("deepspeed", "bitsandbytes", "transformers", "peft", "accelerate")
    flags = (*flags, *(f"--without={name}" for name in without))
    return in_process("lock", "--gpu", "a100", "--cuda", "12.4", *flags)


def test_an_undefined_symbol_is_named_with_both_packages(publish, compiler):
    publish(compiler.extension(KEPT, DROPPED))
    result = check("torch==2.6.0", "ext==1.0")
    assert (result.status, result.verdicts) == (1, {"ext/_C.so": "fails"})
    first = result.first
    assert (first["cause"], first["packages"]) == ("torch-abi-mismatch", ["ext", "torch"])
    assert (first["file"], first["evidence"]) == ("ext/_C.so", [DROPPED])
    assert "at::dropped()" in first["message"]


@pytest.mark.parametrize(
    ("torch", "symbols", "cause"),
    [
        ("2.6.0", [NEW_STRING], "cxx11-abi-mismatch"),
        ("2.7.1", [OLD_STRING], "cxx11-abi-mismatch"),
        ("2.7.1", [OLD_STRING, DROPPED], "torch-abi-mismatch"),
    ],
)
def test_the_string_abi_is_the_cause_only_when_it_is_the_whole_difference(
    publish, compiler, torch, symbols, cause
):
    publish(compiler.extension(*symbols))
    first = check(f"torch=={torch}", "ext").first
    assert first["cause"] == cause
    assert "C++ ABI" in first["message"]


@pytest.mark.parametrize(
    ("requires", "version", "verdict"),
    [
        ("torch==2.6.0", "1.0", "matches"),
        ("torch", "1.0+cu12torch2.6", "matches"),
        ("torch", "1.0+cu12torch2.5", "unproven"),
        ("torch>=2", "1.0", "unproven"),
    ],
)
def test_linking_is_proof_only_for_the_torch_it_was_built_for(
    publish, compiler, requires, version, verdict
):
    publish(compiler.extension(KEPT), version, [requires])
    assert check("torch==2.6.0", "ext").ok().verdicts == {"ext/_C.so": verdict}


def test_pins_stand_against_metadata(publish, compiler):
    publish(compiler.extension(KEPT), requires=["torch==2.5.1"])
    result = check("torch==2.6.0", "ext==1.0")
    assert [error["cause"] for error in result.errors] == ["requirement-conflict"]
    assert result.verdicts == {"ext/_C.so": "unproven"}


def test_the_other_cuda_majors_runtime_is_missing_unless_the_host_has_it(publish, compiler):
    publish(compiler.extension(KEPT, cuda=13))
    first = check("torch==2.6.0", "ext").first
    assert (first["cause"], first["evidence"]) == ("cuda-library-missing", ["libcudart.so.13"])
    assert "cuda-library-missing" in check("torch==2.6.0", "ext", flags=["--nvcc=13.0"]).ok().causes


def test_the_hosts_libraries_and_other_pythons_modules_are_no_error(publish, compiler):
    driver, codec = compiler.library("libcuda.so.1"), compiler.library("libavutil.so.58")
    publish(
        compiler.extension(KEPT, against=[driver]),
        **{
            "ext/video6.so": compiler.extension(KEPT, against=[codec]),
            "ext/_old.cpython-38-x86_64-linux-gnu.so": compiler.extension(DROPPED),
        },
    )
    result = check("torch==2.6.0", "ext").ok()
    assert set(result.verdicts) == {"ext/_C.so", "ext/video6.so"}
    assert ["libavutil.so.58"] in [finding["evidence"] for finding in result.json["findings"]]


def test_only_the_library_for_torchs_cuda_must_load(index, compiler):
    def release(version, *tags):
        files = {
            f"bitsandbytes/libbitsandbytes_cuda{tag}.so": compiler.library(
                "b.so", calls=["cudaMalloc"], against=[compiler.cudart(tag // 10)]
            )
            for tag in tags
        }
        make_wheel(index.folder, "bitsandbytes", version, files=files)
        return check("torch==2.6.0", f"bitsandbytes=={version}")

    assert list(release("0.48.0", 118, 124).ok().verdicts.values()) == ["matches"]
    assert release("0.48.1", 118, 121).first["evidence"] == ["libbitsandbytes_cuda124.so"]
    assert "cuda121" in next(iter(release("0.51.0", 121, 128).ok().verdicts))


def test_a_glibc_too_new_is_an_error_only_if_the_targets_is_known(publish, compiler):
    libm = compiler.library("libm.so.6", ["future"], version="GLIBC_2.39")
    publish(compiler.library("_C.so", calls=["future"], against=[libm]))
    assert check("ext", flags=["--glibc", "2.39"]).ok().causes == []
    assert check("ext", flags=["--glibc", "2.35"]).errors[0]["evidence"] == ["GLIBC_2.39"]
    assert check("ext").ok().causes == ["glibc-too-old"]


@pytest.mark.parametrize(
    ("images", "flags", "outcome"),
    [
        (["sm_80"], [], ("gpu-arch-unsupported", "error")),
        (["sm_100a"], [], ("gpu-arch-unsupported", "warning")),
        (["sm_80", "compute_80"], [], ("ptx-only", "warning")),
        (["sm_80", "compute_80"], ["--driver", "535"], ("driver-too-old", "error")),
        (["sm_80", "compute_80"], ["--driver", "550"], ("ptx-only", "note")),
    ],
)
def test_gpu_code_is_held_against_each_gpu(publish, compiler, images, flags, outcome):
    publish(compiler.extension(KEPT, gpu=images), requires=["torch==2.6.0"])
    result = check(
        "ext==1.0",
        flags=["--gpu", "a100" if "sm_80" in images else "h100", "--gpu", "h100", *flags],
    )
    assert [
        (f["cause"], f["severity"]) for f in result.json["findings"] if "ext" in f["packages"]
    ] == [outcome]


def test_an_architecture_in_a_few_kernels_does_not_serve(publish, compiler):
    code = fatbin("sm_90") * 20 + fatbin("sm_80", "sm_90")
    publish(compiler.library("_C.so", gpu=code))
    assert "only 1 of 21" in check("torch==2.6.0", "ext==1.0").errors[0]["message"]


def test_two_packages_with_different_files_at_one_path(index, compiler):
    path = "nvidia/cuda_runtime/lib/libcudart.so.12"
    other = compiler.cudart(defines=("cudaMalloc", "cudaFree"))
    make_wheel(index.folder, "same", "1", files={path: compiler.cudart()})
    make_wheel(index.folder, "other", "1", files={path: other})
    check("torch==2.6.0", "same==1").ok()
    first = check("torch==2.6.0", "other==1").ok().first
    assert (first["cause"], first["file"]) == ("cuda-library-conflict", path)
    make_wheel(index.folder, "other", "2", files={path: compiler.cudart(defines=("cudaFree",))})
    assert check("torch==2.6.0", "other==2").errors[0]["file"] == path


def test_unlisted_packages_are_chosen_so_as_to_pass(index):
    for version, text in {"1": "a = 1", "2": "a = 1", "3": "", "4": ""}.items():
        make_wheel(index.folder, "base", version, files={"base.py": text})
    make_wheel(index.folder, "app", "1", ["base"], {"app.py": "from base import a"})
    result = check("app==1").ok()
    assert result.causes == ["package-held-back"]
    assert "base<=2" in result.first["fix"]
    assert "numpy 1.26.4" not in result.stdout  # The default stack is never added.


def publish_app_that_leans_on_base(index, year_of_app):
    """base brought colours until 2023."""
    make_wheel(index.folder, "colours", "1", files={"colours.py": ""})
    make_wheel(index.folder, "base", "1", ["colours"])
    make_wheel(index.folder, "base", "2")
    make_wheel(index.folder, "app", "1", ["base"], {"app.py": "import colours"})
    years = {"colours-1": 2020, "base-1": 2020, "base-2": 2023, "app-1": year_of_app}
    index.dates = {name: f"{year}-01-01T00:00:00Z" for name, year in years.items() if year}


@pytest.mark.parametrize(
    ("year_of_app", "causes"),
    [
        (2021, ["package-held-back"]),
        (2024, ["package-api-mismatch"]),
        (None, ["package-api-mismatch"]),
    ],
)
def test_a_package_that_a_dependency_has_stopped_bringing_is_added(index, year_of_app, causes):
    publish_app_that_leans_on_base(index, year_of_app)
    result = check("app==1")
    assert result.causes == causes
    assert "colours to the requirements" in result.first["fix"]
    assert check("app==1", "base==2", "colours").ok().causes == []


def test_an_undeclared_package_is_added_beside_another_error(index):
    publish_app_that_leans_on_base(index, 2021)
    make_wheel(index.folder, "another", "1", files={"another.py": "import nowhere"})
    assert [error["packages"] for error in check("another==1", "app==1").errors] == [["another"]]


@pytest.mark.parametrize(
    ("extra", "kernels", "warnings"),
    [
        ("fast", "1", ["app 1 supports fast-kernels>=2, and the set has 1"]),
        ("fast", "2", []),
        ("dev", "1", []),
    ],
)
def test_the_bounds_of_an_extra_for_one_package_give_a_warning(index, extra, kernels, warnings):
    make_wheel(index.folder, "fast-kernels", kernels)
    make_wheel(index.folder, "app", "1", [f"fast-kernels>=2; extra == '{extra}'"])
    result = check("app==1", f"fast-kernels=={kernels}").ok()
    assert [found["message"] for found in result.json["findings"]] == warnings


def test_a_withdrawn_dependency_is_the_only_error(index):
    make_wheel(index.folder, "app", "1", ["numpy==0.1"])
    (error,) = check("torch==2.6.0", "app==1").errors
    assert "no version of numpy==0.1" in error["message"]


def test_a_trainer_that_is_imported_lazily_needs_all_its_modules(index):
    files = {
        "trl/__init__.py": (
            "import sys\nfrom typing import TYPE_CHECKING\n"
            "_import_structure = {'sft': ['SFTTrainer']}\n"
            "if TYPE_CHECKING:\n    from .sft import SFTTrainer\n"
            "else:\n    sys.modules[__name__] = _LazyModule(_import_structure)\n"
        ),
        "trl/sft.py": "import colours\nclass SFTTrainer: ...",
    }
    make_wheel(index.folder, "trl", "0.9.6", files=files)
    (error,) = check("torch==2.6.0", "trl==0.9.6").errors
    assert "`from trl import SFTTrainer` fails: trl/sft.py:1" in error["message"]


@pytest.mark.parametrize(
    ("module", "guard", "status", "causes"),
    [
        ("numpy.core", "import ext._C", 1, ["numpy-abi-mismatch"]),
        ("numpy.core", "try: import ext._C\nexcept ImportError: pass", 0, ["numpy-abi-mismatch"]),
        ("numpy._core", "import ext._C", 0, []),
    ],
)
def test_a_module_built_for_numpy_1(index, compiler, module, guard, status, causes):
    text = f'char *a = "module compiled against ABI version", *b = "{module}._multiarray_umath";'
    library = compiler.library("_C.so", ["PyInit__C"], ["PyCapsule_GetPointer"], text=text)
    make_wheel(
        index.folder, "ext", "1", ["numpy"], {"ext/__init__.py": guard, "ext/_C.so": library}
    )
    result = check("ext==1", "numpy==2.4.6")
    assert (result.status, result.causes) == (status, causes)
    if status:
        assert "numpy<2" in check("ext==1").ok().first["fix"]


def test_faults_are_mended_once_however_many_torches_are_tried(index, compiler):
    for version in range(1, 12):
        make_wheel(index.folder, "base", str(version), files={"base.py": "a = 1" * (version < 3)})
    files = {
        "app/__init__.py": "from base import a",
        "app/_C.so": compiler.extension("_ZN2at2noEv"),
    }
    make_wheel(index.folder, "app", "1", ["base", "torch"], files)
    result = check("app==1")
    assert result.causes == ["torch-abi-mismatch", "package-held-back"]
    # Halving anew beside each torch would take five times as many.
    assert result.stderr.count("Checking the files") < 30


@pytest.mark.parametrize("hashes", [["sha256"], ["md5"], []])
def test_the_fix_is_the_nearest_release_that_passes(index, hashes):
    index.hashes = hashes
    for version in range(1, 12):
        make_wheel(index.folder, "base", str(version), files={"base.py": "a = 1" * (version > 5)})
    make_wheel(index.folder, "app", "1", ["base"], {"app.py": "from base import a"})
    assert "base==6 in place of 2" in check("app==1", "base==2", fix_time=600).first["fix"]


def test_the_fix_moves_the_extension_before_torch(publish, compiler):
    publish(compiler.extension(DROPPED))
    assert "torch==2.5.1 in" in check("torch==2.6.0", "ext==1.0", fix_time=600).first["fix"]
    publish(compiler.extension(ADDED), "1.1")
    assert "ext==1.1 in" in check("torch==2.6.0", "ext==1.0", fix_time=600).first["fix"]


def test_rules_apply_to_pins(index):
    result = check("torch==2.6.0", "deepspeed==0.20.3", flags=["--nvcc", "11.8"])
    assert [error["cause"] for error in result.errors] == ["toolkit-mismatch"]


def test_what_cannot_be_read_is_listed_and_the_rest_is_judged(index, publish, compiler, tmp_path):
    local = make_wheel(
        Path.cwd(), "mine", "1", ["torch"], {"mine/_C.so": compiler.extension(DROPPED)}
    )
    make_wheel(index.folder, "app", "1", files={"app.py": "import only_source, repo"})
    make_sdist(index.folder, "only-source", "1.0")
    result = check(
        "--extra-index-url https://example.invalid/simple",
        "torch==2.6.0 \\",
        "    --hash=sha256:00  # pinned",
        f"./{local.name}",
        "far @ https://example.invalid/far-1-py3-none-any.whl",
        "-e git+https://example.invalid/repo#egg=repo",
        "only-source==1.0",
        "app==1",
        "windows-only==1; sys_platform == 'win32'",
    )
    assert [error["file"] for error in result.errors] == ["mine/_C.so"]
    assert len(result.json["unchecked"]) == 3


def test_an_sdist_that_the_matrix_does_not_know_is_read_and_never_run(index, monkeypatch):
    monkeypatch.setenv("SDIST_MARK", str(Path("ran").absolute()))
    make_wheel(index.folder, "base", "1", files={"base.py": ""})
    files = {
        "old.egg-info/requires.txt": "base\n\n[more]\nabsent\n",
        "old.egg-info/top_level.txt": "old\nold_cuda\n",
        "old/__init__.py": "import old_cuda\nfrom base import gone",
        "kernel.cu": "",
    }
    make_sdist(index.folder, "old", "1.0", files)
    result = check("old==1.0")
    assert [error["packages"] for error in result.errors] == [["old", "base"]]
    assert "old 1.0 is not link-checked" in result.json["unchecked"][0]
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("line", "status", "words"),
    [
        ("pip install torch", 2, "line 1"),
        ("-r requirements.txt", 2, "includes itself"),
        ("--nonsense", 2, "not an option"),
        ("./absent-1-py3-none-any.whl", 2, "there is no"),
        ("~orch==2.1.0", 2, "line 1"),
        ("http://[bad/x-1-py3-none-any.whl", 2, "line 1"),
        ("# nothing", 2, "names no package"),
        ("torch==2.6.0+cu118", 2, "pytorch is not an allowed source"),
        ("torch==9.9", 1, "torch==9.9"),
    ],
)
def test_a_bad_requirements_file_says_what_is_wrong(index, line, status, words):
    result = check(line)
    assert result.status == status
    assert words in result.first["message"]


def test_lock_steps_back_to_a_release_that_links_and_says_so(publish, compiler):
    for version, symbol in {"1.0": DROPPED, "1.1": ADDED, "1.2": NEW_STRING}.items():
        publish(compiler.extension(symbol), version)
    result = lock("--with", "ext").ok()
    assert (result.json["packages"]["torch"], result.json["packages"]["ext"]) == ("2.6.0", "1.1")
    assert "candidate-rejected" in result.causes
    in_process("check").ok()


def test_lock_tries_the_next_torch_for_a_pinned_extension(publish, compiler):
    publish(compiler.extension(DROPPED))
    result = lock("--with", "ext==1.0").ok()
    assert result.json["packages"]["torch"] == "2.5.1"
    assert "after 2.6.0 failed" in result.stdout


def test_lock_writes_nothing_that_check_would_reject(index):
    make_wheel(index.folder, "app", "1", files={"app.py": "import undeclared_module"})
    result = lock("--with", "app")
    assert (result.status, result.causes) == (1, ["package-api-mismatch"])
    assert not Path("pylock.toml").exists()


def test_ptx_raises_a_locks_driver_floor(publish, compiler):
    publish(compiler.extension(KEPT, gpu=["compute_70"]))
    assert lock("--with", "ext").ok().json["min_driver"] == "550.54.14"


def test_a_lock_is_judged_again_for_another_gpu_and_offline(index):
    lock().ok()
    index.shutdown()
    index.server_close()
    in_process("check").ok()
    assert in_process("check", "--gpu", "t4").first["cause"] == "gpu-arch-unsupported"


def test_a_large_wheel_is_read_in_part_unless_the_server_has_no_ranges(index, publish, compiler):
    wheel = publish(compiler.extension(DROPPED), **{"ext/weights.bin": os.urandom(8 << 20)})
    assert in_process("inspect", "ext==1.0").ok().json["libraries"][0]["sass"] == ["sm_80"]
    assert 0 < index.ranged_bytes[wheel.name] < 2 << 20
    assert index.downloads == []

    wheel = publish(compiler.extension(DROPPED), "1.1")
    index.serves_ranges = False
    assert in_process("inspect", "ext==1.1").ok().json["libraries"][0]["sass"] == ["sm_80"]
    assert (Path(os.environ["ENVSMITH_CACHE"]) / "files").exists()


def test_a_wheel_is_inspected_though_its_index_gives_no_hash(index, publish, compiler):
    publish(compiler.extension(KEPT))
    index.hashes = []
    assert in_process("inspect", "ext==1.0").ok().json["libraries"][0]["sass"] == ["sm_80"]


def test_a_ranged_read_outlasts_a_passing_failure_but_not_a_lasting_one(index, publish, compiler):
    index.faults[publish(compiler.extension(KEPT)).name] = [503]
    in_process("inspect", "ext==1.0").ok()
    index.faults[publish(compiler.extension(KEPT), "1.1").name] = [404]
    assert in_process("inspect", "ext==1.1").status == 3


def test_a_damaged_cache_is_made_again(index):
    lock().ok()
    for path in Path(os.environ["ENVSMITH_CACHE"]).glob("facts-*/*"):
        path.write_bytes(path.read_bytes()[:-9])
    in_process("check").ok()


def test_a_damaged_library_fails_and_the_rest_is_judged(publish, compiler):
    publish(compiler.extension(KEPT)[:3000])
    publish(compiler.extension(DROPPED), name="other")
    result = check("torch==2.6.0", "ext==1.0", "other==1.0")
    assert {error["cause"] for error in result.errors} == {"package-damaged", "torch-abi-mismatch"}


def test_inspect_takes_a_wheel_or_a_library(publish, compiler):
    library = compiler.extension(NEW_STRING, gpu=["sm_90a", "sm_100f", "compute_90"])
    Path("_C.so").write_bytes(library)
    for subject in (publish(library), "_C.so"):
        (facts,) = in_process("inspect", subject).ok().json["libraries"]
        assert (facts["sass"], facts["ptx"]) == (["sm_90a", "sm_100"], ["compute_90"])
        assert "sm_100f" in facts["architectures"]
        assert (facts["needs"][0], facts["string_abi"]) == ("libc10.so", "cxx11")
    assert "sm_90a, sm_100f, compute_90" in envsmith("inspect", "_C.so").ok().stdout


def test_a_wheel_cannot_drive_the_terminal(publish, compiler):
    wheel = publish(compiler.extension(KEPT), **{"ext/\x1b]0;title\x07.so": compiler.c10()})
    shown = envsmith("inspect", wheel).ok().stdout
    assert "ext/ ]0;title .so" in shown


def test_inspect_says_which_real_releases_of_torch_have_the_symbols(compiler):
    Path("_C.so").write_bytes(compiler.extension("_ZN3c104impl8GPUTrace13gpuTraceStateE", cuda=11))
    releases = in_process("inspect", "_C.so").ok().json["links_against_torch"]
    assert releases == ["1.13.0", "1.13.1", "2.0.0", "2.0.1"]


@pytest.mark.parametrize("subject", ["absent.whl", "absent==1", "torch==0.1", "only-source", "."])
def test_inspect_refuses_what_is_not_there(index, subject):
    assert in_process("inspect", subject).status == 2


@pytest.fixture
def installed(index, publish, compiler):
    wheels = [*index.folder.glob("torch-2.6.0*"), *index.folder.glob("nvidia_cuda*")]
    return make_environment(Path("env"), wheels=[*wheels, publish(compiler.extension(KEPT))])


def really_imports_torch(site):
    variables = os.environ | {"PYTHONPATH": str(site)}
    done = subprocess.run(
        [sys.executable, "-c", "import torch"], env=variables, capture_output=True
    )
    return done.returncode == 0


@pytest.mark.parametrize(("exports", "status"), [(("cudaMalloc",), 0), (("cudaFree",), 1)])
def test_a_copy_on_the_library_path_shadows_the_wheels(
    installed, compiler, monkeypatch, project, exports, status
):
    assert "cuda-library-conflict" not in in_process("check", "--env", "env").ok().causes
    (project / "libcudart.so.12").write_bytes(compiler.cudart(defines=exports))
    monkeypatch.setenv("LD_LIBRARY_PATH", str(project))
    result = in_process("check", "--env", "env")
    assert (result.status, result.first["cause"]) == (status, "cuda-library-conflict")
    assert "LD_LIBRARY_PATH" in result.first["message"]
    assert really_imports_torch(installed) == (status == 0)


def test_a_conda_environment_needs_no_records_and_has_libraries_of_its_own(installed):
    Path("env/conda-meta").mkdir()
    Path("env/lib/python3.1").symlink_to(installed.parent.name)
    (installed / "nvidia/cuda_runtime/lib/libcudart.so.12").rename("env/lib/libcudart.so.12")
    for record in installed.glob("*.dist-info/RECORD"):
        record.unlink()
    assert in_process("check", "--env", "env").ok().verdicts == {"ext/_C.so": "unproven"}


def test_a_torch_without_cuda_is_the_first_finding(installed):
    (installed / "torch/version.py").write_text("cuda = None\n")
    assert in_process("check", "--env", "env", "--gpu", "a100").first["cause"] == "cpu-only-torch"


def test_releases_that_were_not_measured_together_are_named(index, tmp_path, monkeypatch, capsys):
    known = measured(tmp_path, pair("transformers 4.49.0 4.51.3", "peft 0.13.2", trainer_lora="T."))
    monkeypatch.setattr(MeasuredMatrix, "pairs", property(lambda _, pairs=known.pairs: pairs))
    for version, is_named in (("4.49.0", False), ("4.51.3", True)):
        Path("in.txt").write_text(f"transformers=={version}\npeft==0.13.2")
        assert invoke(["check", "-r", "in.txt"]) == 0
        line = f"not seen transformers {version} with peft 0.13.2; --run would try them"
        assert (line in capsys.readouterr().out) == is_named


def test_a_folder_that_is_no_environment_is_bad_input():
    assert in_process("check", "--env", ".").status == 2
    assert in_process("check", "--env", "absent").status == 2
    assert in_process("check").status == 2


def test_an_image_and_its_base_are_read_without_being_run(
    publish, compiler, base, engine, knows_base
):
    knows_base()
    libm = compiler.library("libstdc++.so.6", ["future"], version="GLIBCXX_3.4.99")
    publish(compiler.extension(KEPT), requires=["torch==2.6.0"])
    publish(compiler.library("_C.so", calls=["future"], against=[libm]), name="modern")
    assert "glibc-too-old" in lock("--with", "modern").ok().causes
    assert lock("--with", "modern", "--base", base).errors[0]["cause"] == "glibc-too-old"

    Path("pylock.toml").unlink()
    lock("--with", "ext", "--base", base).ok()
    assert read_lock(Path("pylock.toml")).base.location == "engine"
    image = in_process("build", "--into", "image").ok().json["image"]
    try:
        Path("pylock.toml").rename("pylock.kept.toml")
        assert in_process("check", "--image", image).ok().verdicts == {"ext/_C.so": "matches"}
        assert in_process("check", "--image", image, "--gpu", "t4").status == 1
    finally:
        engine.api.remove_image(image)
    layout = in_process("build", "pylock.kept.toml", "--oci", "out").ok().json["image"]
    assert in_process("check", "--image", layout).ok().verdicts == {"ext/_C.so": "matches"}


def test_a_library_that_nothing_loads_fails_no_set(index, compiler):
    broken = compiler.library("_speed.so", calls=["absent"])
    files = {"opt/__init__.py": "", "opt/_speed.so": broken, "opt/tests/cut.so": broken[:900]}
    make_wheel(index.folder, "opt", "1", files=files)
    make_wheel(index.folder, "top", "1", ["opt"], {"top.py": ""})
    make_wheel(index.folder, "top", "2", ["opt"], {"top.py": "import opt"})
    assert check("top==1").ok().causes == []
    assert [error["file"] for error in check("top==2", "opt==1").errors] == ["opt/_speed.so"]


def test_a_package_may_count_on_another_to_have_loaded_a_library(index, compiler):
    core = compiler.library("libcore.so", ["f"])
    make_wheel(index.folder, "core", "1", files={"core/libcore.so": core})
    plugins = {
        "by_soname": compiler.library("_p.so", calls=["f"], against=[core]),
        "by_symbol": compiler.library("_p.so", calls=["f"]),
    }
    for name, library in plugins.items():
        make_wheel(index.folder, name, "1", ["core"], {f"{name}/_p.so": library})
    assert check("by_soname==1", "by_symbol==1").ok().causes == []


def test_an_extension_is_unproven_beside_a_torch_that_was_not_read(publish, compiler):
    publish(compiler.extension(KEPT))
    result = check("torch @ file:///croot/pytorch/work", "ext==1.0").ok()
    assert result.verdicts == {"ext/_C.so": "unproven"}


def test_a_pin_that_is_not_on_the_index_hides_no_other_fault(publish, compiler):
    publish(compiler.extension(DROPPED))
    result = check("not-on-the-index==1", "torch==2.6.0", "ext==1.0")
    assert [error["cause"] for error in result.errors] == [
        "torch-abi-mismatch",
        "requirement-conflict",
    ]


def test_a_wheels_url_may_hold_credentials_which_are_never_shown(index, compiler, tmp_path):
    folder = tmp_path / "private"
    folder.mkdir()
    wheel = make_wheel(folder, "mine", "1", files={"mine/_C.so": compiler.extension(DROPPED)})
    with Index(folder) as private:
        private.password = "sesame"
        url = f"http://user:sesame@{private.address}/files/{wheel.name}"
        results = [check("torch==2.6.0", url), check(f"-r {url}"), in_process("inspect", url)]
    assert [result.status for result in results] == [1, 2, 2]
    assert not any("sesame" in result.stdout + result.stderr for result in results)


def test_a_stale_record_of_a_package_hides_none_of_its_files():
    packages = [
        ("lib", "1.0", [], {"lib/__init__.py": ""}),
        ("lib", "2.0", [], {"lib/__init__.py": "", "lib/new.py": ""}),
        ("app", "1", [], {"app.py": "import lib.new"}),
    ]
    make_environment(Path("env"), packages)
    assert in_process("check", "--env", "env").ok().causes == ["package-damaged"]


@pytest.mark.parametrize("damage", [lambda d: d[:-200], lambda d: d[:200] + bytes(50) + d[250:]])
@pytest.mark.parametrize("is_local", [True, False])
def test_a_damaged_wheel_is_called_that(publish, compiler, damage, is_local):
    wheel = publish(compiler.extension(KEPT))
    wheel.write_bytes(damage(wheel.read_bytes()))
    result = check(str(wheel) if is_local else "ext==1.0")
    assert (result.status, result.first["cause"]) == (1, "package-damaged"), result.stdout


def test_an_unlisted_package_is_not_blamed_where_it_hides_a_fault_of_the_pins(index):
    for version, text in {"1": "a = 1", "2": ""}.items():
        make_wheel(index.folder, "base", version, files={"base.py": text})
    make_wheel(index.folder, "pinned", "1", files={"pinned.py": ""})
    files = {"app.py": "from base import a\nfrom pinned import b"}
    make_wheel(index.folder, "app", "1", ["base"], files)
    assert [error["packages"] for error in check("app==1", "pinned==1").errors] == [
        ["app", "pinned"]
    ]
