"""The Interpret stage: any vendor's message in, samples of named readings in standard units out.

It follows "MSSI: Middleware for Unified Semantic and Syntactic Interoperability in IoT", which
parses a message whatever its format and then classifies each field. The steps are:

1. `tree`, `tabular` and `schema_inference` find each value's names, unit, device and time.
2. `meanings` decides each field's attribute (`attribute_selection`) and unit. A unit is stated
   (`unit_selection`), or else it is a belief (`beliefs`) that `device_evidence` updates.
3. `conversion_plans` compiles those decisions, and `interpreter` caches and applies the plans.

Typed points need no first step. `points` takes them through the other two.
"""

from sensegate_edge.pipeline.interpret.interpreter import Interpreter

__all__ = ["Interpreter"]
