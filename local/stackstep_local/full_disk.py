"""Tells the runtime's callers when the disk is why a call failed. Functions and moto only say that it did."""

import json
import time

from stackstep_local.disk import Disk, WriteFailed
from stackstep_local.web import Application, Request, Response, aws_error


def explained_to_sdks(disk: Disk, application: Application) -> Application:
    def serve(request: Request) -> Response:
        began = time.monotonic()
        try:
            response = application(request)
        except WriteFailed as error:
            return aws_error(request, 500, "InternalFailure", str(error))
        problem = disk.problem_since(began)
        if problem and response.status == 500:
            return aws_error(request, 500, "InternalFailure", problem)
        return response

    return serve


def explained_to_users(disk: Disk, application: Application) -> Application:
    """Failures name the disk, `doctor` gets a finding, and other answers warn whoever follows a stalled workflow."""

    def serve(request: Request) -> Response:
        began = time.monotonic()
        response = application(request)
        problem = disk.problem_since(began)
        if problem and response.status >= 500:
            error = {"type": "InsufficientStorage", "message": problem, "traceback": None}
            problems = [{"code": "local_disk", "message": problem, "file": None, "line": None}]
            document = {"code": 507, "title": "Insufficient Storage", "explanation": problem}
            return Response.json(507, document | {"error": error, "errors": problems})
        if response.status == 200 and request.path.split("/")[2:] in (["v1", "health"], ["reader", "v1", "health"]):
            return _with_finding(response, disk.probe())
        warning = disk.probe() if disk.is_failing else None
        if warning:
            response.headers["X-Stackstep-Warning"] = json.dumps(warning)
        return response

    return serve


def _with_finding(response: Response, problem: str | None) -> Response:
    if problem is None:
        return response
    document = json.loads(response.body)
    document["findings"].append({"check": "disk", "status": "problem", "message": problem})
    return Response(200, json.dumps(document).encode(), response.headers)
