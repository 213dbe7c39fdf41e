"""Keeping passwords out of what people read."""

import re

_SECRETS = re.compile(r"""(?i)(://)[^/\s]*(?=@)|([?&][\w.-]{1,60}=|(?:password|secret|token|_key)=)[^&\s'"]+""")
_CREDENTIALS = re.compile(r"(?s)(?<=://).*@|\?.*")


def without_secrets(text: str, mask: str = "***") -> str:
    """Free text, with the passwords and query values of its URLs masked."""
    return _SECRETS.sub(lambda found: (found[1] or found[2]) + mask, text).encode(errors="replace").decode()


def without_credentials(url: str) -> str:
    """One URL, with no user, password or query."""
    return _CREDENTIALS.sub("", url)
