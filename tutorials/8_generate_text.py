# %% [markdown]
# # Generate text with a language model
#
# This downloads SmolLM2 (270 MB), exports it with ONNX Runtime GenAI's builder, and lets it answer
# a question. It checks that `transformers` writes the very same tokens.

# %%
import itertools
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import tvm_ext
from tvm_ext.generation import generate, sampler

name = "HuggingFaceTB/SmolLM2-135M-Instruct"
original = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
tokenizer = AutoTokenizer.from_pretrained(name)
chat = [{"role": "user", "content": "Why is the sky blue?"}]
prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_dict=True)[
    "input_ids"
]
wanted = original.generate(torch.tensor([prompt]), do_sample=False, max_new_tokens=40)
wanted = wanted[0, len(prompt) :].tolist()

# %% [markdown]
# ## Export and compile
#
# The export takes the keys and values of all earlier tokens as `past_key_values.*`, and gives them
# back, longer, as `present.*`. By those names the plugin knows them for its *state*. Only the last
# token's logits are wanted, and `slices` drops the work for the others.

# %%
with tempfile.TemporaryDirectory() as folder:
    for each in (original, tokenizer):
        each.save_pretrained(source := Path(folder, "source"))
    builder = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-e", "cpu", "-p", "fp32"]
    places = ["-i", source, "-o", folder, "-c", Path(folder, "cache")]
    subprocess.run([*builder, *places, "--extra_options", "hf_token=false"], check=True)
    model = tvm_ext.compile(Path(folder, "model.onnx"), slices={"logits": np.s_[:, -1:]})

# %% [markdown]
# ## A context keeps the state
#
# It takes and gives only the rest. The cache stays where it is, and each call appends to it.

# %%
context = model.context()
print(context.inputs, "->", context.outputs)

tokens, done, began = list(prompt), 0, time.perf_counter()
for _ in wanted:
    logits = context(
        input_ids=[tokens[done:]],
        attention_mask=np.ones((1, len(tokens)), "int64"),
    )
    done = len(tokens)
    tokens.append(int(logits.argmax()))
print(tokenizer.decode(tokens[len(prompt) :]))
print(f"{len(wanted) / (time.perf_counter() - began):.0f} tokens a second, with the prompt")
assert tokens[len(prompt) :] == wanted

# %% [markdown]
# ## Sampling
#
# `generate` is that loop, for the inputs of the usual exporters.

# %%
drawn = generate(model, prompt, sampler(temperature=0.7, top_p=0.9, seed=0))
print(tokenizer.decode(list(itertools.islice(drawn, 40))))

# %% [markdown]
# From a shell, with weights of 4 bits, which are over twice as fast:
#
# ```sh
# python -m onnxruntime_genai.models.builder -m HuggingFaceTB/SmolLM2-135M-Instruct -o smollm2 \
#     -e cpu -p int4 --extra_options hf_token=false
# tvm-ext generate smollm2 "Why is the sky blue?"
# ```
#
# A folder from `optimum-cli export onnx` works alike.
