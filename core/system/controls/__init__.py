"""The controls, which test what a label's p-value assumes."""
