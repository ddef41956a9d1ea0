"""A traced graph and its arguments' types, as CUDA or as NumPy. Nothing of the user's but numbers enters the source."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from gemm.fusion.operators import CLASSES, OPERATORS, typed
from gemm.fusion.tracing import Graph, Node, scalar_type
from gemm.problem.dtypes import ITEMSIZES, numpy_dtype
from gemm.problem.function import Function

_STORED = {"float": "float32", "int": "int32"}
_NUMPY = {"float": np.float32, "int": np.int32, "bool": np.bool_}


def word(x: Any) -> int:
    """A number's 32 bits."""
    if type(x) is not float and scalar_type(x) != "float":
        return int(x) & 0xFFFFFFFF
    with np.errstate(over="ignore"):
        return int(np.float32(x).view(np.uint32))


def lower(graph: Graph, dtypes: Sequence[str], scalars: Sequence[bool], fused: bool) -> Function:
    """If `fused`, the first input is the product and the rest are extras; otherwise all are extras."""
    lines: list[str] = []
    types: list[str] = []
    for node, classes, dtype in _typed_nodes(graph, dtypes):
        operands = [f"{wanted}(v{i})" for i, wanted in zip(node.operands, classes, strict=True)]
        stored = _STORED.get(dtype, dtype)
        if node.name == "input":
            expression = f"from_{stored}({'x' if fused and node.detail == 0 else f'extra({node.detail - fused})'})"
        elif node.name == "constant":
            expression = f"from_{stored}({word(node.detail):#x}u)"
        elif node.name == "cast":
            saturates = dtype == "int32" and classes == ["float"]
            expression = f"__float2int_rz({operands[0]})" if saturates else f"from_{dtype}(to_{dtype}({operands[0]}))"
        else:
            expression = OPERATORS[node.name].cuda[classes[-1]].format(*operands)
        lines.append(f"{CLASSES[dtype]} v{len(types)} = {expression};")
        types.append(stored)
    result = types[graph.result]
    sizes = tuple(0 if scalar else ITEMSIZES[dtype] for dtype, scalar in zip(dtypes, scalars, strict=True))
    return Function("\n    ".join([*lines, f"return to_{result}(v{graph.result});"]), result, sizes[fused:])


def evaluate(graph: Graph, dtypes: Sequence[str], arguments: Sequence[Any]) -> np.ndarray:
    """What the lowered function computes, by NumPy."""
    values: list[np.ndarray] = []
    types = []
    with np.errstate(all="ignore"):
        for node, classes, dtype in _typed_nodes(graph, dtypes):
            operands: list[np.ndarray] = [
                values[i].astype(_NUMPY[wanted]) for i, wanted in zip(node.operands, classes, strict=True)
            ]
            if node.name in ("input", "constant"):
                value = arguments[node.detail] if node.name == "input" else node.detail
            elif node.name == "cast" and dtype == "int32":
                value = np.clip(np.nan_to_num(operands[0].astype(np.float64)), -(2**31), 2**31 - 1)
            elif node.name == "cast":
                value = operands[0].astype(numpy_dtype(dtype))
            else:
                value = OPERATORS[node.name].numpy(*operands)
            values.append(np.asarray(value).astype(_NUMPY[CLASSES[dtype]]))
            types.append(_STORED.get(dtype, dtype))
        shape = np.broadcast_shapes(*map(np.shape, arguments))
        return np.broadcast_to(values[graph.result], shape).astype(numpy_dtype(types[graph.result]), order="C")


def _typed_nodes(graph: Graph, dtypes: Sequence[str]) -> Iterator[tuple[Node, list[str], str]]:
    """Each node, the classes that its operands convert to, and its dtype."""
    types: list[str] = []
    for node in graph.nodes:
        operands = [types[i] for i in node.operands]
        classes: list[str] = []
        if node.name == "input":
            dtype = dtypes[node.detail]
        elif node.name == "constant":
            dtype = str(scalar_type(node.detail))
        elif node.name == "cast":
            dtype = node.detail
            classes = ["float" if CLASSES[dtype] == "float" else CLASSES[operands[0]]]
        else:
            classes, dtype = typed(node.name, operands)
        types.append(dtype)
        yield node, classes, dtype
