"""Pictures of models and answers. Each function returns a matplotlib Figure, to show or save."""

from torchbelief.extras import needs

with needs("plot", "drawing"):
    from torchbelief.plot.answers import answer, confusion
    from torchbelief.plot.progress import reducts, search, training
    from torchbelief.plot.rule_bases import rules, sets

__all__ = ["answer", "confusion", "reducts", "rules", "search", "sets", "training"]
