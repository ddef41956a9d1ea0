"""Kernels on mma.sync and cp.async, which every GPU has from Ampere on."""
