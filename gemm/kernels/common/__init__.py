"""What every kernel shares: its arguments, its schedule, the epilogue and the end of split-K."""
