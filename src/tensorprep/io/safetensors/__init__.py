"""safetensors: single files, and checkpoints that are sharded over several."""
