"""moto's S3 server on loopback, which checks each signature, behind a layer that can disturb its answers."""

import json
import logging
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import boto3
from moto import settings
from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug import Request, Response
from werkzeug.serving import make_server

ANYTHING = {"Version": "2012-10-17", "Statement": [{"Effect": "Allow", "Action": "*", "Resource": "*"}]}
UNCHECKED = float("inf")


class S3Server:
    def __init__(self) -> None:
        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        self.moto = DomainDispatcherApplication(create_backend_app)
        self.seen: list[tuple[Request, int]] = []
        self.disturb: Callable[[Request, Response], Response] = lambda _, response: response
        self.server = make_server("127.0.0.1", 0, self.answer, threaded=True)
        self.url = f"http://127.0.0.1:{self.server.port}"
        threading.Thread(target=self.server.serve_forever, daemon=True).start()
        settings.INITIAL_NO_AUTH_ACTION_COUNT = UNCHECKED
        iam = self.client("iam", {"AccessKeyId": "first", "SecretAccessKey": "first"})
        iam.create_user(UserName="reader")
        iam.put_user_policy(UserName="reader", PolicyName="all", PolicyDocument=json.dumps(ANYTHING))
        self.key = iam.create_access_key(UserName="reader")["AccessKey"]
        role = iam.create_role(RoleName="visitor", AssumeRolePolicyDocument="{}")["Role"]["Arn"]
        iam.put_role_policy(RoleName="visitor", PolicyName="all", PolicyDocument=json.dumps(ANYTHING))
        self.session = self.client("sts", self.key).assume_role(RoleArn=role, RoleSessionName="visit")
        self.s3 = self.client("s3", self.key)
        self.s3.create_bucket(Bucket="models")
        settings.INITIAL_NO_AUTH_ACTION_COUNT = 0

    def client(self, service: str, key: dict[str, str]) -> Any:
        session = boto3.Session(key["AccessKeyId"], key["SecretAccessKey"], region_name="us-east-1")
        return session.client(service, endpoint_url=self.url)

    def answer(self, environ: Any, start_response: Any) -> Any:
        request = Request(environ)
        if "Authorization" not in request.headers:  # which moto cannot refuse without failing
            return Response("<Error><Code>AccessDenied</Code></Error>", 403)(environ, start_response)
        response = Response.from_app(self.moto, environ, buffered=True)
        if request.user_agent.string.startswith("stoker"):
            response = self.disturb(request, response)
            self.seen.append((request, response.status_code))
        return response(environ, start_response)

    def put(self, key: str, data: bytes) -> None:
        self.s3.put_object(Bucket="models", Key=key, Body=data)

    def upload(self, folder: Path, prefix: str) -> None:
        for file in folder.rglob("*"):
            if file.is_file():
                self.put(f"{prefix}/{file.relative_to(folder)}", file.read_bytes())

    def fetched(self) -> list[str]:
        """The files asked for since the last call."""
        names = [request.path.rsplit("/", 1)[1] for request, _ in self.seen if not request.args]
        self.seen.clear()
        return sorted(names)
