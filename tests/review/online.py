from reconciler.review.models import ModelCheck
from reconciler.spec.loading.review import review

MODEL = "models/acme/m"


def findings_of(root, submission="", settings="kubernetes: {gpus: [NVIDIA L40S]}"):
    """What `validate --online` finds for the model in `root / MODEL`, as pairs of severity and message."""
    (root / "submissions").mkdir(exist_ok=True)
    (root / "reconciler.yaml").write_text(f"models: {{folders: [models]}}\n{settings}\n")
    (root / "submissions/m.yaml").write_text(f"model_repo: acme/m\n{submission}\n")
    check = ModelCheck(root)
    found = [(finding.severity, finding.message) for finding in review(root, (), [check]).findings]
    assert check.outage is None
    return found
