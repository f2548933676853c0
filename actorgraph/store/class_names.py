"""How a class is named in stored bytes, and found again without importing anything."""

import sys
from types import ModuleType
from weakref import ref

_seen: dict[str, ref[type]] = {}
# Classes that their name does not lead to. They go before whatever the module has under that name.
_preferred: dict[str, ref[type]] = {}


class MisfitError(Exception):
    """Why a value cannot be taken apart or rebuilt. The codec adds the class and the remedy."""


class UnknownClassError(MisfitError):
    """This process has no data class of the stored name."""


class ClassName:
    """The stored name of a class. It does not keep the class alive."""

    __slots__ = ("_class", "_reachable", "text")

    def __init__(self, cls: type) -> None:
        self.text = name_of(cls)
        self._class = _seen[self.text] = ref(cls)
        self._reachable = _in_loaded_module(self.text) is cls

    def claim(self) -> str:
        """Make this the class that the name means. A function makes its classes anew at each call."""
        if self._reachable:
            _preferred.pop(self.text, None)
        else:
            _preferred[self.text] = self._class
        return self.text


def name_of(cls: type) -> str:
    # A spawned worker knows its parent's main module by another name.
    module = "__main__" if cls.__module__ == "__mp_main__" else cls.__module__
    return f"{module}:{cls.__qualname__}"


def find_class(name: str) -> type | None:
    """The class of that name, if the program already has one."""
    for found in (_alive(_preferred, name), _in_loaded_module(name), _alive(_seen, name)):
        if found is not None:
            return found
    return None


def loaded_class(module: str, name: str) -> type | None:
    """A class of an optional library, or None while nothing has imported it."""
    return _in_loaded_module(f"{module}:{name}")


def _alive(classes: dict[str, ref[type]], name: str) -> type | None:
    held = classes.get(name)
    return None if held is None else held()


def _in_loaded_module(name: str) -> type | None:
    module_name, _, path = name.partition(":")
    module = sys.modules.get(module_name)
    if not issubclass(type(module), ModuleType):
        return None
    # Plain attribute access could run a lazy module's hook, which imports.
    names = object.__getattribute__(module, "__dict__")
    for part in path.split("."):
        found = names.get(part)
        if not issubclass(type(found), type):
            return None
        names = vars(found)
    return found  # type: ignore[no-any-return]
