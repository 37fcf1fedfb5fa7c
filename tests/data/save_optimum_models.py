"""Write tests/data/optimum: tiny networks with seeded weights, as `optimum` exports them.

It needs an environment of its own, since `optimum` holds `transformers` and `tokenizers` back:
pip install torch optimum-onnx; python tests/data/save_optimum_models.py
"""

import pathlib
import tempfile

import onnx
import torch
import transformers
from optimum.exporters.onnx import onnx_export_from_model

SIZES = {"hidden_size": 32, "num_attention_heads": 2, "num_hidden_layers": 1, "vocab_size": 64}
SIZES |= {"intermediate_size": 16, "max_position_embeddings": 40, "pad_token_id": 1}
CLASSIFIER = "AutoModelForSequenceClassification", "text-classification"
ENCODER = "AutoModel", "feature-extraction"
DECODER = "AutoModelForCausalLM", "text-generation-with-past"
MODELS = {
    "bert": (*CLASSIFIER, {"num_hidden_layers": 2}),
    "distilbert": (*CLASSIFIER, {"hidden_dim": 16}),
    "mpnet": (*ENCODER, {}),
    "deberta-v2": (*ENCODER, {"relative_attention": True, "pos_att_type": ["p2c", "c2p"]}),
    "llama": (*DECODER, {"num_key_value_heads": 1, "tie_word_embeddings": True}),
    "gpt2": (*DECODER, {"n_inner": 16}),
}

for name, (kind, task, settings) in MODELS.items():
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(name, initializer_range=0.2, **SIZES | settings)
    with tempfile.TemporaryDirectory() as folder:
        module = getattr(transformers, kind).from_config(config).eval()
        onnx_export_from_model(module, folder, task=task, do_validation=False)
        model = onnx.load(f"{folder}/model.onnx")
    for node in model.graph.node:
        node.ClearField("name")
        node.ClearField("doc_string")
    (path := pathlib.Path(__file__).with_name("optimum")).mkdir(exist_ok=True)
    onnx.save(model, path / f"{name}.onnx")
