"""Private fused replacements for hot functions: Numba on the CPU, Triton on CUDA.

Nothing is imported here, so that each compiler loads only when its device is used.
"""
