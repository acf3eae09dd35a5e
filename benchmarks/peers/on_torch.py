"""Draw or tabulate a PyTorch model with a peer: on_torch.py torchview|torchinfo MODEL cpu|meta."""

import runpy
import sys

import torch


def build(path: str) -> tuple[torch.nn.Module, dict[str, torch.Tensor]]:
    if path.endswith(".py"):
        return runpy.run_path(path)["Net"](), {"image": torch.zeros(4, 1, 28, 28)}
    from transformers import GPT2Config, GPT2LMHeadModel

    # torchview fails on a cache; on the meta device, also on the default attention and on a missing mask.
    config = GPT2Config.from_pretrained(path, use_cache=False, attn_implementation="eager")
    ones = torch.ones(1, 16, dtype=torch.long)
    return GPT2LMHeadModel(config), {"input_ids": ones, "attention_mask": ones.clone()}


peer, path, device = sys.argv[1:]
with torch.device(device):
    model, example = build(path)
if peer == "torchview":
    from torchview import draw_graph

    draw_graph(model, input_data=example, device=device).visual_graph.render("torchview", format="svg")
else:
    from torchinfo import summary

    summary(model, input_data=example, device=device)
