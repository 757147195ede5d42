"""With the real tokenizers of GPT-2 and T5, from the hub or its cache."""

import json
import pydoc_data.topics
import re
import shutil
from pathlib import Path

import pytest

from envsmith.errors import EnvsmithError
from envsmith.job.model_files import ModelFiles
from envsmith.preflight.tokenizer import read_tokenizer
from envsmith.preflight.tokenizer_origin import round_trip
from tests.support.commands import unavailable
from tests.support.jobs import jsonl, model, preflight

GPT2, T5 = "openai-community/gpt2", "google-t5/t5-small"
PROSE = [
    " ".join(part.split())
    for topic in pydoc_data.topics.topics.values()
    for part in topic.split("\n\n")
    if len(part) > 200 and not re.search(r"[{<|=]|   ", part)
][:400]
SENTENCES = [
    "The cat sat on the mat.",
    "She went to the market to buy some bread and milk.",
    "It is a good day for a walk in the park.",
    "We will meet at the station at five.",
    "He said that the work was not done yet.",
]


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    names = {
        GPT2: ("tokenizer.json", "vocab.json", "merges.txt"),
        T5: ("tokenizer.json", "spiece.model"),
    }
    made = {name: tmp_path_factory.mktemp("model") for name in names}
    try:
        for name, files in names.items():
            for file in ("config.json", *files):
                shutil.copy(ModelFiles(name).file(file), made[name] / file)
    except EnvsmithError as error:
        unavailable(str(error))
    return made


@pytest.fixture(scope="module")
def encode(folders):
    tokenizers = {name: read_tokenizer(ModelFiles(str(folder))) for name, folder in folders.items()}
    return lambda name, texts: [
        tokenizers[name].encode(t) + list(tokenizers[name].frame) for t in texts
    ]


def fitting(rows):
    return [[id_ for id_ in row if id_ < 32100] for row in rows]


def test_data_for_a_model_with_a_larger_vocabulary(encode):
    rows = encode(GPT2, PROSE)
    row, id_ = next((n, id_) for n, ids in enumerate(rows) for id_ in ids if id_ >= 32128)
    command = f"torchrun --nproc_per_node 8 run.py --model_id {T5} --dataset_path data.jsonl"
    jsonl(rows)
    result = preflight(command=command)
    assert (result.status, result.causes) == (1, ["token-out-of-range", "tokenizer-mismatch"])
    assert re.match(rf"row {row}, .* is {id_}, .* 32128 rows", result.first["message"])
    assert result.first["kind"] == "data"
    jsonl(encode(T5, PROSE))
    assert preflight(command=command).ok().causes == []


@pytest.mark.parametrize("texts", [PROSE, SENTENCES], ids=["prose", "five sentences"])
@pytest.mark.parametrize(("maker", "user"), [(GPT2, T5), (T5, GPT2)])
def test_another_tokenizers_ids_are_found_though_they_fit(folders, encode, maker, user, texts):
    result = preflight("--model", folders[user], "--data", jsonl(fitting(encode(maker, texts))))
    assert (result.status, result.causes) == (1, ["tokenizer-mismatch"])
    assert (
        preflight("--model", folders[user], "--data", jsonl(encode(user, texts))).ok().causes == []
    )


def test_one_sentence_is_a_doubt_unless_its_text_is_there(folders, encode):
    text = "Dogs chase red balls quickly"
    [ids] = encode(GPT2, [text])
    result = preflight("--model", folders[T5], "--data", jsonl([ids])).ok()
    assert "no sampled row has the </s>" in result.first["message"]
    assert (
        preflight(
            "--model", folders[T5], "--data", jsonl([{"input_ids": ids, "text": text}])
        ).status
        == 1
    )
    result = preflight("--model", folders[GPT2], "--data", jsonl([ids])).ok()
    assert any("too few" in reason for reason in result.json["unchecked"])


@pytest.mark.parametrize("name", [GPT2, T5])
def test_templates_seams_padding_and_packing_are_no_mismatch(folders, encode, name):
    prompts = encode(name, [f"### Instruction:\n{text[:90]}\n\n### Response: " for text in PROSE])
    rows = [
        [0] * 300 + prompt[:-1] + answer
        for prompt, answer in zip(prompts, encode(name, PROSE), strict=True)
    ]
    ids = [id_ for row in encode(name, PROSE) for id_ in row]
    for data in (rows, [ids[start : start + 64] for start in range(0, len(ids), 64)]):
        result = preflight(
            "--model", folders[name], "--data", jsonl([row[:1024] for row in data])
        ).ok()
        assert result.causes == []
        assert not any("tokenizer" in reason for reason in result.json["unchecked"])


def test_a_word_that_packing_cuts_is_no_change(folders, encode):
    ids = [id_ for row in encode(T5, PROSE) for id_ in row]
    windows = [ids[start : start + 64] for start in range(0, len(ids), 64)]
    trip = round_trip(windows, read_tokenizer(ModelFiles(str(folders[T5]))))
    assert trip.changes < trip.changes_if_shuffled / 15


def test_stale_labels_are_found_and_an_unrelated_text_is_not_believed(folders, encode):
    own, foreign = encode(T5, PROSE), fitting(encode(GPT2, PROSE))
    rows = [{"input_ids": ids, "text": "Quarterly zebra sightings report"} for ids in own]
    assert preflight("--model", folders[T5], "--data", jsonl(rows)).ok().causes == []
    rows = [{"input_ids": a, "labels": b} for a, b in zip(own, foreign, strict=True)]
    assert (
        preflight("--model", folders[T5], "--data", jsonl(rows))
        .first["message"]
        .startswith("the labels")
    )


def test_one_stale_file_among_good_ones(folders, encode):
    Path("data").mkdir()
    for name, maker in (("a", GPT2), ("b", T5), ("c", GPT2)):
        jsonl(encode(maker, PROSE), f"data/{name}.jsonl")
    assert preflight("--model", folders[GPT2], "--data", "data").first["file"] == "data/b.jsonl"


@pytest.mark.parametrize(("maker", "user"), [(GPT2, T5), (T5, GPT2)])
def test_older_tokenizer_files_serve_too(folders, encode, maker, user):
    shutil.copytree(folders[user], "model", ignore=shutil.ignore_patterns("tokenizer.json"))
    assert preflight("--model", "model", "--data", jsonl(encode(user, PROSE))).ok().causes == []
    assert preflight("--model", "model", "--data", jsonl(fitting(encode(maker, PROSE)))).status == 1


def test_a_tokenizer_that_is_named_or_saved_with_the_data_is_compared(folders):
    assert preflight("--model", folders[GPT2], "--tokenizer", folders[T5]).causes == [
        "tokenizer-mismatch"
    ]
    Path("data").mkdir()
    jsonl([[1, 2]], "data/train.jsonl")
    shutil.copy(folders[T5] / "tokenizer.json", "data")
    assert (
        "saved with the data"
        in preflight("--model", folders[GPT2], "--data", "data").first["message"]
    )
    assert preflight("--model", folders[T5], "--data", "data").ok().causes == []


def test_a_pad_token_needs_a_row(folders):
    shutil.copytree(folders[GPT2], "model")
    Path("model/tokenizer_config.json").write_text(json.dumps({"pad_token": "[PAD]"}))
    data = jsonl([[1, 50257]])
    result = preflight("--model", "model", "--data", data)
    assert "the pad token '[PAD]' has id 50257" in result.first["message"]
    assert all("resize_token_embeddings" in found["fix"] for found in result.errors)
    Path("train.py").write_text("# model.resize_token_embeddings(len(tokenizer))")
    assert preflight("--model", "model", "--data", data, command="python train.py").status == 1
    Path("train.py").write_text("model.resize_token_embeddings(len(tokenizer))")
    preflight("--model", "model", "--data", data, command="python train.py").ok()
    preflight("--model", "model", "--data", data, "--embedding-size", "50304").ok()
    Path("train.py").write_text('tokenizer.add_special_tokens({"pad_token": "[PAD]"})')
    assert (
        "the script adds"
        in preflight("--model", folders[GPT2], command="python train.py").first["message"]
    )


def test_a_models_own_code_is_never_run():
    model(auto_map={"AutoConfig": "code.Config", "AutoTokenizer": ["code.Tokenizer", None]})
    Path("model/code.py").write_text("open('ran', 'w')")
    result = preflight("--model", "model", "--data", jsonl([[1, 2]])).ok()
    assert any("the tokenizer" in reason for reason in result.json["unchecked"])
    assert not Path("ran").exists()
