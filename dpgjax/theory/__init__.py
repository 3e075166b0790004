"""The paper's quantities, measured, and its bounds."""
