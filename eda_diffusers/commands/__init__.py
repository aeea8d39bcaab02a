"""The subcommands of `eda-diffusers`."""
