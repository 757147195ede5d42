"""A package that transformers would pass over is reported, with the reason that it hides."""

import json
import sys
from pathlib import Path

import pytest

from tests.support.probe import beside_the_probe

_ASK = """
import json
from probe import plan, slow_paths
found = slow_paths.slow_paths("flash-linear-attention", "fla", plan.Plan())
print(json.dumps([[p.cause, p.severity, p.message.partition("slow path: ")[2]] for p in found]))
"""
_QUESTION, _RULE = "transformers/utils/import_utils.py", "fla/ops/rule.py"
_FILES = {
    "transformers/__init__.py": "",
    "transformers/integrations/hub_kernels.py": "_KERNELS_INTERNAL_PATH_MAPPINGS = "
    "{'chunk': 'ops.rule'}",
    "transformers/models/a/modeling_a.py": 'use_kernel_func_from_hub_with_fallback("chunk", "fla")',
    _QUESTION: "def is_flash_linear_attention_available(): return True",
    "fla/__init__.py": "",
    _RULE: "def chunk(): ...",
}


@pytest.mark.parametrize(
    ("changes", "reasons"),
    [
        ({}, []),
        ({_RULE: "raise ValueError('no such key')"}, ["ValueError: no such key"]),
        ({_RULE: ""}, ["fla.ops.rule has no chunk"]),
        (
            {_QUESTION: _FILES[_QUESTION].replace("True", "False")},
            ["its is_flash_linear_attention_available() refuses this release"],
        ),
    ],
)
def test_the_hidden_reason_is_a_warning(changes, reasons):
    for name, text in (_FILES | changes).items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    found = json.loads(beside_the_probe(sys.prefix, _ASK))
    assert found == [["slow-path", "warning", reason] for reason in reasons]
