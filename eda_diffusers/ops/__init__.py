"""Small operations on tensors, which know no task and no model."""
