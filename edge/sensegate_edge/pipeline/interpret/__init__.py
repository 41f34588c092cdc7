"""The Interpret stage: any vendor's message in, samples of named readings out (MSSI)."""

from sensegate_edge.pipeline.interpret.interpreter import Interpreter

__all__ = ["Interpreter"]
