"""Float32 as 16-bit pieces, and the guard: what any tensor-core family needs."""
