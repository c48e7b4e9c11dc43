"""A real S3 server on loopback: SeaweedFS, with one dummy login and one public bucket."""

import json
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from tests.support.conda import conda_prefix

KEY, SECRET = "dummy", "dummy-secret"
_IDENTITIES = [
    {"name": "anonymous", "actions": ["Read:public"]},
    {
        "name": "publisher",
        "credentials": [{"accessKey": KEY, "secretKey": SECRET}],
        "actions": ["Admin", "Read", "Write", "List"],
    },
]


@dataclass(frozen=True)
class S3:
    """It has the buckets `public` and `private`."""

    url: str

    @property
    def env(self):
        return {
            "AWS_ENDPOINT_URL": self.url,
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": "/dev/null",
            "AWS_SHARED_CREDENTIALS_FILE": "/dev/null",
        }

    @property
    def client(self):
        """With a login given, boto3 looks for none elsewhere."""
        config = Config(retries={"total_max_attempts": 1}, defaults_mode="legacy")
        session = boto3.Session(KEY, SECRET, region_name="us-east-1")
        return session.client("s3", endpoint_url=self.url, config=config)

    def objects(self, address):
        """By place in the site at an `s3://` address, each object's ETag and time."""
        bucket, _, prefix = address.removeprefix("s3://").partition("/")
        pages = self.client.get_paginator("list_objects_v2").paginate(
            Bucket=bucket, Prefix=f"{prefix}/"
        )
        return {
            each["Key"].removeprefix(f"{prefix}/"): (each["ETag"], each["LastModified"])
            for page in pages
            for each in page.get("Contents", ())
            if not each["Key"].endswith("/")
        }

    def copy(self, address, folder):
        """As `aws s3 sync` would, into a folder."""
        bucket, _, prefix = address.removeprefix("s3://").partition("/")
        client = self.client
        for place in self.objects(address):
            (folder / place).parent.mkdir(parents=True, exist_ok=True)
            held = client.get_object(Bucket=bucket, Key=f"{prefix}/{place}")
            (folder / place).write_bytes(held["Body"].read())
        return folder

    def lay_over(self, folder, address):
        bucket, _, prefix = address.removeprefix("s3://").partition("/")
        client = self.client
        for path in (path for path in folder.rglob("*") if path.is_file()):
            key = f"{prefix}/{path.relative_to(folder)}"
            client.put_object(Bucket=bucket, Key=key, Body=path.read_bytes())


def _free_ports(count):
    with ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in held]


@contextmanager
def s3_server(folder):
    (folder / "s3.json").write_text(json.dumps({"identities": _IDENTITIES}))
    parts = ("s3", "master", "volume", "filer")
    names = [f"{part}.{port}" for part in parts for port in ("port", "port.grpc")]
    ports = dict(zip([*names, "s3.port.iceberg"], _free_ports(len(names) + 1), strict=True))
    command = [conda_prefix("seaweedfs") / "bin/weed", "server", f"-dir={folder}", "-s3"]
    command += ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"]
    command += ["-master.volumeSizeLimitMB=1024", "-volume.max=100", "-s3.config=s3.json"]
    command += [f"-{name}={port}" for name, port in ports.items()]
    with (
        (folder / "log").open("wb") as log,
        subprocess.Popen(command, cwd=folder, stdout=log, stderr=log) as server,
    ):
        try:
            yield _ready(S3(f"http://127.0.0.1:{ports['s3.port']}"), folder / "log")
        finally:
            server.kill()


def _ready(s3, log):
    client = s3.client
    for _ in range(600):
        with suppress(BotoCoreError, ClientError):
            there = {bucket["Name"] for bucket in client.list_buckets()["Buckets"]}
            for name in {"public", "private"} - there:
                client.create_bucket(Bucket=name)
            client.put_object(Bucket="private", Key="ready", Body=bytes(1 << 16))
            return s3
        time.sleep(0.1)
    raise AssertionError(log.read_text())
