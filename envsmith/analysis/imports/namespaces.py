"""The value of a name in a module that has been walked, worked out only when a guard needs it."""

from __future__ import annotations

import ast
import builtins
from collections.abc import Callable, Container
from functools import lru_cache
from typing import Any

from envsmith.analysis.imports.evaluator import Evaluator, Scope
from envsmith.analysis.imports.finder import Distribution, Finder
from envsmith.analysis.imports.missing_names import Absence
from envsmith.analysis.imports.operations import BUILTINS, OPERATORS
from envsmith.analysis.imports.outline import Span
from envsmith.analysis.imports.parsing import UNPARSABLE, parse
from envsmith.analysis.imports.values import (
    Binding,
    Block,
    CannotTellError,
    External,
    FaultError,
    Function,
    Imported,
    KnownFunction,
    Module,
    TorchVersion,
    Unknown,
)

_NO_DEFAULT = object()


@lru_cache(maxsize=4096)
def parse_statement(text: str) -> ast.stmt | None:
    try:
        node = parse(text).body[0]
    except (*UNPARSABLE, IndexError):
        return None
    return node.body[0] if isinstance(node, ast.If) else node


class Namespaces:
    def __init__(
        self,
        finder: Finder,
        modules: dict[str, Module],
        imported: Callable[[str], Module | External],
        models: dict[str, Any],
        absence: Absence,
        changes: Container[str],
    ) -> None:
        self._finder, self._modules, self.imported = finder, modules, imported
        self.absence, self._changes = absence, changes
        self.models = {
            **models,
            **OPERATORS,
            "importlib.import_module": KnownFunction(self._import_module),
        }
        self._builtins = BUILTINS | {
            "hasattr": KnownFunction(self._hasattr),
            "getattr": KnownFunction(self._getattr),
        }
        # Names that a module may have. Most are asked about many times.
        self._undecided: set[tuple[str, str]] = set()
        self._asking: set[tuple[str, str]] = set()

    def binding(
        self, module: Module, name: str, before: int | None = None, seen: set[str] | None = None
    ) -> tuple[Binding, bool] | None:
        """The name's latest binding, and whether it surely happened."""
        blocks, last = module.blocks, module.latest.get(name)
        if last is None and not module.stars:
            return None
        if last is not None and before is None and (not module.stars or module.stars[-1] < last):
            _, names, is_certain = blocks[last]
            assert not isinstance(names, str)
            return (names[name] if is_certain else None), is_certain
        if before is None or last is None or blocks[last].line < before:
            later = (at for at in module.stars if last is None or at > last)
            hidden = blocks[:last] if last and before is not None else []
            blocks = hidden + [blocks[at] for at in (*(() if last is None else [last]), *later)]
        for block in reversed(blocks):
            if before is not None and block.line > before:
                continue
            if isinstance(block.names, str):
                seen = seen or {module.name}
                if self._star_binds(block, name, seen):
                    return Imported(block.names, name), False
            elif name in block.names:
                bound = block.names[name]
                is_later = before is not None and bound and not isinstance(bound, Imported)
                if not (is_later and bound[0] >= before):  # type: ignore[index,operator]
                    return (bound if block.is_certain else None), block.is_certain
        return None

    def _star_binds(self, block: Block, name: str, seen: set[str]) -> bool:
        source = self._modules.get(str(block.names))
        if source is None or source.name in seen or name.startswith("_") or not block.is_certain:
            return False
        seen.add(source.name)
        outline = source.location.outline if source.location else None
        if outline and outline.exported is not None and name not in outline.exported:
            return False
        return self.binding(source, name, None, seen) is not None

    def global_value(self, module: Module, name: str, before: int | None) -> Any:
        if (dotted := f"{module.name}.{name}") in self.models:
            return self.models[dotted]
        outline = module.location.outline if module.location else None
        if self._is_patched(module, name) or (outline and name in outline.globals):
            return Unknown()
        if found := self.binding(module, name, before):
            return self._value(module, name, found[0])
        if name == "__name__":
            return module.name
        if name in self._builtins or hasattr(builtins, name):
            return self._builtins.get(name, External(name))
        may_be_written = "writes-names" in module.tricks and not name.startswith("__")
        is_implicit = name in ("__file__", "__path__", "__package__", "__spec__", "__builtins__")
        if module.stars or may_be_written or is_implicit or before is None:
            return Unknown()
        raise FaultError("NameError", is_reportable=False)

    def attribute(self, holder: Module | External, name: str) -> Any:
        dotted = f"{holder.name}.{name}"
        modelled = dotted.rpartition("_vendor.")[2]
        if modelled in self.models:
            return self.models[modelled]
        if isinstance(holder, External):
            return External(dotted)
        if dotted == "torch.__version__":
            return self._torch_version(holder)
        found = self.binding(holder, name)
        if found and found[0] != Imported(holder.name, name):
            return self.global_value(holder, name, None)
        if dotted in self._modules:
            return self._modules[dotted]
        if self.has(holder, name, None) is False:
            raise FaultError("AttributeError", is_reportable=False)
        return Unknown()

    def has(self, module: Module, name: str, user: Distribution | None) -> bool | None:
        dotted = f"{module.name}.{name}"
        found = self.binding(module, name)
        if (found and found[1]) or self._is_patched(module, name):
            return True if found and found[1] else None
        if (module.name, name) in self._undecided:
            return None
        if self._is_retired(module, name):
            return False
        self._undecided.add((module.name, name))
        if found:
            return None
        if dotted in self._modules:
            return self._modules[dotted].fault is None or None
        if self._finder.find(dotted):
            return None
        is_absent = self.absence.lacks_name(module, name, user, lambda: self._refuses(module, name))
        if is_absent:
            self._undecided.remove((module.name, name))
        return False if is_absent else None

    def _is_patched(self, module: Module, name: str) -> bool:
        holder = module.name.rpartition(".")[2]
        return f".{name}" in self._changes or f".{holder}.{name}" in self._changes

    def _refuses(self, module: Module, name: str) -> bool:
        return self._refusal(module, name) is not None

    def _is_retired(self, module: Module, name: str) -> bool:
        """Whether its `__getattr__` has an error just for this name, as numpy's has for `float`."""
        if "__getattr__" not in module.latest or name in module.latest:
            return False
        refusal = self._refusal(module, name)
        return bool(refusal) and self._refusal(module, "no_such_name") not in (None, refusal)

    def _refusal(self, module: Module, name: str) -> str | None:
        """The place at which its `__getattr__` is known to raise for the name."""
        hook = self.global_value(module, "__getattr__", None)
        if not isinstance(hook, Function) or (module.name, f"?{name}") in self._asking:
            return None
        self._asking.add((module.name, f"?{name}"))
        try:
            Evaluator(self).call(hook, [name], {})
        except FaultError as fault:
            return fault.message if fault.kind == "AttributeError" else None
        except CannotTellError:
            pass
        finally:
            self._asking.remove((module.name, f"?{name}"))
        return None

    def _value(self, module: Module, name: str, binding: Binding) -> Any:
        if binding is None or (module.name, f"={name}") in self._asking:
            return Unknown()
        self._asking.add((module.name, f"={name}"))
        try:
            if isinstance(binding, Imported):
                source = self.imported(binding.module)
                return self.attribute(source, binding.name) if binding.name else source
            if (name, binding) not in module.values:
                module.values[name, binding] = self._assigned(module, name, binding)
            return module.values[name, binding]
        except (FaultError, CannotTellError, RecursionError):
            return Unknown()
        finally:
            self._asking.remove((module.name, f"={name}"))

    def _assigned(self, module: Module, name: str, span: Span) -> Any:
        assert module.location
        node = parse_statement(module.location.statement(span))
        if node is None or isinstance(node, ast.FunctionDef):
            return Function(module, node) if node else Unknown()
        scope = Scope(module, span[0])
        Evaluator(self).run([node], scope)
        value = scope.names.get(name, Unknown())
        # An empty one is a registry, which other modules fill.
        if isinstance(value, list | dict | set) and (not value or module.location.changes(name)):
            return Unknown()
        return value

    def _torch_version(self, torch: Module) -> Any:
        version = self._modules.get("torch.version")
        value = self.global_value(version or torch, "__version__", None)
        if not isinstance(value, str) and torch.location:
            value = str(torch.location.distribution.version)
        return TorchVersion(value) if isinstance(value, str) else value

    def _import_module(self, name: str) -> Any:
        if name.startswith("."):
            raise CannotTellError
        return self.imported(name)

    def _hasattr(self, holder: object, name: str) -> bool:
        answer = self.has(holder, name, None) if isinstance(holder, Module) else None
        if answer is None:
            raise CannotTellError
        return answer

    def _getattr(self, holder: object, name: str, default: object = _NO_DEFAULT) -> Any:
        if not isinstance(holder, Module):
            raise CannotTellError
        if default is not _NO_DEFAULT and self.has(holder, name, None) is False:
            return default
        return self.attribute(holder, name)
