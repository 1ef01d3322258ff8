"""CAMEO: Markov chains over a policy's weights that find many ways to succeed. Free of Ray."""

from rayirl.cameo.compiled_step import CompiledStep

__all__ = ["CompiledStep"]
