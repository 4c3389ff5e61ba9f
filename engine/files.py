"""Writing a file so that it appears whole or not at all."""

import uuid
from os import PathLike
from pathlib import Path

from .errors import StudyError

FilePath = str | PathLike[str]


def write_whole(path: FilePath, content: str | bytes) -> Path:
    target = Path(path)
    draft = target.with_name(f".{uuid.uuid4().hex}.part")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            draft.write_bytes(content.encode() if isinstance(content, str) else content)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise StudyError(f'Cannot write "{target}": {error.strerror}. Choose another place.') from None
    return target
