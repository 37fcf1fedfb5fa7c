"""``tvm-ext generate``: text from the folder of an exported decoder."""

import argparse
import importlib.util
import itertools
import json
import os
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

from ... import generation
from ...build.compiling import compile
from ...console import printable, show

_FILES = "model.onnx", "onnx/model.onnx", "decoder_model_merged.onnx"


def execute(options: argparse.Namespace) -> None:
    """Compile, and print the text as it comes."""
    folder = options.folder
    draw = generation.sampler(options.temperature, options.top_k, options.top_p, options.seed)
    names = [options.file] if options.file else _FILES
    if not (path := next((folder / x for x in names if (folder / x).is_file()), None)):
        raise FileNotFoundError(f"{folder} has no {' or '.join(names)}; name its model with --file")
    tokenizer = _tokenizer(folder)
    prompt, ends = _tokens_of(tokenizer, options.prompt, options.raw), _ends(folder, tokenizer)
    model = compile(path, slices={"logits": np.s_[:, -1:]}, threads=options.threads)
    times, tokens, shown = [time.perf_counter()], list[int](), 0
    for token in itertools.islice(generation.generate(model, prompt, draw), options.max_tokens):
        times.append(time.perf_counter())
        if token in ends:
            break
        tokens.append(token)
        # The last token may be part of a character.
        text = tokenizer.decode(tokens, skip_special_tokens=True).rstrip(
            "\N{REPLACEMENT CHARACTER}"
        )
        if not options.json:
            print(
                "".join(x if x in "\n\t" else printable(x) for x in text[shown:]),
                end="",
                flush=True,
            )
        shown = max(shown, len(text))
    reading = len(prompt) / (times[1] - times[0])
    writing = (len(times) - 2) / (times[-1] - times[1]) if times[2:] else None
    rates = {"prompt_tokens_per_second": reading, "tokens_per_second": writing}
    text = tokenizer.decode(tokens, skip_special_tokens=True)
    show(
        {"text": text, "tokens": tokens, "prompt_tokens": len(prompt), **rates},
        printable(text[shown:]),
        options.json,
    )
    if not options.json:
        rate = f" at {writing:.0f} tokens/s" if writing else ""
        print(
            f"Read {len(prompt)} tokens at {reading:.0f} tokens/s, and wrote {len(tokens)}{rate}",
            file=sys.stderr,
        )


def _tokenizer(folder: Path) -> Any:
    if not all(map(importlib.util.find_spec, ("transformers", "jinja2"))):
        raise ImportError("generate needs transformers: pip install 'tvm-ext[generate]'")
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")  # it would miss PyTorch
    from transformers import AutoTokenizer

    try:
        return AutoTokenizer.from_pretrained(folder, local_files_only=True, trust_remote_code=False)
    except Exception as error:
        cause = f"{folder} has no tokenizer that loads; save the model's own there"
        raise ValueError(f"{cause} ({str(error).partition(chr(10))[0]:.200})") from error


def _tokens_of(tokenizer: Any, prompt: str, raw: bool) -> list[int]:
    if raw or not tokenizer.chat_template:
        return list(tokenizer.encode(prompt))
    chat = [{"role": "user", "content": prompt}]
    text = tokenizer.apply_chat_template(chat, add_generation_prompt=True, tokenize=False)
    return list(tokenizer.encode(text, add_special_tokens=False))


def _ends(folder: Path, tokenizer: Any) -> set[int]:
    """The tokens that end a text, by the tokenizer and by the exporter's settings."""
    ends = [tokenizer.eos_token_id]
    for path in filter(
        Path.is_file, (folder / f"{x}_config.json" for x in ("generation", "genai"))
    ):
        try:
            settings = json.loads(path.read_bytes())
        except ValueError as error:
            raise ValueError(f"cannot read {path}: {error}") from None
        ends += np.ravel(settings.get("model", settings).get("eos_token_id")).tolist()
    return set(ends)
