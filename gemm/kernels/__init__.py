"""The kernel families, each as CUDA and the Python that makes a Program of it. Nothing here touches a GPU."""
