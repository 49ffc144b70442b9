"""What the data is: tensors, their specs, lazy sources, bundles of them, and the errors."""
