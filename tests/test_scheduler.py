"""The paper's claims, against closed forms and against diffusers' own schedulers."""

import math

import numpy as np
import pytest
import torch
from diffusers import EDMEulerScheduler
from scipy.special import eval_legendre

from eda_diffusers import EDAScheduler
from eda_diffusers.bases import FittedBasis, SmoothBasis

SHAPE = (1, 3, 4)
DRAWS = 40_000
SCHEDULES = {
    "eda": ({"schedule": "eda", "num_train_timesteps": 100}, 5.0, 80.0),
    "ddpm": ({"schedule": "ddpm", "clip_sample": False}, 50.0, 500.0),
    "karras": ({"schedule": "karras"}, -0.6, 0.1),
}
BASES = {"pixel": "pixel", "smooth": SmoothBasis(order=3), "residual": "residual"}


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


CLEAN, RESIDUAL = torch.randn(2, 1, *SHAPE, generator=seeded())


def matrix_of(scheduler):
    """H, as (pixels, M)."""
    weights = scheduler.basis.weight_shape((1, *SHAPE))[1:]
    count = math.prod(weights)
    return scheduler.pattern(torch.eye(count).view(count, *weights), (count, *SHAPE), RESIDUAL).flatten(1).T


def assert_moments(samples, scheduler, t, eta):
    s, sigma, h = scheduler.scale(t), scheduler.sigma(t), matrix_of(scheduler)
    mean = s * (CLEAN.flatten() + sigma * eta / (eta + 1) * h.sum(1))
    covariance = (s * sigma / (eta + 1)) ** 2 * h @ h.T
    spread = covariance.diagonal().max().item()
    torch.testing.assert_close(samples.mean(0), mean, atol=0.04 * spread**0.5 + 0.004 * mean.abs().max().item(), rtol=0)
    torch.testing.assert_close(samples.T.cov(), covariance, atol=0.05 * spread, rtol=0)


def forward(scheduler, t, count=DRAWS):
    clean = CLEAN.expand(count, *SHAPE)
    return scheduler.add_noise(clean, scheduler.sample_noise(clean, seeded(1), RESIDUAL), t).flatten(1)


def test_schedules_are_the_published_ones():
    paper = np.cumprod(1 - np.linspace(1e-4, 0.02, 100))
    np.testing.assert_allclose(
        EDAScheduler.for_restoration("pixel", 0).sigma(torch.arange(100)), np.sqrt(1 - paper), rtol=1e-5
    )
    alpha_bar, ddpm = np.cumprod(1 - np.linspace(1e-4, 0.02, 1000)), EDAScheduler()
    np.testing.assert_allclose(ddpm.scale(torch.arange(1000)), np.sqrt(alpha_bar), rtol=1e-5)
    np.testing.assert_allclose(ddpm.sigma(torch.arange(1000)), np.sqrt(1 / alpha_bar - 1), rtol=1e-5)


def test_smooth_basis_is_legendre_then_cosines():
    x, table = (2 * np.arange(40) + 1) / 40 - 1, SmoothBasis().axis_functions(40)
    np.testing.assert_allclose(table[:, 3], 7**0.5 * eval_legendre(3, x), atol=1e-5)
    assert [(np.diff(np.sign(column)) != 0).sum() for column in table.T.numpy()] == list(range(8))


@pytest.mark.parametrize("shape", [(16, 20), (10, 12, 14)])
def test_smooth_noise_has_the_stated_scale(shape):
    noise = EDAScheduler(basis=SmoothBasis(scale=0.4)).sample_noise(torch.zeros(2000, 1, *shape), seeded())
    assert noise.square().mean().sqrt() == pytest.approx(0.4, rel=0.05)


@pytest.mark.parametrize("eta", [0, 1, 10])
@pytest.mark.parametrize("basis", BASES)
@pytest.mark.parametrize("schedule", SCHEDULES)
def test_samples_match_the_closed_form(schedule, basis, eta):
    options, _, t = SCHEDULES[schedule]
    scheduler = EDAScheduler(basis=BASES[basis], basis_eta=eta, **options)
    assert_moments(forward(scheduler, t), scheduler, t, eta)


@pytest.mark.parametrize(("basis", "eta"), [("pixel", 0), ("smooth", 1), ("residual", 10)])
@pytest.mark.parametrize("schedule", SCHEDULES)
def test_integrating_the_sde_gives_the_same_moments(schedule, basis, eta):
    options, start, end = SCHEDULES[schedule]
    scheduler = EDAScheduler(basis=BASES[basis], basis_eta=eta, **options)
    x, h, generator, steps = forward(scheduler, start, 12_000), matrix_of(scheduler), seeded(2), 300
    dt = (end - start) / steps
    for f, phi, g in zip(*scheduler.sde_coefficients(start + dt * (torch.arange(steps) + 0.5)), strict=True):
        x = x + (f * x + phi * h.sum(1)) * dt + g * dt**0.5 * torch.randn(len(x), h.shape[1], generator=generator) @ h.T
    assert_moments(x, scheduler, end, eta)


@pytest.mark.parametrize(("solver", "order"), [("euler", 1), ("heun", 2)])
@pytest.mark.parametrize(("basis", "eta"), [("pixel", 0), ("smooth", 0), ("smooth", 3), ("residual", 10)])
@pytest.mark.parametrize("schedule", ["eda", "ddpm"])
def test_step_converges_to_the_exact_flow(schedule, basis, eta, solver, order):
    """For Gaussian data the flow scales each eigenvector of the noise by the ratio of its deviations."""
    scheduler = EDAScheduler(
        basis=BASES[basis],
        basis_eta=eta,
        solver=solver,
        prediction_type="sample",
        timestep_spacing="karras",
        **SCHEDULES[schedule][0],
    )
    h, data = matrix_of(scheduler).double(), 0.6**2
    drift = eta / (eta + 1) * h.sum(1)
    noise, axes = torch.linalg.eigh(h @ h.T / (eta + 1) ** 2)
    top, t_max = scheduler.top_sigma, scheduler.schedule.t_max
    start = forward(scheduler, t_max, 1)
    exact = (
        (start[0] / scheduler.scale(t_max) - top * drift) @ axes * (data / (data + top**2 * noise)).sqrt()
    ) @ axes.T

    def error(steps):
        scheduler.set_timesteps(steps)
        x = start
        for t in scheduler.timesteps:
            sigma = scheduler.sigma(t)
            centred = (x / scheduler.scale(t) - sigma * drift) @ axes
            x = scheduler.step((centred * data / (data + sigma**2 * noise)) @ axes.T, t, x).prev_sample
        return (x[0] - exact).norm() / exact.norm()

    coarse, fine = error(20), error(80)
    assert fine < (0.06 if order == 1 else 0.006)
    assert fine < max(coarse / 4**order * 1.6, 5e-4)


def test_pixel_basis_reproduces_edm():
    theirs, ours = EDMEulerScheduler(), EDAScheduler(schedule="karras", prediction_type="edm")
    results, start = [], torch.randn(2, *SHAPE, generator=seeded())
    for scheduler in (theirs, ours):
        scheduler.set_timesteps(12)
        x = start * scheduler.init_noise_sigma
        for t in scheduler.timesteps:
            x = scheduler.step(scheduler.scale_model_input(x, t).sin() + t, t, x).prev_sample
        results.append(x)
    torch.testing.assert_close(ours.sigmas, theirs.sigmas)
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("eta", [1, 10, math.inf])
def test_the_degraded_image_is_the_mean_at_the_top(eta):
    scheduler = EDAScheduler.for_restoration("residual", eta)
    scheduler.set_timesteps(5)
    samples = forward(scheduler, scheduler.timesteps[0])
    torch.testing.assert_close(samples.mean(0), (CLEAN + RESIDUAL).flatten(), atol=0.03, rtol=0)


def test_a_fitted_basis_has_the_datas_moments():
    mixing = torch.randn(3, 12, generator=seeded())
    data = (torch.randn(500, 3, generator=seeded(1)) + torch.tensor([2.0, -1, 0])) @ mixing
    basis, eta = FittedBasis.fit(data.view(-1, *SHAPE), rank=6)
    noise = EDAScheduler(basis=basis, basis_eta=eta).sample_noise(torch.zeros(DRAWS, *SHAPE), seeded(2)).flatten(1)
    assert len(basis.patterns) == 3
    torch.testing.assert_close(noise.mean(0), data.mean(0), atol=0.05, rtol=0)
    torch.testing.assert_close(noise.T.cov(), data.T.cov(), atol=0.1, rtol=0.05)


def test_half_precision_rounds_only_the_result():
    scheduler = EDAScheduler(clip_sample=False)
    x, t = CLEAN.bfloat16(), scheduler.timesteps[0]
    low, full = (scheduler.step(value, t, value).prev_sample for value in (x, x.float()))
    assert torch.equal(low, full.bfloat16())
    assert scheduler.sigma(t, x).dtype == scheduler.sample_noise(x).dtype == torch.float32


def test_one_generator_per_image_makes_draws_independent_of_the_batch():
    scheduler, state = EDAScheduler(basis="smooth"), torch.get_rng_state()
    together = scheduler.sample_noise(torch.zeros(2, *SHAPE), [seeded(1), seeded(2)])
    torch.testing.assert_close(together[1:], scheduler.sample_noise(CLEAN, seeded(2)))
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("basis", [SmoothBasis(order=4, scale=0.3), FittedBasis.fit(torch.rand(9, *SHAPE), 2)[0]])
def test_the_basis_is_saved(basis, tmp_path):
    EDAScheduler.for_restoration(basis, math.inf).save_pretrained(tmp_path)
    loaded = EDAScheduler.from_pretrained(tmp_path)
    assert (loaded.basis, loaded.config.basis_eta, loaded.config.schedule) == (basis, math.inf, "eda")


@pytest.mark.parametrize(
    "options", [{"basis": "wavelet"}, {"basis_eta": -1}, {"solver": "rk4"}, {"solver": "ancestral", "basis": "smooth"}]
)
def test_bad_settings_are_refused(options):
    with pytest.raises(ValueError, match=next(iter(options.values())) if "solver" in options else "basis"):
        EDAScheduler(**options)
