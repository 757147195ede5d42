"""All that preflight is given is either read, or listed as not checked."""

import json
import os
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest

from tests.support.jobs import SMALL, jsonl, model, preflight

GOOD, BAD = [1, 4], [1, 40000]
TRAIN = "python train.py --model_name_or_path model"


def check(data, **config):
    return preflight("--model", model(**config), "--data", data)


def rows_at(name, *rows):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    return jsonl(rows, name)


def about_the_data(result):
    return [line for line in result.json["unchecked"] if not line.startswith(("the tok", "sett"))]


def on_a_t4(*command):
    model(**SMALL)
    for name in ("prep.py", "train.py"):
        Path(name).touch()
    return preflight("--gpu", "t4", "--", *command)


@pytest.mark.parametrize("name", ["d", "d/**/*.jsonl", "d/*/*.jsonl", "d/**", "d/**.jsonl"])
def test_a_linked_folder_is_read_once(name):
    rows_at("d/validation/a.jsonl", GOOD)
    rows_at("elsewhere/a.jsonl", BAD)
    Path("d/train").symlink_to("../elsewhere")
    Path("d/twice").symlink_to("../elsewhere")
    result = check(name)
    assert (result.status, result.first["file"]) == (1, "d/train/a.jsonl")
    assert (result.json["data"]["files"], about_the_data(result)) == (2, [])


@pytest.mark.parametrize("depth", [0, 2, 40])
def test_two_stars_stand_for_any_depth(depth):
    rows_at("d/one/a.jsonl", GOOD)
    rows_at("d/" + "x/" * depth + "b.jsonl", BAD)
    rows_at("d/one/c.json", BAD)
    result = check(str(Path("d/**/*.jsonl").absolute()))
    assert (result.status, result.json["data"]["files"]) == (1, 2)


@pytest.mark.parametrize("name", ["d", "d/**/*.jsonl"])
def test_what_is_not_entered_is_listed(name, monkeypatch):
    for folder in ("d", "d/locked", "d/.old", "d/.git", "beside"):
        rows_at(f"{folder}/a.jsonl", GOOD if folder == "d" else BAD)
    links = {"self": ".", "up": "..", "unmounted": "/no/such/disk", "knot": "knot"}
    for link, target in links.items():
        Path("d", link).symlink_to(target)

    def refusing(real):  # Root may list any folder.
        def listed(path="."):
            if str(path) == "d/locked":
                raise PermissionError(13, "Permission denied", path)
            return real(path)

        return listed

    for function in ("listdir", "scandir"):
        monkeypatch.setattr(os, function, refusing(getattr(os, function)))
    result = check(name).ok()
    assert (result.json["data"]["files"], len(about_the_data(result))) == (1, 6)
    assert {line.partition(":")[0] for line in about_the_data(result)} == {
        *(f"the link d/{link}" for link in links),
        *("d/locked", "d/.old"),
    }


def test_a_saved_datasets_list_hides_only_its_caches():
    for name in ("listed.jsonl", "added.jsonl", "cache-1.arrow"):
        rows_at(f"d/{name}", GOOD)
    listed = [{"filename": "listed.jsonl"}, {"filename": "lost.arrow"}]
    Path("d/state.json").write_text(json.dumps({"_data_files": listed}))
    assert about_the_data(check("d")) == [
        "d/added.jsonl: state.json does not list it",
        "d/lost.arrow: state.json lists it, and it is missing",
    ]


@pytest.mark.parametrize("indent", [None, 1])
@pytest.mark.parametrize(
    ("document", "place", "rows"),
    [
        (
            {
                "train": {"input_ids": [GOOD]},
                "test": [{"input_ids": GOOD}],
                "val": {"input_ids": [BAD]},
            },
            "row 0, position 1 of input_ids in a.json, under val",
            3,
        ),
        (
            {"v1.0": {"a": [{"input_ids": GOOD}], "b": [{"input_ids": GOOD}, {"input_ids": BAD}]}},
            "row 1, position 1 of input_ids in a.json, under v1.0.b",
            3,
        ),
        (
            {"first": {"input_ids": GOOD}, "second": {"input_ids": BAD}},
            "row 1, position 1 of input_ids in a.json",
            2,
        ),
        (
            {"messages": [{"role": "user", "content": "hi"}], "input_ids": BAD},
            "row 0, position 1 of input_ids in a.json",
            1,
        ),
        (
            {"labels": [GOOD, GOOD], "attention_mask": [[1]], "input_ids": [None, BAD]},
            "row 1, position 1 of input_ids in a.json",
            2,
        ),
    ],
)
def test_ids_are_found_wherever_a_document_has_them(document, place, rows, indent):
    Path("a.json").write_text(json.dumps(document, indent=indent) + "\n")
    result = check("a.json")
    assert result.first["evidence"] == [place]
    assert (result.json["data"]["rows"], about_the_data(result)) == (rows, [])


def table_at(path, row):
    table = pa.Table.from_pylist([row])
    if path.endswith(".parquet"):
        return pa.parquet.write_table(table, path)
    with open(path, "ab") as file, pa.ipc.new_stream(file, table.schema) as writer:
        return writer.write_table(table)


def torch_file_at(path, value):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("a/data.pkl", pickle.dumps(value))


WRITERS = {
    "a.jsonl": lambda path, row: jsonl([{"input_ids": GOOD}, row], path),
    "a.json": lambda path, row: Path(path).write_text(json.dumps([row], indent=1)),
    "a.arrow": table_at,
    "a.parquet": table_at,
    "a.npz": lambda path, row: np.savez(path, **{key: [value] for key, value in row.items()}),
    "columns.pt": lambda path, row: torch_file_at(path, {k: [v] for k, v in row.items()}),
    "rows.pt": lambda path, row: torch_file_at(path, [row]),
}


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize(
    ("row", "words"),
    [
        ({"input_ids": GOOD, "attention_mask": GOOD, "answer": BAD}, "answer, whose numbers"),
        ({"input_ids": GOOD, "turns": [{"input_ids": BAD}]}, "turns, whose numbers"),
        ({"text": "not yet encoded", "labels": GOOD}, "rows that have no input_ids"),
    ],
)
def test_a_column_that_may_hold_ids_is_listed(name, row, words):
    WRITERS[name](name, row)
    (line,) = about_the_data(check(name).ok())
    assert line.startswith(f"in {name}, {words}")


@pytest.mark.parametrize(
    ("split", "words"),
    [([BAD], "val, whose numbers"), ([{"text": "a"}], "under val, rows"), (["a"], "columns: val")],
)
def test_a_split_that_is_not_read_is_listed(split, words):
    Path("a.json").write_text(json.dumps({"v": 1, "train": [{"input_ids": GOOD}], "val": split}))
    assert words in str(about_the_data(check("a.json").ok()))


def test_what_was_appended_to_a_file_is_not_lost():
    with open("a.npy", "wb") as file:
        for row in (GOOD, BAD):
            np.save(file, [row])
            table_at("a.arrow", {"input_ids": row})
    assert check("a.npy").first["evidence"] == ["row 1, position 1 of input_ids in a.npy"]
    assert "the rest of a.arrow" in about_the_data(check("a.arrow"))[0]


def test_a_limit_is_applied_or_said_to_be_unknown():
    data = jsonl([{"input_ids": BAD, "labels": GOOD}])
    assert preflight("--data", data, "--embedding-size", "32000").causes == ["token-out-of-range"]
    tagger = {"architectures": ["XForTokenClassification"], "max_position_embeddings": None}
    labels, lengths = about_the_data(check(data, vocab_size=50000, **tagger).ok())
    assert ("no classes" in labels, "positions" in lengths) == (True, True)


@pytest.mark.parametrize(
    "line",
    [
        *(f"python prep.py --out d{joint}{TRAIN} --bf16" for joint in (" && ", ";", "|", "\n")),
        f"{TRAIN} --fp16 --learning_rate 1 > 'a b.log' 2>&1 || {TRAIN} --bf16",
        f"{TRAIN} > log --bf16  # --bf16 False",
        f"{TRAIN} --separator ';' \\\n  --bf16",
        f"pip install accelerate && srun bash -c '{TRAIN} --bf16'",
        f"FLAGS='--seed 1 --bf16'; {TRAIN} $FLAGS",
        f"ACCELERATE_MIXED_PRECISION=bf16 {TRAIN}",
        f"export ACCELERATE_MIXED_PRECISION=bf16; python prep.py --batch_size all; {TRAIN}",
        f"P=bf16; env ACCELERATE_MIXED_PRECISION=$P {TRAIN}",
        f"srun --export=ALL,ACCELERATE_MIXED_PRECISION=bf16 {TRAIN}",
    ],
)
def test_bf16_is_seen_anywhere_in_a_line(line):
    result = on_a_t4(line)
    assert (result.status, result.causes) == (1, ["dtype-unsupported"])
    assert result.json["model"]["name"] == "model"


@pytest.mark.parametrize(
    "line",
    [
        f"ACCELERATE_MIXED_PRECISION=bf16 {TRAIN} --fp16",
        f"ACCELERATE_MIXED_PRECISION=bf16 echo; {TRAIN}",
        f"ACCELERATE_MIXED_PRECISION=bf16; {TRAIN}",
        f"(export ACCELERATE_MIXED_PRECISION=bf16); {TRAIN}",
        "ACCELERATE_MIXED_PRECISION=bf16 accelerate launch train.py",
    ],
)
def test_a_variable_that_the_job_does_not_get_is_no_fault(line):
    assert on_a_t4(line).ok().causes == []


def test_words_that_the_users_shell_split_and_its_variables_count(monkeypatch):
    assert on_a_t4("python", "prep.py", "&&", *TRAIN.split(), "--bf16").status == 1
    monkeypatch.setenv("ACCELERATE_MIXED_PRECISION", "bf16")
    assert on_a_t4(*TRAIN.split()).status == 1


def test_variables_turn_sharding_on():
    variables = "ACCELERATE_USE_DEEPSPEED=true ACCELERATE_DEEPSPEED_ZERO_STAGE=3"
    assert on_a_t4(f"{variables} {TRAIN} --load_in_8bit").causes == ["zero3-quantization"]


def test_each_job_that_trains_has_its_data_checked_from_its_own_folder():
    rows_at("a.jsonl", GOOD)
    rows_at("second/a.jsonl", BAD)
    model("second/model", **SMALL)
    job = f"{TRAIN} --learning_rate 1 --data_path '*.jsonl'"
    result = on_a_t4(f"(cd second && {job}); {job}; python prep.py --model_name_or_path model")
    (error,) = result.errors
    assert error["message"].startswith(
        "train.py (job 1): row 0, position 1 of input_ids in second/"
    )
    assert result.json["unchecked"][-1].startswith("prep.py: its model, data and memory")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        (f"source env.sh && {TRAIN}", "the command `source`"),
        (f"{TRAIN}; ./more.sh --bf16", "the command `./more.sh`"),
        (f"cd /no/such/folder && {TRAIN}", "/no/such/folder"),
        (f"USE_BF16=1 NCCL_DEBUG=INFO {TRAIN}", "does not understand: USE_BF16"),
        (f"{TRAIN} --seed 1 $MORE", "$MORE"),
        (f"{TRAIN} --seed 1 $(cat flags)", "$(cat flags)"),
        ("python train.py @flags.txt", "@flags.txt"),
        (f"{TRAIN} --mixed_precision bf61", "--mixed_precision"),
        (f"{TRAIN} --config model", "model, which --config names"),
        ("python -m absent.train", "the code of `absent.train`"),
    ],
)
def test_what_a_line_hides_is_listed(line, words):
    unchecked = str(on_a_t4(line).ok().json["unchecked"])
    assert (words in unchecked, "NCCL" in unchecked) == (True, False)


def test_a_projects_modules_are_read_or_listed():
    Path("app/parts").mkdir(parents=True)
    Path("app/run.py").write_text("from .parts import settings\nimport app.broken")
    Path("app/broken.py").write_text("print 'old'")
    Path("app/parts/settings.py").write_text("Arguments(bf16=True)")
    result = on_a_t4("python -m app.run")
    assert result.causes == ["dtype-unsupported"]
    assert result.json["unchecked"][0].startswith("app/broken.py, which app/run.py imports")
    Path("many.py").write_text("".join(f"import m{n}\n" for n in range(14)))
    for n in range(14):
        Path(f"m{n}.py").touch()
    assert on_a_t4("python many.py").json["unchecked"][0].startswith("3 more of the modules")


def test_a_script_is_decoded_as_python_decodes_it():
    source = "# coding: shift_jis\nArguments(run_name='\u8868', bf16=True)"
    Path("t.py").write_bytes(source.encode("shift_jis"))
    assert on_a_t4("python t.py").causes == ["dtype-unsupported"]


@pytest.mark.parametrize("name", ["ds.json", "ds.hjson", "ds_config"])
def test_a_deepspeed_config_is_hjson(name):
    Path(name).write_text("{\n  // why\n  bf16: {enabled: true}\n  fp16: {\n enabled: auto\n}\n}")
    assert on_a_t4(f"{TRAIN} --deepspeed {name}").causes == ["dtype-unsupported"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('{\n"a": 1,\n"b" 2}', "ds.json is not JSON at line 3"),
        ('{"a": 1 /* open', "still open"),
        ('{"a": 1e999}', "too large"),
        ("", "holds no settings"),
        ('{"a":' * 21 + "1" + "}" * 21, "more than 20 deep"),
    ],
)
def test_a_bad_deepspeed_config_is_named(text, words):
    Path("ds.json").write_text(text)
    result = preflight("--config", "ds.json")
    assert (result.status, words in result.first["message"]) == (2, True)
