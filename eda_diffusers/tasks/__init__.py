"""One folder a task: its denoiser, priors, options, preview, scores, demo and training recipe."""
