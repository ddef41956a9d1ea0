"""Reading and writing the user's files."""

import os
import stat
from contextlib import suppress
from pathlib import Path

MAX_BYTES = 64 << 20


def write_atomically(path: Path, content: bytes) -> None:
    """Readers see the old content or the new, never a part. A file that was there keeps its mode, owner and links."""
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.urandom(8).hex()}")
    try:
        with draft.open("xb") as file:
            with suppress(FileNotFoundError):
                before = path.stat()
                with suppress(PermissionError):  # only root may give a file away
                    os.fchown(file.fileno(), -1, before.st_gid)
                    os.fchown(file.fileno(), before.st_uid, -1)
                os.fchmod(file.fileno(), stat.S_IMODE(before.st_mode))
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    """For files that `read_text` must read again."""
    if len(content := text.encode()) > MAX_BYTES:
        raise ValueError(
            f"{path} would pass the limit of {MAX_BYTES >> 20} MiB, and is left as it was: name another file"
        )
    write_atomically(path, content)


def read_text(path: Path) -> str:
    with path.open("rb") as file:
        content = file.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise ValueError(f"{path} is over the limit of {MAX_BYTES >> 20} MiB")
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 text (byte {error.start}): save it as UTF-8") from None


def user_folder(variable: str, default: str) -> Path:
    """The library's folder under one of the XDG base directories."""
    return Path(os.environ.get(variable) or os.path.expanduser(default)) / "gemm"
