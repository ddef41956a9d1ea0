"""The checked path, which every entry point and framework takes: from the caller's arguments to a launch."""
