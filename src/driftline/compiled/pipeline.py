"""Changes to how Numba compiles and caches, for kernels that call kernels."""

import functools
import gc
import hashlib
import logging
import sys
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler


class _UnoptimisedLibrary(JITCodeLibrary):  # type: ignore[misc]
    codegen = SimpleNamespace(set_env=lambda name, environment: None)  # there is no machine code to set it in

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        return 0


class LinkOnlyCompiler(Compiler):  # type: ignore[misc]
    """Leaves a kernel as LLVM code, for the entry that calls it to optimise.

    Numba would optimise it and make machine code for it again at every level of calls.
    """

    def compile_extra(self, function: Callable[..., Any]) -> Any:
        self.state.library = _UnoptimisedLibrary(self.state.targetctx.codegen(), function.__qualname__)
        return super().compile_extra(function)


class EntryCompiler(Compiler):  # type: ignore[misc]
    """Collects garbage less often while it works: that took an eighth of the time, and found little."""

    def compile_extra(self, function: Callable[..., Any]) -> Any:
        thresholds = gc.get_threshold()
        gc.set_threshold(200_000)
        try:
            return super().compile_extra(function)
        finally:
            gc.set_threshold(*thresholds)


class DependencyAwareCache(FunctionCache):  # type: ignore[misc]
    """Numba watches only a function's own file, and would keep running the old code of an imported kernel."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._module = function.__module__

    def load_overload(self, signature: Any, context: Any) -> Any:
        # One index for each signature. Reading a shared one would import every learner that ever used this
        # kernel, and fail once one of their packages is uninstalled.
        name = f"{self._impl.filename_base}-{hashlib.sha256(str(signature).encode()).hexdigest()[:12]}"
        self._cache_file = IndexDataCacheFile(self._cache_path, name, _digest_with_imports(self._module))
        compiled = super().load_overload(signature, context)
        if compiled is None:
            _announce_compilation()
        return compiled


@functools.cache
def _announce_compilation() -> None:
    logging.getLogger("driftline").warning(
        "Compiling kernels for this machine. This takes up to half a minute and happens once."
    )


@functools.cache
def _digest_with_imports(root: str) -> bytes:
    packages = {"driftline", root.partition(".")[0]}
    reached, pending = set(), [root]
    while pending:
        name = pending.pop()
        if name not in reached and name.partition(".")[0] in packages and name in sys.modules:
            reached.add(name)
            for value in vars(sys.modules[name]).values():
                is_module = isinstance(value, type(sys))
                pending.append(value.__name__ if is_module else str(getattr(value, "__module__", "")))
    files = (getattr(sys.modules[name], "__file__", None) for name in sorted(reached))
    return hashlib.sha256(b"".join(Path(file).read_bytes() for file in files if file)).digest()
