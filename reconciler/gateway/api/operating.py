"""Routes for the kubelet and Prometheus."""

from fastapi import APIRouter, Request, Response

from reconciler.gateway.metrics import MEDIA_TYPE

router = APIRouter()


@router.get("/healthz")
@router.get("/readyz")
async def health() -> Response:
    """Always answers ok: the gateway listens only once it has its routes, and keeps them through any outage."""
    return Response("ok\n", media_type="text/plain")


@router.get("/metrics")
async def metrics(request: Request) -> Response:
    return Response(request.app.state.metrics.text(), media_type=MEDIA_TYPE)
