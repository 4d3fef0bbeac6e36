"""Keeps compiled steps between runs."""

import contextlib
import hashlib
import io
import os
import sys
import tempfile
import warnings
from pathlib import Path

import torch
import transformers

from .._library import PACKAGE
from .artifacts import Artifact, target_in_effect
from .steps import Form, tensors_of

#: The least recently used files beyond so many are deleted.
_MOST_FILES = 64


def _describe(form: Form, ranks: tuple[int, int]) -> str:
    """All that a trace can depend on, but for the sizes of a step."""
    model = form.model
    classes = {base for each in model.modules() for base in type(each).__mro__[:-1]}
    files = {getattr(sys.modules[each.__module__], "__file__", None) for each in classes} - {None}
    files |= {str(each) for each in (*PACKAGE.glob("**/*.py"), *PACKAGE.glob("**/*.so"))}
    stamps = sorted((each, os.stat(each).st_mtime_ns, os.stat(each).st_size) for each in files)  # type: ignore[arg-type]
    tensors = [(name, t.shape, t.stride(), t.dtype) for name, t in tensors_of(model).items()]
    versions = torch.__version__, transformers.__version__
    config = model.config.to_json_string(use_diff=False), model.config._attn_implementation
    return repr((type(form).__name__, versions, stamps, config, tensors, ranks, target_in_effect()))


class Shelf:
    """The artifacts of one model on one rank. There are several if its code branches on sizes."""

    def __init__(self, form: Form, ranks: tuple[int, int]) -> None:
        home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
        name = hashlib.sha256(_describe(form, ranks).encode()).hexdigest()
        self._path = Path(home, "mc2", "steps", name)
        self.artifacts = self._read()

    def _read(self) -> list[Artifact]:
        try:
            with open(self._path, "rb") as file:
                # It holds code, so it must be this user's, and whole.
                is_own = os.fstat(file.fileno()).st_uid == os.geteuid()
                digest, data = file.read(32), file.read()
            if not is_own or hashlib.sha256(data).digest() != digest:
                return []
        except OSError:
            return []
        with contextlib.suppress(OSError):
            self._path.touch()
        return list(torch.load(io.BytesIO(data), weights_only=False))

    def add(self, artifact: Artifact) -> None:
        self.artifacts.append(artifact)
        data, folder = io.BytesIO(), self._path.parent
        torch.save(self.artifacts, data)
        try:
            folder.mkdir(0o700, parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=folder, delete=False) as file:
                file.write(hashlib.sha256(data.getvalue()).digest() + data.getvalue())
            os.replace(file.name, self._path)
            for old in sorted(folder.iterdir(), key=os.path.getmtime)[:-_MOST_FILES]:
                old.unlink(missing_ok=True)
        except FileNotFoundError:
            pass  # Another process is tidying the folder too.
        except OSError as error:
            warnings.warn(f"the compiled step cannot be kept in {folder}: {error}", stacklevel=1)
