"""Fashion-MNIST (Xiao, Rasul and Vollgraf, 2017) and WordNet 3.0 (Princeton University).

Both come from Debian's packages, or from the folders that FASHION_MNIST and WNSEARCHDIR name.
"""

import gzip
import os
import re
from collections.abc import Callable
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import MultiLabelBinarizer

ENCODER, N_EMBEDDED = "Xenova/all-MiniLM-L6-v2", 30_000


class Missing(Exception):
    """Its message says what to install."""


def _file(variable, default, name, package):
    path = Path(os.environ.get(variable, default)) / name
    if not path.exists():
        raise Missing(f"run `apt-get install {package}`, or set {variable} to its folder")
    return path


def _idx(name, header):
    folder, package = "/usr/share/datasets/fashion-mnist", "dataset-fashion-mnist"
    with gzip.open(_file("FASHION_MNIST", folder, f"{name}-ubyte.gz", package)) as file:
        return np.frombuffer(file.read(), np.uint8, offset=header)


def fashion(divisor):
    return [
        (
            _idx(f"{part}-images-idx3", 16).reshape(-1, 784) / np.float32(divisor),
            _idx(f"{part}-labels-idx1", 8).astype(int),
        )
        for part in ("train", "t10k")
    ]


@cache
def _glosses():
    """Each gloss, the number of its lexicographer file, and which kinds of pointer it has."""
    paths = [
        _file("WNSEARCHDIR", "/usr/share/wordnet", f"data.{part}", "wordnet-base")
        for part in ("noun", "verb", "adj", "adv")
    ]
    lines = [line for path in paths for line in path.read_text().splitlines() if line[0] != " "]
    texts = [line.partition("|")[2].strip() for line in lines]
    kinds = [re.findall(r" (\S+) \d{8} [nvasr] ", line.partition("|")[0]) for line in lines]
    files = np.array([int(line.split()[1]) for line in lines])
    return texts, files, MultiLabelBinarizer().fit_transform(kinds)


def _split(X, y, labels, n_train, is_multilabel):
    targets = labels if is_multilabel else y
    parts = train_test_split(X, targets, train_size=n_train, random_state=0, stratify=y)
    return parts[::2], parts[1::2]


def wordnet(is_multilabel=False):
    texts, y, labels = _glosses()
    X = TfidfVectorizer(ngram_range=(1, 2), min_df=2).fit_transform(texts)
    return _split(X, y, labels, 100_000, is_multilabel)


def _embed(texts):
    """The mean of each text's token vectors, at unit length."""
    if not all(map(find_spec, ("huggingface_hub", "onnxruntime", "tokenizers"))):
        raise Missing('run `pip install -e ".[large]"`')
    import onnxruntime
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(hf_hub_download(ENCODER, "tokenizer.json"))
    tokenizer.enable_padding()
    session = onnxruntime.InferenceSession(hf_hub_download(ENCODER, "onnx/model.onnx"))
    vectors, by_length = np.empty((len(texts), 384), np.float32), np.argsort([*map(len, texts)])
    for batch in np.array_split(by_length, len(texts) // 64):
        tokens = tokenizer.encode_batch([texts[at] for at in batch])
        ids, mask = np.array([(each.ids, each.attention_mask) for each in tokens]).swapaxes(0, 1)
        inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids}
        vectors[batch] = (session.run(None, inputs)[0] * mask[..., None]).sum(axis=1)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def embeddings(folder, is_multilabel=False):
    """They take minutes to compute, and are kept in `folder`."""
    texts, y, labels = _glosses()
    chosen = np.random.default_rng(0).choice(len(texts), N_EMBEDDED, replace=False)
    path = Path(folder) / "gloss-embeddings.npy"
    if not path.exists():
        path.parent.mkdir(exist_ok=True)
        np.save(path, _embed([texts[at] for at in chosen]))
    return _split(np.load(path), y[chosen], labels[chosen], 25_000, is_multilabel)


class Source(NamedTuple):
    load: Callable  # gives the training and the test rows
    alpha: float  # for the races
    has_labels: bool = False  # it then takes `is_multilabel`
    is_scaled: bool = True


def sources(folder):
    return {
        "WordNet TF-IDF": Source(wordnet, 1e-5, True),
        "MiniLM embeddings": Source(partial(embeddings, folder), 1e-5, True),
        "Fashion-MNIST / 255": Source(partial(fashion, 255), 1e-4),
        "Fashion-MNIST, raw": Source(partial(fashion, 1), 1e-4, is_scaled=False),
    }
