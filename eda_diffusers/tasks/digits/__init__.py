"""Gaussian diffusion on MNIST. It generates, and so has a recipe and no task."""
