"""From array layouts to sizes and strides. Nothing here touches a GPU."""
