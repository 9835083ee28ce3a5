"""WordNet's nouns as sentence embeddings, with two sets of labels."""

from itertools import groupby
from typing import NamedTuple

import numpy as np

ENCODER = "Xenova/all-MiniLM-L6-v2"
BRANCH_SIZE = 100  # nouns
BATCH = 64  # texts


class Noun(NamedTuple):
    """One line of WordNet's data.noun."""

    key: str
    topic: int
    hypernym: str | None
    definition: str

    @classmethod
    def parse(cls, line: str) -> "Noun":
        """Read a line."""
        record, definition = line.split(" | ", 1)
        words = record.split()
        pointers = (words[i + 1] for i, word in enumerate(words) if word in {"@", "@i"})
        return cls(words[0], int(words[1]), next(pointers, None), definition.strip())


def branches(nouns: list[Noun]) -> list[str]:
    """Cut the hypernym tree into the lowest subtrees of enough nouns, and name each noun's."""
    children: dict[str | None, list[str]] = {}
    for noun in nouns:
        children.setdefault(noun.hypernym, []).append(noun.key)
    branch_of: dict[str, str] = {}

    def unclaimed(key: str) -> list[str]:
        members = [key, *(k for child in children.get(key, []) for k in unclaimed(child))]
        if len(members) < BRANCH_SIZE:
            return members
        branch_of.update(dict.fromkeys(members, key))
        return []

    for root in children[None]:
        unclaimed(root)
    return [branch_of.get(noun.key, "") for noun in nouns]


def embed(texts: list[str]) -> np.ndarray:
    """Return the mean of each text's token vectors, in float32."""
    import onnxruntime
    import tokenizers
    from huggingface_hub import hf_hub_download

    splitter = tokenizers.Tokenizer.from_file(hf_hub_download(ENCODER, "tokenizer.json"))
    splitter.no_padding()
    encoder = onnxruntime.InferenceSession(hf_hub_download(ENCODER, "onnx/model.onnx"))
    tokens = [encoding.ids for encoding in splitter.encode_batch(texts)]
    by_length = sorted(range(len(texts)), key=lambda row: len(tokens[row]))
    vectors: dict[int, np.ndarray] = {}
    for _, group in groupby(by_length, lambda row: len(tokens[row])):  # so that none is padded
        rows = list(group)
        for first in range(0, len(rows), BATCH):
            ids = np.array([tokens[row] for row in rows[first : first + BATCH]])
            feed = {
                "input_ids": ids,
                "attention_mask": np.ones_like(ids),
                "token_type_ids": np.zeros_like(ids),
            }
            vectors.update(zip(rows[first:], encoder.run(None, feed)[0].mean(1), strict=False))
    return np.array([vectors[row] for row in range(len(texts))])
