"""Which config runs a problem. Nothing here touches a GPU."""
