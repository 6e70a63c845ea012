"""The gates that a new revision must pass, in the order in which they run. The cheaper ones go first."""

from reconciler.checks.gates.adapter import AdapterCheck
from reconciler.checks.gates.embedding import EmbeddingCheck
from reconciler.checks.gates.evaluation.gate import EvaluationCheck
from reconciler.checks.gates.fidelity import FidelityCheck
from reconciler.checks.gates.safety import SafetyScore
from reconciler.checks.gates.stress.gate import StressCheck
from reconciler.core.gates import Gate

GATES: tuple[Gate, ...] = (
    AdapterCheck(),
    FidelityCheck(),
    EmbeddingCheck(),
    StressCheck(),
    EvaluationCheck(),
    SafetyScore(),
)
