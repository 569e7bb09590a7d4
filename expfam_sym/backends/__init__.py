"""The code that JAX and PyTorch modules carry, written once over the interface in `framework`."""
