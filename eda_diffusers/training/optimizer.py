"""Muon (Jordan et al., 2024) for convolutions and AdamW for the rest, in one optimiser.

torch's own Muon takes only two-dimensional parameters, and so no convolutions.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor


def _orthogonalise(matrix: Tensor) -> Tensor:
    """Pushes every singular value towards one, by a quintic Newton-Schulz iteration."""
    tall = matrix.shape[0] > matrix.shape[1]
    x = matrix.T if tall else matrix
    x = x / (x.norm() + 1e-12)
    for _ in range(5):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x.T if tall else x


class Muon(torch.optim.AdamW):
    """Groups marked `muon` take orthogonalised momentum steps, scaled so that AdamW's learning rate suits them."""

    def __init__(self, groups: Iterable[dict[str, Any]], lr: float, weight_decay: float) -> None:
        super().__init__(groups, lr=lr, betas=(0.9, 0.99), weight_decay=weight_decay, fused=True)
        self._step_supports_amp_scaling = False  # Gradients must arrive unscaled.

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in group["params"] if group.get("muon") else ():
                if weight.grad is None:
                    continue
                momentum = self.state[weight].setdefault("momentum", torch.zeros_like(weight))
                self.state[weight].setdefault("step", torch.zeros(()))  # AdamW's loader looks for it.
                momentum.lerp_(weight.grad, 0.05)
                update = _orthogonalise(weight.grad.lerp(momentum, 0.95).flatten(1))
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                weight.sub_(update.reshape(weight.shape), alpha=group["lr"] * 0.2 * max(update.shape) ** 0.5)
                weight.grad = None
        super().step()
