"""The connection to Temporal. What the flags leave open comes from the SDK's own variables and profiles."""

import asyncio
import json
import logging
from typing import Any

from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import Client
from temporalio.converter import (
    BinaryNullPayloadConverter,
    CompositePayloadConverter,
    DataConverter,
    JSONPlainPayloadConverter,
)
from temporalio.envconfig import ClientConfig
from temporalio.runtime import Runtime, TelemetryConfig
from temporalio.service import RPCError, RPCStatusCode

from agentsup_harnesses.exceptions import Error, UsageError

_PATIENCE = 15
_CREDENTIALS = "check TEMPORAL_API_KEY, the TEMPORAL_TLS variables, or the profile"


class Unreachable(Error):
    exit_code = 75


class _Unescaped(json.JSONEncoder):
    """The SDK's own encoder spends six or twelve bytes on each character outside ASCII."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.ensure_ascii = False


class _Payloads(CompositePayloadConverter):
    def __init__(self) -> None:
        super().__init__(BinaryNullPayloadConverter(), JSONPlainPayloadConverter(encoder=_Unescaped))


class Server:
    def __init__(self, address: str | None, namespace: str | None, queue: str) -> None:
        try:
            self._config = ClientConfig.load_client_connect_config()
        except (RuntimeError, ValueError, OSError) as error:
            raise UsageError(f"cannot use Temporal's configuration: {error}", _CREDENTIALS) from error
        self.address = address or self._config.get("target_host") or "localhost:7233"
        self.namespace = namespace or self._config.get("namespace") or "default"
        self.queue = queue

    async def connect(self) -> Client:
        logging.getLogger("temporalio").addHandler(logging.NullHandler())
        config = self._config.copy()
        config["target_host"] = self.address
        config["namespace"] = self.namespace
        # The SDK's own runtime logs to stdout. Ours is the default so that it is never freed: that can deadlock.
        Runtime.set_default(Runtime(telemetry=TelemetryConfig(logging=None)))
        converter = DataConverter(payload_converter_class=_Payloads)
        try:
            async with asyncio.timeout(_PATIENCE):
                client = await Client.connect(**config, data_converter=converter)
            await client.workflow_service.describe_namespace(DescribeNamespaceRequest(namespace=self.namespace))
        except RPCError as error:
            if error.status in (RPCStatusCode.UNAUTHENTICATED, RPCStatusCode.PERMISSION_DENIED):
                raise UsageError(f"Temporal refused the credentials: {error.message}", _CREDENTIALS) from error
            raise UsageError(f"Temporal refused the namespace: {error.message}", "check --namespace") from error
        except (RuntimeError, ValueError, TimeoutError) as error:
            problem = f"cannot reach a Temporal server at {self.address}"
            if config.get("tls") or config.get("api_key"):
                raise Unreachable(f"{problem}: {str(error)[:300] or 'no answer'}", _CREDENTIALS) from error
            raise Unreachable(problem, "`temporal server start-dev` starts one on localhost:7233") from error
        return client
