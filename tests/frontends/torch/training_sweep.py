"""Holds `summary --training` against one real step of AdamW on the CPU.

python tests/frontends/torch/training_sweep.py
"""

import torch
from torch import nn

import modelviz as mv
from modelviz.graphlib.analysis.training_memory import TrainingMemory, training_memory


def measured(module, x):
    """The saved activations are the distinct storages that autograd keeps, other than the module's own."""

    def storages(tensors):
        return {each.untyped_storage().data_ptr(): each.untyped_storage().nbytes() for each in tensors}

    own, kept = storages(module.state_dict().values()), []
    with torch.autograd.graph.saved_tensors_hooks(lambda each: kept.append(each) or each, lambda each: each):
        result = module(x)
    saved = sum(size for address, size in storages(kept).items() if address not in own)
    optimizer = torch.optim.AdamW(module.parameters())
    (result if torch.is_tensor(result) else result[0]).sum().backward()
    optimizer.step()
    state = [each for entry in optimizer.state.values() for each in entry.values() if each.ndim]
    gradients = [each.grad for each in module.parameters() if each.grad is not None]
    return TrainingMemory(
        sum(own.values()), *(sum(e.nbytes for e in part) for part in (gradients, state)), saved
    )


def estimated(module, x):
    return training_memory(mv.check(module, x)._report, "adamw")


def models():
    import transformers as hf
    from torchvision import models as vision

    for name in "resnet18", "mobilenet_v3_small", "efficientnet_b0", "convnext_tiny", "vit_b_32", "swin_t":
        yield name, vision.get_model(name), torch.randn(4, 3, 224, 224)
    ids, sizes = torch.randint(1000, (4, 256)), {"num_hidden_layers": 2, "vocab_size": 8000}
    llama = hf.LlamaConfig(hidden_size=512, intermediate_size=1376, num_attention_heads=8, **sizes)
    yield "Llama", hf.LlamaForCausalLM(llama), ids
    yield "BERT", hf.BertForMaskedLM(hf.BertConfig(attention_probs_dropout_prob=0.0, **sizes)), ids
    yield "BERT with attention dropout", hf.BertForMaskedLM(hf.BertConfig(**sizes)), ids
    yield "GPT-2", hf.GPT2LMHeadModel(hf.GPT2Config(**sizes)), ids
    yield "LSTM", nn.LSTM(256, 256, 2, batch_first=True), torch.randn(16, 128, 256)


if __name__ == "__main__":
    for name, module, x in models():
        ours, real = estimated(module, x), measured(module, x)
        errors = (f"{100 * (a - b) / b:+.1f}%" for a, b in zip((*ours, ours.total), (*real, real.total)))
        print(name, f"{real.saved_activations / 2**20:.0f} MiB saved;", *errors, flush=True)
