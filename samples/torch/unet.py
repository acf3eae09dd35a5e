"""A U-Net. Its skips only line up if the height and width are multiples of 8.

modelviz check samples/torch/unet.py:UNet --input "image=f32[batch, 3, height, width]"
"""

import torch
import torch.nn.functional as F
from torch import nn


def double_conv(given, width):
    return nn.Sequential(
        nn.Conv2d(given, width, 3, padding=1),
        nn.ReLU(),
        nn.Conv2d(width, width, 3, padding=1),
        nn.ReLU(),
    )


class UNet(nn.Module):
    def __init__(self, classes=2, width=32):
        super().__init__()
        widths = [width, 2 * width, 4 * width]
        self.down = nn.ModuleList(double_conv(a, b) for a, b in zip([3, *widths], widths))
        self.middle = double_conv(4 * width, 8 * width)
        self.up = nn.ModuleList(nn.ConvTranspose2d(2 * n, n, 2, stride=2) for n in reversed(widths))
        self.merge = nn.ModuleList(double_conv(2 * n, n) for n in reversed(widths))
        self.head = nn.Conv2d(width, classes, 1)

    def forward(self, image):
        x, skips = image, []
        for down in self.down:
            skips.append(down(x))
            x = F.max_pool2d(skips[-1], 2)
        x = self.middle(x)
        for up, merge in zip(self.up, self.merge):
            x = merge(torch.cat([up(x), skips.pop()], dim=1))
        return self.head(x)
