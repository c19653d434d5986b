"""The operators in PyTorch's own, which give the gradients that the kernels cannot."""

import torch
from torch import Tensor

from warpwright._mhc import shapes
from warpwright._mhc.shapes import Constants


def _post_mix(given: dict[str, Tensor]) -> Tensor:
    x, y = given["x"], given["y"].float() + given.get("bias", 0)
    kept = (given["res"].unsqueeze(-1) * x.unsqueeze(-2)).sum(-3)
    return (given["post"].unsqueeze(-1) * y.unsqueeze(-2) + kept).to(x.dtype)


def _gates(x: Tensor, given: dict[str, Tensor], constants: Constants) -> dict[str, Tensor]:
    n, flat, alpha = x.shape[-2], x.flatten(-2).float(), given["alpha"]
    normed = flat * torch.rsqrt(flat.square().mean(-1, keepdim=True) + constants.norm_eps)
    sizes = [n, n, n * n][: len(alpha)]
    products = (normed @ (given["weight"] * given.get("norm_weight", 1)).T).split(sizes, -1)
    pre, *others = map(torch.addcmul, given["beta"].split(sizes), products, alpha)
    gates = {"pre": pre.sigmoid() + constants.pre_eps}
    if others:  # the head has none
        gates["post"] = constants.post_multiplier * others[0].sigmoid()
        gates["logits"] = others[1].unflatten(-1, (n, n))
    return gates


def _sinkhorn(logits: Tensor, constants: Constants) -> Tensor:
    res = logits.softmax(-1) + constants.sinkhorn_eps
    for axis in [-2, *[-1, -2] * (constants.iterations - 1)]:
        res = res / (res.sum(axis, keepdim=True) + constants.sinkhorn_eps)
    return res


def outputs(op: str, given: dict[str, Tensor], streams: int, constants: Constants) -> dict[str, Tensor]:
    """By name: the operator's outputs, and what led to them."""
    if op == "expand":
        return {"x": torch.stack([given["y"]] * streams, -2)}
    known = dict(given)
    if "y" in given:
        known["x"] = _post_mix(given)
    if "weight" in given:
        known |= _gates(known["x"], given, constants)
    if "res" in shapes.OUTPUTS[op]:
        known["res"] = _sinkhorn(known["logits"], constants)
    if "u" in shapes.OUTPUTS[op]:
        pre = given.get("pre", known["pre"])
        known["u"] = (pre.unsqueeze(-1) * known["x"]).sum(-2).to(known["x"].dtype)
    return known
