"""Text classification at corpus scale."""

TYPE_CHECKING = False  # The command cannot deal with Ctrl-C until this module has been imported.
if TYPE_CHECKING:
    from fastcbm.classifier import Classifier, load
    from fastcbm.reviewing import review
else:

    def __getattr__(name):
        """Import the API, or a module such as `fastcbm.errors`, at its first use."""
        from importlib import import_module, util

        if name in __all__:
            module = "fastcbm.reviewing" if name == "review" else "fastcbm.classifier"
            globals()[name] = getattr(import_module(module), name)
            return globals()[name]
        if name.isidentifier() and not name.startswith("_") and util.find_spec(f"fastcbm.{name}"):
            return import_module(f"fastcbm.{name}")
        raise AttributeError(f"module 'fastcbm' has no attribute {name!r}")

    def __dir__():
        return sorted({*globals(), *__all__})


__version__ = "0.3.0"
__all__ = ["Classifier", "load", "review"]
