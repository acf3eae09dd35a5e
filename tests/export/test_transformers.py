"""Models of transformers are exported with their `attention_mask`, and then compute the same values on padded input."""

import pytest

from support import need_module

torch = need_module("torch")
transformers = need_module("transformers")
same_values = need_module("export.same_values")

pytestmark = pytest.mark.slow

SMALL = {"vocab_size": 50, "hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
CONFIGS = {
    "bert": {"intermediate_size": 24},
    "gpt2": {"bos_token_id": 0, "eos_token_id": 0},
    "llama": {"intermediate_size": 24, "num_key_value_heads": 1},
}


@pytest.mark.parametrize("attention", ["sdpa", "eager"])
@pytest.mark.parametrize("kind", CONFIGS)
def test_a_model_with_an_attention_mask(kind, attention):
    if kind != "bert" and transformers.__version__ < "5":
        pytest.skip("version 4 makes a causal mask with vmap, so the export is refused")
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **SMALL, **CONFIGS[kind], initializer_range=0.3)
    model = transformers.AutoModel.from_config(config, attn_implementation=attention).eval()
    templates = dict.fromkeys(["input_ids", "attention_mask"], "i64[batch, seq]")
    exported = same_values.exported_module(same_values.report_to_export(model, templates))
    ids = torch.randint(50, (3, 6))
    padded = torch.tensor([[1, 1, 1, 1, 1, 1], [1, 1, 1, 0, 0, 0], [0, 0, 1, 1, 1, 1]])

    class Source(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = model

        def forward(self, ids, mask):
            return self.model(input_ids=ids, attention_mask=mask, use_cache=False).to_tuple()

    same_values.copy_weights(Source(), exported, [ids, padded])
    for mask in padded, torch.ones_like(padded):
        assert same_values.difference(exported(ids, mask), Source()(ids, mask)) is None
