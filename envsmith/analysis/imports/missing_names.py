"""Whether a module surely lacks a name. Every doubt counts as "it may have it"."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from envsmith.analysis.imports import outline as steps
from envsmith.analysis.imports.finder import Distribution, Finder, Location, exporters, mentions
from envsmith.analysis.imports.outline import Step
from envsmith.analysis.imports.values import Imported, Module

_LAZY_TABLE = r"_import_structure|_LazyModule"
_LAZINESS = r"(?i:lazy)|import_module"


@dataclass
class Declarations:
    """The names that a file binds in any branch, those for type checkers included."""

    names: set[str] = field(default_factory=set)
    stars: list[str] = field(default_factory=list)
    # What it imports from its own package for type checkers alone.
    typed: dict[str, Imported] = field(default_factory=dict)
    typed_stars: list[str] = field(default_factory=list)


def _flattened(block: Iterable[Step], is_typing: bool = False) -> Iterator[tuple[Step, bool]]:
    for step in block:
        yield step, is_typing
        if step[0] in (steps.MAYBE, steps.TYPING):
            yield from _flattened(step[2], is_typing or step[0] == steps.TYPING)
        elif step[0] == steps.IF:
            yield from _flattened((*step[3], *step[4]), is_typing)
        elif step[0] == steps.TRY:
            handled = (inner for _, handler in step[3] for inner in handler)
            yield from _flattened((*step[2], *step[4], *step[5], *handled), is_typing)


class MissingNames:
    """Searches a package's sources for every way in which a module could get a name."""

    def __init__(self, finder: Finder, listed: Mapping[str, str]) -> None:
        self._finder, self._listed = finder, listed
        self._declarations: dict[Location, Declarations] = {}
        self._lazy: dict[str, bool] = {}
        self._exporters: dict[str, dict[str, str]] = {}

    def declarations(self, name: str, location: Location) -> Declarations:
        if location not in self._declarations:
            self._declarations[location] = _declarations(Module(name, location))
        return self._declarations[location]

    def is_lazy(self, module: Module) -> bool:
        """Whether it lists its names in a table, and imports each when it is first asked for."""
        if module.name not in self._lazy:
            self._lazy[module.name] = self._has_lazy_table(module)
        return self._lazy[module.name]

    def _has_lazy_table(self, module: Module) -> bool:
        location = module.location
        if location is None or not location.is_package or location.outline is None:
            return False
        declared = self.declarations(module.name, location)
        if "replaces-itself" not in module.features and "__getattr__" not in declared.names:
            return False
        # The names for type checkers mirror the table, unless they serve only annotations.
        quoted = "|".join(f"[\"']{name}[\"']" for name in list(declared.typed)[:8])
        is_mirrored = declared.typed_stars or (quoted and location.matches(quoted))
        return location.matches(f"{_LAZY_TABLE}|{_LAZINESS}" if is_mirrored else _LAZY_TABLE)

    def lazy_origin(self, module: Module, name: str) -> Imported | None:
        """Where a lazy module would import the name from."""
        if module.location is None or not self.is_lazy(module):
            return None
        declared = self.declarations(module.name, module.location)
        if name in declared.names:
            return declared.typed.get(name)
        packages = []
        for star in declared.typed_stars:
            source = self._finder.find(star)
            if source and source.is_package:
                packages.append(star)
            elif source and name in self.declarations(star, source).names:
                return Imported(star, name)
        folder = module.name.replace(".", "/")
        origin = self._exporter(module.location.distribution, folder, name) if packages else None
        is_below = origin and any(f"{origin}.".startswith(f"{star}.") for star in packages)
        return Imported(origin, name) if origin and is_below else None

    def _exporter(self, distribution: Distribution, folder: str, name: str) -> str | None:
        """LlamaModel is likely below llama/, and the whole package may be thousands of files."""
        likely = [
            below
            for below in self._finder.folders[distribution.name]
            if below.startswith(f"{folder}/")
            and name.lower().startswith(below.rpartition("/")[2].replace("_", ""))
        ]
        for below in (*sorted(likely, key=lambda path: (-len(path), path)), folder):
            if below not in self._exporters:
                self._exporters[below] = exporters(distribution, f"{below}/")
            if origin := self._exporters[below].get(name):
                return origin
        return None

    def lacks_name(
        self, module: Module, name: str, user: Distribution | None, refuses: Callable[[], bool]
    ) -> bool:
        """`refuses` says whether the module's `__getattr__` is known to raise for the name."""
        location = module.location
        if location is None or location.outline is None or location.is_also_compiled:
            return False
        if re.fullmatch(r"__\w+__", name) or self._is_added_by_compiled_code(module.name, name):
            return False
        if self._may_define(module, location, name, refuses):
            return False
        return not _may_be_patched_in(module.name, name, location.distribution, user)

    def _may_define(
        self, module: Module, location: Location, name: str, refuses: Callable[[], bool]
    ) -> bool:
        owner, stub, word = location.distribution, location.stub, re.escape(name)
        names, is_lazy = self.declarations(module.name, location).names, self.is_lazy(module)
        is_listed = bool(self._listed.get(module.name))
        # A lazy table's stars lead to thousands of files; `lazy_origin` has a faster way.
        is_declared = self._declares(module.name, location, name, set(), typed=not is_lazy)
        if is_declared or (stub and self._declares(module.name, stub, name, set())):
            return True
        if "replaces-itself" in module.features or ("__getattr__" in names and not refuses()):
            # It makes names on demand, from its class or from strings in its package.
            if name.startswith("_") and mentions(owner, name, rf"self\.{word}\b"):
                return True
            if not (is_lazy or is_listed) or self.lazy_origin(module, name):
                return True
            return mentions(owner, name, rf"""["']([\w.]+[.:])?{word}["']""")
        if is_declared is None:  # It gets names in ways that cannot be followed.
            if not is_listed or name.startswith("_") or location.matches(rf"""["']{word}["']"""):
                return True
            return mentions(owner, name, rf"\b{re.escape(module.name)}\.{word}\b")
        # An empty module is there to be filled.
        return not names and mentions(owner, "setattr", r"setattr\((?!self|cls)")

    def _is_added_by_compiled_code(self, module: str, name: str) -> bool:
        pattern = self._listed.get(module) or self._listed.get(f"{module.partition('.')[0]}.*")
        return bool(pattern and re.fullmatch(pattern, name))

    def _declares(
        self, module: str, location: Location, name: str, seen: set[str], *, typed: bool = True
    ) -> bool | None:
        """None if it does not, but gets names from where they cannot be seen."""
        if location.outline is None or location.is_also_compiled:
            is_stubbed = location.stub and self._declares(module, location.stub, name, seen)
            return True if is_stubbed else None
        declared = self.declarations(module, location)
        if name in declared.names or name in location.outline.globals:
            return True
        features = location.outline.features
        # A package's __init__ can reach itself by its name.
        sees_itself = "holds-itself" in features or location.is_package
        is_open = "writes-names" in features or ("sets-attributes" in features and sees_itself)
        for star in (*declared.stars, *declared.typed_stars):
            source = self._finder.find(star) or _made_by_compiled_code(location.distribution, star)
            if star in seen or (not typed and source.is_package and star not in declared.stars):
                continue
            seen.add(star)
            exported = source.outline.exported if source.outline else None
            if exported is not None and not source.is_also_compiled:
                if name in exported:
                    return True
                continue
            answer = self._declares(star, source, name, seen)
            if answer or self._finder.find(f"{star}.{name}"):
                return True
            is_dynamic = "__getattr__" in self.declarations(star, source).names
            is_open = is_open or answer is None or is_dynamic
        return None if is_open else False

    def lacks_submodule(self, ancestors: list[Module], name: str, user: Module) -> bool:
        """For a submodule that has no file. Code can put one into sys.modules all the same."""
        parent = ancestors[-1].location
        if parent is None or (parent.kind != "namespace" and parent.outline is None):
            return False
        if parent.outline and name in self.declarations(ancestors[-1].name, parent).names:
            return False
        owner, word, top = parent.distribution, re.escape(name), ancestors[0]
        if owner.is_source and mentions(owner, name, rf"\.{word}\b"):
            return False  # Its build makes the module.
        if self._is_added_by_compiled_code(ancestors[-1].name, name):
            return False
        hook = top.location if "hooks-imports" in top.features else None
        if hook and hook.matches(f"""["']{word}["']"""):
            return False
        if f"{top.name}.*" not in self._listed and _may_supply(ancestors, user, name):
            return False
        dotted = re.escape(f"{ancestors[-1].name}.{name}")
        alias = rf"""modules(\[|\.setdefault\()\s*["']{dotted}["']"""
        sources = {owner, (user.location or parent).distribution}
        return not any(mentions(source, name, alias) for source in sources)


def _may_be_patched_in(
    module: str, name: str, owner: Distribution, user: Distribution | None
) -> bool:
    """Whether the module's package, or the one that imports it, assigns the name from outside."""
    dotted, word = re.escape(module), re.escape(name)
    if mentions(owner, "setattr(", rf"""setattr\(\s*sys\.modules\[["']{dotted}["']\]"""):
        return True
    # A file that patches a module must name it.
    names_it = rf"(?m)\A(?=[\s\S]*?\b{re.escape(module.rpartition('.')[2])}\b)[\s\S]*?"
    store = rf"^[ \t]*(?!self\b|cls\b)[\w.]+\.{word}\s*=[^=]"
    patch = rf"""{names_it}({store}|setattr\((?!self|cls)[^,]+,\s*["']{word}["'])"""
    return any(mentions(source, name, patch) for source in {owner, user or owner})


def _may_supply(ancestors: list[Module], user: Module, name: str) -> bool:
    """Whether an import hook or an edit of sys.modules in these may supply the submodule."""
    parts = "|".join(re.escape(part) for part in name.split("_") if part)
    for module in (*ancestors, user):
        if "hooks-imports" in module.features and module is not user:
            return True
        aliaser = module.location if "aliases-modules" in module.features else None
        if aliaser and (not aliaser.is_package or aliaser.matches(rf"(\b|_)({parts})")):
            return True
    return False


def _made_by_compiled_code(distribution: Distribution, module: str) -> Location:
    """Such a module has no file, but may have a stub."""
    return Location(distribution, module.replace(".", "/") + ".so", "compiled")


def _declarations(module: Module) -> Declarations:
    found, top = Declarations(), module.name.partition(".")[0]
    for step, is_typing in _flattened(module.outline.steps if module.outline else ()):
        if step[0] == steps.BIND:
            found.names.update(step[2])
        elif step[0] == steps.IMPORT:
            found.names.add(step[3] or step[2].partition(".")[0])
        elif step[0] == steps.FROM:
            source = module.absolute(step[2], step[3])
            is_typed = is_typing and source.partition(".")[0] == top
            for name, alias in step[4]:
                if name == "*":
                    (found.typed_stars if is_typed else found.stars).append(source)
                    continue
                found.names.add(alias)
                if is_typed:
                    found.typed.setdefault(alias, Imported(source, name))
    return found
