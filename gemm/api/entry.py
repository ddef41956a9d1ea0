"""What the entry points' checked paths have in common."""

from functools import wraps
from typing import Any, cast

from gemm.base.untraced import Function, has_pytorch, untraced


def entry(function: Function) -> Function:
    """As `untraced`, even if the first call since PyTorch was imported comes under torch.compile."""

    @wraps(untraced(function))
    def entered(*arguments: Any, **options: Any) -> Any:
        _notice_pytorch()
        return function(*arguments, **options)

    _notice_pytorch()
    return cast(Function, untraced(entered))


def _notice_pytorch() -> None:
    """An import, because that is the one thing that torch.compile carries out as it traces."""
    if has_pytorch():
        import gemm.frameworks.torch.private  # noqa: F401
