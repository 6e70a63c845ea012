"""fp8, int8 and int4 as a stream: the bytes that llmcompressor would write, with no torch and no model in memory."""

from reconciler.packing.streaming.conversion import Conversion
from reconciler.packing.streaming.planning import plan_conversion

__all__ = ["Conversion", "plan_conversion"]
