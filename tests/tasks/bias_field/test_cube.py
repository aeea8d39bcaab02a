"""What is laid down before the first step must not depend on the field, or every step is pulled back towards it."""

import pytest
import torch

from eda_diffusers.ops.draws import Draws
from eda_diffusers.tasks.bias_field import BiasFieldTask
from eda_diffusers.tasks.bias_field.cube import Cube


@pytest.mark.parametrize("shape", [(128, 128, 128), (90, 150, 11)])
@pytest.mark.parametrize("flip", [False, True])
def test_the_spread_in_a_cell_is_the_same_under_a_field(shape, flip):
    draws = Draws(0)
    x, y, z = draws.grid(shape)
    tissue, field = 1 + 0.05 * draws.rand(*shape), (x - y + z).exp()
    cube = Cube.around(tissue, None, [1, 1, 10], [flip] * 3, 64, 0.05, steady=True, shortest_side=0.6)

    def change(detrend):
        even, biased = (cube.sample(voxels, None, detrend)[1] for voxels in (tissue, tissue * field))
        return (biased - even).abs().mean()

    assert change(detrend=True) < 0.05 * change(detrend=False)


def ball(radius, draws):
    """In faint noise."""
    return (sum(axis.square() for axis in draws.grid((64, 64, 64))) < radius**2) + 0.01 * draws.rand(64, 64, 64)


def cube_over(voxels):
    return BiasFieldTask().lay_cube(voxels, None, [1, 1, 1], [False] * 3)[0]


def test_a_steep_field_does_not_move_the_cube():
    draws = Draws(0)
    voxels = ball(0.8, draws)
    even, biased = cube_over(voxels), cube_over(voxels * (2.5 * draws.grid(voxels.shape)[0]).exp())
    assert torch.equal(even.start, biased.start) and torch.equal(even.cell, biased.cell)


def test_a_small_body_gets_the_whole_cube():
    assert (cube_over(ball(0.3, Draws(0))).cell < 0.35).all()


@pytest.mark.parametrize("shape", [(171, 150, 36), (90, 64, 11)])
@pytest.mark.parametrize("flip", [False, True])
def test_a_steep_field_comes_back_without_ripples(shape, flip):
    draws = Draws(0)
    x, y, z = draws.grid(shape)
    tissue, field = 1 + draws.rand(*shape), x - y + z
    cube = Cube.around(tissue, None, [1, 1, 4], [flip] * 3, 64, 0.05, steady=True, shortest_side=0.3)
    error = cube.expand(cube.average(field), field, cube.sampling()) - field
    assert error[4:-4, 4:-4].abs().max() < 1e-4  # The outermost cells reach past their centres.
