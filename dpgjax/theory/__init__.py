"""The paper's quantities, measured (`diagnostics`), and its theorems (`bounds`)."""
