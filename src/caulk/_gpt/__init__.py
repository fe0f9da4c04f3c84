"""A GPT on the public array API: `model` and `optimiser` are the example, and the rest runs them."""
