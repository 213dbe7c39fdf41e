"""A throw-away certificate authority."""

import subprocess
from pathlib import Path

_CONFIG = """\
[req]
distinguished_name = name
[name]
[authority]
basicConstraints = critical, CA:TRUE
keyUsage = critical, keyCertSign
subjectKeyIdentifier = hash
[leaf]
subjectAltName = {names}
extendedKeyUsage = serverAuth, clientAuth
authorityKeyIdentifier = keyid
"""


class Certificates:
    """Writes into `folder` a new authority (`.ca`), and a certificate that it signed for `names` (`.cert`, `.key`)."""

    def __init__(self, folder, names="DNS:localhost, IP:127.0.0.1"):
        folder = Path(folder).absolute()
        folder.mkdir(parents=True, exist_ok=True)
        self.ca, self.cert, self.key = folder / "ca.pem", folder / "cert.pem", folder / "key.pem"
        (folder / "openssl.cnf").write_text(_CONFIG.format(names=names))
        request = "req -config openssl.cnf -newkey rsa:2048 -nodes"
        for arguments in (
            f"{request} -x509 -days 2 -extensions authority -subj /CN=test-authority -keyout ca.key -out ca.pem",
            f"{request} -subj /CN=test-server -keyout key.pem -out request.pem",
            "x509 -req -in request.pem -days 2 -CA ca.pem -CAkey ca.key -set_serial 1"
            " -extfile openssl.cnf -extensions leaf -out cert.pem",
        ):
            subprocess.run(["openssl", *arguments.split()], cwd=folder, check=True, capture_output=True)
