"""datasets, which leans on fsspec, pyarrow, pandas, numpy and the Hub's client."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from .compare import wrong_result
from .outcome import Outcome, passed
from .plan import Plan
from .tiny_files import INSTRUCTIONS, sums, write_model_and_data


def check_loading(_: Plan) -> Outcome:
    import datasets

    write_model_and_data()
    rows = datasets.load_dataset("json", data_files=INSTRUCTIONS, split="train")
    rows.map(_encoded).save_to_disk("saved")
    Path("folder").mkdir()
    datasets.load_from_disk("saved").to_parquet("folder/train.parquet")
    loaded = datasets.load_dataset("folder", split="train")
    if list(loaded["output"]) != [right for _, right, _ in sums()]:
        message = f"{len(rows)} rows were saved, and the {len(loaded)} that were loaded differ"
        raise wrong_result(message, "datasets")
    return passed("JSON and Parquet files load, and rows are mapped and saved")


def check_formats(_: Plan) -> Outcome:
    import datasets

    rows = datasets.Dataset.from_list([{"output": right} for _, right, _ in sums()]).map(_encoded)
    for kind in ("torch", "numpy"):
        if rows.with_format(kind)[0]["ids"].tolist() != rows[0]["ids"]:
            raise wrong_result(f"a row changed in the {kind} format", "datasets")
    return passed("rows come as tensors and as arrays")


def _encoded(row: dict[str, Any]) -> dict[str, Any]:
    return {"ids": list(row["output"].encode())}
