"""A disk that can fill up: a tmpfs of our own. Mounting one takes root."""

import os
import shutil
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

_ROOMY = "4g"  # a limit; only what is written takes memory


def can_mount():
    with tempfile.TemporaryDirectory() as folder, suppress(OSError, subprocess.CalledProcessError), Disk(Path(folder)):
        return True
    return False


class Disk:
    """`with` mounts it over an empty folder, which keeps its owner."""

    def __init__(self, folder):
        self.folder, self._ballast = folder, folder / "ballast"

    def __enter__(self):
        owner = self.folder.stat()
        self._mount(f"size={_ROOMY},mode=700,uid={owner.st_uid},gid={owner.st_gid}")
        return self

    def __exit__(self, *exception):
        subprocess.run(["umount", "--lazy", self.folder], check=True)

    def fill(self):
        self._mount(f"remount,size={shutil.disk_usage(self.folder).used + 2**25}")
        with self._ballast.open("wb", buffering=0) as ballast, suppress(OSError):
            while True:
                os.write(ballast.fileno(), bytes(2**20))

    def free(self):
        self._mount(f"remount,size={_ROOMY}")
        self._ballast.unlink()

    def _mount(self, options):
        subprocess.run(["mount", "-t", "tmpfs", "-o", options, "tmpfs", self.folder], check=True, capture_output=True)
