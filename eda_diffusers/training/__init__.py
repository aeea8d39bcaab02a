"""The one training loop, and a recipe per task."""
