"""Which AWS region is meant. It needs no botocore, since a bearer key does not."""

import configparser
import functools
import os
import re

from uaifx.llm import InvalidRequestError

REGION_PATTERN = r"[a-z]{2,4}(?:-[a-z]+)+-\d+"


def configured_region() -> str | None:
    """From the environment, or else from the profile, whose files are read only once."""
    setting = os.environ.get
    region = (setting("AWS_REGION") or setting("AWS_DEFAULT_REGION") or "").strip()
    region = region or _profile_region(
        setting("AWS_DEFAULT_PROFILE") or setting("AWS_PROFILE") or "default",
        os.path.expanduser(setting("AWS_CONFIG_FILE", "~/.aws/config")),
        os.path.expanduser(setting("AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials")),
    )
    if region and not re.fullmatch(REGION_PATTERN, region):  # it becomes part of a host name
        raise InvalidRequestError(f"The AWS region must look like us-east-1, not {region!r}.")
    return region or None


@functools.lru_cache(maxsize=16)
def _profile_region(profile: str, config: str, credentials: str) -> str:
    places = {
        credentials: [profile],
        config: [f"profile {profile}", f'profile "{profile}"', *{"default"} & {profile}],
    }
    for path, sections in places.items():
        parser = configparser.RawConfigParser(strict=False)
        try:
            parser.read(path, encoding="utf-8-sig")
        except (configparser.Error, UnicodeDecodeError):  # their messages quote the file's keys
            raise InvalidRequestError(f"{path} is not an INI file in UTF-8.") from None
        for section in sections:
            if region := parser.get(section, "region", fallback=""):
                return region
    return ""
