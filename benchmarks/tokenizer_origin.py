"""Encode texts with each of seven real tokenizers, and ask of each whether it made those ids.

    python benchmarks/tokenizer_origin.py

Ids beyond the asking tokenizer's vocabulary are dropped first, so only their origin can tell. The
texts are Debian's licences, Python's library, and the translated messages in /usr/share/locale.
"""

import gettext
import random
import re
import sysconfig
from collections import Counter
from contextlib import suppress
from pathlib import Path

from envsmith.job.model_files import ModelFiles
from envsmith.preflight.scan import Sample
from envsmith.preflight.tokenizer import read_tokenizer
from envsmith.preflight.tokenizer_origin import check_origin

NAMES = (
    *("openai-community/gpt2", "google-t5/t5-small", "google-bert/bert-base-uncased"),
    *("google-bert/bert-base-cased", "FacebookAI/roberta-base", "FacebookAI/xlm-roberta-base"),
    "HuggingFaceTB/SmolLM2-135M-Instruct",
)
WORDS = (100, 1000, 20_000)


def paragraphs(paths):
    return [
        part for path in paths for part in re.split(r"\n\n", path.read_text()) if len(part) > 60
    ]


def messages(language):
    texts = []
    for path in sorted(Path("/usr/share/locale", language).rglob("*.mo")):
        with path.open("rb") as stream, suppress(ValueError, IndexError):
            texts += gettext.GNUTranslations(stream)._catalog.values()
    return [text for text in texts if len(text) > 30]


def corpora():
    prose = paragraphs(sorted(Path("/usr/share/common-licenses").iterdir()))
    numbers = random.Random(0)
    sums = [(numbers.randrange(9999), numbers.randrange(9999)) for _ in range(5000)]
    return {
        "English": [" ".join(text.split()) for text in prose],
        "code": paragraphs(sorted(Path(sysconfig.get_path("stdlib")).glob("[a-d]*.py"))),
        "sums": [f"Q: {a} + {b} = ? A: {a + b}." for a, b in sums],
        **{language: messages(language) for language in ("de", "ru", "zh_CN")},
    }


def rows_of(texts, words):
    texts = random.Random(words).sample(texts, len(texts))
    while texts and words > 0:
        words -= len(texts[-1]) // 6
        yield texts.pop()


def encoded(text, tokenizer):
    """As a prompt and its answer are: apart, and then joined."""
    prompt, space, answer = text.rpartition(" ") if len(text) % 2 else ("", "", text)
    return tokenizer.encode(prompt + space) + tokenizer.encode(answer)


def main():
    tokenizers = {name: read_tokenizer(ModelFiles.named(name)) for name in NAMES}
    texts = {name: rows for name, rows in corpora().items() if rows}
    for words in WORDS:
        counts = Counter()
        for corpus, rows in texts.items():
            for maker, made_by in tokenizers.items():
                ids = [encoded(text, made_by) for text in rows_of(rows, words)]
                for asker, tokenizer in tokenizers.items():
                    fitting = ([id_ for id_ in row if id_ < tokenizer.size][:256] for row in ids)
                    samples = [Sample(Path("data"), 0, row, False, None) for row in fitting]
                    findings, unchecked = check_origin(samples, tokenizer)
                    verdict = "reported" if findings else "unchecked" if unchecked else "passed"
                    is_own = maker == asker
                    counts["own" if is_own else "foreign", verdict] += 1
                    if verdict == ("reported" if is_own else "passed"):
                        print(f"  {corpus}, {maker} into {asker}: {verdict}")
        print(f"about {words} words: {dict(sorted(counts.items()))}")


if __name__ == "__main__":
    main()
