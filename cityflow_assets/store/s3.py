"""The one place where S3 is set up, for the lake and for recipes.

Arrow's and Delta's clients would each follow AWS's chain of credentials in a way of its own. So botocore follows it
for both, and they are always given keys and a region. botocore moves no files: Arrow's threads read ahead of a query,
and one that calls Python while the process ends makes it crash.
"""

import os
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from cityflow_assets.core.errors import CityFlowError, Transient
from cityflow_assets.core.settings.lake import S3Access

USUAL_REGION = "us-east-1"
# Delta's client takes each of its options from the environment, in any letter case and also without `AWS_`.
CLIENT_OPTION = re.compile(
    r"""
    aws_\w+
    | access_key_id | secret_access_key | (session_)?token | skip_signature | unsigned_payload
    | role_\w+ | web_identity_token_file | container_(credentials|authorization)_\w+ | imdsv1_fallback
    | (metadata_)?endpoint(_url(_\w+)?)? | (default_)?region | bucket(_name)? | use_dualstack_endpoint
    | virtual_hosted_style_request | s3_express | request_payer | server_side_encryption | sse_\w+
    | checksum_algorithm | conditional_put | copy_if_not_exists | disable_(tagging|bulk_delete|system_certificates)
    | allow_(http|invalid_certificates) | proxy_(url|ca_certificate|excludes) | user_agent | default_content_type
    | (connect_|read_|pool_idle_)?timeout | pool_max_idle_per_host | http[12]_\w+ | randomize_addresses
    """,
    re.IGNORECASE | re.VERBOSE,
)
HARMLESS = ("AWS_CA_BUNDLE", "AWS_REQUEST_CHECKSUM_CALCULATION", "AWS_RESPONSE_CHECKSUM_VALIDATION")
NO_METADATA = "AWS_EC2_METADATA_DISABLED"
SET_BY_DELTA = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_REGION")
"""Delta's client copies these options into the environment, where child processes would find them."""

_one_at_a_time = threading.Lock()


class Setup(NamedTuple):
    region: str
    endpoint: str | None
    certificates: str | None
    key_id: str
    secret: str
    token: str | None = None


class S3:
    def __init__(self, access: S3Access, section: str) -> None:
        self._access, self._key_settings = access, f"{section}.access_key_id and {section}.secret_access_key"
        self._arrow_client = lru_cache(maxsize=1)(_arrow_client)

    @property
    def filesystem(self) -> Any:
        return self._arrow_client(self._setup())

    @property
    def delta_options(self) -> dict[str, str]:
        setup = self._setup()
        options = {
            "aws_access_key_id": setup.key_id,
            "aws_secret_access_key": setup.secret,
            "aws_session_token": setup.token,
            "aws_region": setup.region,
            "aws_conditional_put": "etag",
            "aws_endpoint_url": setup.endpoint,
            "aws_allow_http": setup.endpoint and "true",
            "certificate_path": setup.certificates,
        }
        return {name: value for name, value in options.items() if value}

    def _setup(self) -> Setup:
        access = self._access
        endpoint = access.endpoint and access.endpoint.rstrip("/")
        keys = [each.get_secret_value() for each in (access.access_key_id, access.secret_access_key) if each]
        if len(keys) == 1:
            raise CityFlowError(f"The settings {self._key_settings} go together.")
        if keys:
            return Setup(access.region or USUAL_REGION, endpoint, os.environ.get("AWS_CA_BUNDLE"), *keys)
        from botocore.exceptions import BotoCoreError, ClientError

        variables = frozenset(each for each in os.environ.items() if each[0].startswith("AWS_"))
        try:
            return _from_aws_chain(access.region, endpoint, variables)()
        # The last three are for expired keys, a missing program or token file, and a program's bad output.
        except (BotoCoreError, ClientError, RuntimeError, OSError, ValueError) as error:
            raise Transient(
                f"There are no S3 credentials: {str(error).strip().rstrip('.')}. Set up AWS's variables, a profile "
                f"or a role, or the settings {self._key_settings}."
            ) from None


@lru_cache(maxsize=4)
def _from_aws_chain(region: str | None, endpoint: str | None, variables: frozenset[Any]) -> Callable[[], Setup]:
    """Once for a process and its AWS `variables`, since it may take a request or run a program.

    What it returns renews temporary keys before they expire.
    """
    from botocore.configprovider import ConfiguredEndpointProvider
    from botocore.exceptions import NoCredentialsError
    from botocore.session import Session

    session = Session()
    region = region or os.environ.get("AWS_REGION") or session.get_config_variable("region") or USUAL_REGION
    session.set_config_variable("region", region)
    if not (endpoint or session.get_config_variable("ignore_configured_endpoint_urls")):
        configured = ConfiguredEndpointProvider(session.full_config, session.get_scoped_config(), "s3").provide()
        endpoint = configured and configured.rstrip("/")
    if endpoint and ".amazonaws.com" not in str(urlsplit(endpoint).hostname):
        session.get_component("credential_provider").remove("iam-role")  # Only Amazon knows an instance's role.
    if not (credentials := session.get_credentials()):
        raise NoCredentialsError
    certificates = session.get_config_variable("ca_bundle")
    return lambda: Setup(region, endpoint, certificates, *credentials.get_frozen_credentials()[:3])


def _arrow_client(setup: Setup) -> Any:
    from pyarrow.fs import S3FileSystem
    from requests.utils import get_environ_proxies, prepend_scheme_if_needed, select_proxy

    # It does not look at HTTPS_PROXY and NO_PROXY by itself.
    url = setup.endpoint or f"https://s3.{setup.region}.amazonaws.com"
    proxy = select_proxy(url, get_environ_proxies(url))
    with without_shell_options():
        return S3FileSystem(
            access_key=setup.key_id,
            secret_key=setup.secret,
            session_token=setup.token,
            region=setup.region,
            endpoint_override=setup.endpoint,
            # Parts that wait for a slow network would pile up in memory.
            background_writes=False,
            request_timeout=60,
            proxy_options=proxy and prepend_scheme_if_needed(proxy, "http"),
            tls_ca_file_path=setup.certificates,
        )


@contextmanager
def without_shell_options() -> Iterator[None]:
    """Hide the shell's variables while a client is created, which is when it reads them.

    No option can unset a session token. Only native code loses sight of the variables: `os.environ`, which other
    threads read, stays as it is.
    """
    with _one_at_a_time:
        names = [name for name in os.environ if CLIENT_OPTION.fullmatch(name) and name not in HARMLESS]
        names += [*SET_BY_DELTA, NO_METADATA]
        try:
            for name in names:
                os.unsetenv(name)
            # A client would otherwise ask a cloud's metadata address for a region, even when it is given one.
            os.putenv(NO_METADATA, "true")
            yield
        finally:
            for name in names:
                if name in os.environ:
                    os.putenv(name, os.environ[name])
                else:
                    os.unsetenv(name)
