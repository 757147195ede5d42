"""Read a training job from its command, configs and scripts, for `preflight` and `lock --for`."""
