"""The public functions. Each checks a call, or replays one like it."""
