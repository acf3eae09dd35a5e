"""A type checker for neural networks that draws what it finds.

>>> import modelviz as mv
>>> tokens = mv.Input("tokens", "u32[batch, 8]")
>>> mv.check(mv.Model(mv.Embedding(65, 16)(tokens))).outputs
{'embedding_0': f32[batch, 8, 16]}
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from modelviz._public import *  # noqa: F403
    from modelviz.graphlib.ops import *  # noqa: F403
else:
    import sys

    # The names are loaded at their first use, so that the command starts without them.

    def __getattr__(name: str) -> object:
        if name == "__all__" or (name[0] != "_" and name not in ("cli", "render", "graphlib")):
            import importlib

            public = importlib.import_module("modelviz._public")
            globals().update({each: getattr(public, each) for each in ("__all__", *public.__all__)})
        if name not in globals() and name[:1].isupper():
            from modelviz.graphlib.frontends.native.in_python import suggest_class

            raise AttributeError(
                f"module 'modelviz' has no attribute {name!r}; {suggest_class(name, globals())}"
            )
        if name not in globals():
            raise AttributeError(
                f"module 'modelviz' has no attribute {name!r}", name=name, obj=sys.modules[__name__]
            )
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*__getattr__("__all__"), *globals()})
