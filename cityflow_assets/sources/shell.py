"""Keeps the shell's variables from the S3 clients, which are told where to connect and as whom."""

import os
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager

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


@contextmanager
def without_shell_options() -> Iterator[None]:
    """Hide the variables while a client is created, which is when it reads them. No option can unset a session token.

    Only native code loses sight of the variables: `os.environ`, which other threads read, stays as it is.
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
