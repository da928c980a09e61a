"""bitsandbytes' 4-bit values, by its rules in plain PyTorch."""

import torch

QUANTILES = "-1 -.6961928 -.52507305 -.3949175 -.28444138 -.18477343 -.091050036 0"
QUANTILES += " .0795803 .1609302 .2461123 .33791524 .44070983 .562617 .72295684 1"
FLOATS = torch.tensor([0.0625, 2, 3, 4, 6, 8, 12]) / 12
LEVELS = dict(
    nf4=torch.tensor([float(word) for word in QUANTILES.split()]),
    fp4=torch.cat([-FLOATS.flip(0), torch.zeros(1), FLOATS]),
)


def scale_levels():
    edges = [torch.linspace(0.1, 1, 2**decade + 1) for decade in range(7)]
    middles = torch.cat([10 ** (decade - 6) * ((own[:-1] + own[1:]) / 2) for decade, own in enumerate(edges)])
    return torch.cat([-middles, middles, torch.tensor([0, 1])]).sort().values


def levels_and_scales(values, levels, block):
    blocks = torch.nn.functional.pad(values, (0, -len(values) % block)).view(-1, block)
    scales = blocks.abs().amax(1, keepdim=True)
    return levels[torch.bucketize(blocks * (1 / scales.clamp(min=1e-38)), (levels[:-1] + levels[1:]) / 2)], scales


def in_four_bits(matrix, kind="nf4", double=True):
    levels, scales = levels_and_scales(matrix.float().flatten(), LEVELS[kind], 64)
    if double:
        mean = scales.double().mean().float()
        own_levels, factors = levels_and_scales(scales.flatten() - mean, scale_levels(), 256)
        scales = (own_levels * factors + mean).view(-1, 1)[: len(scales)]
    return (levels * scales).flatten()[: matrix.numel()].view(matrix.shape)
