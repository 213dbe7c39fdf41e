"""Reports that wait on disk for the engine. Any number of processes may share a folder: a repeat changes nothing."""

import os
import re
import time
from contextlib import suppress
from hashlib import blake2b
from pathlib import Path


def default_folder(host: str, port: int) -> Path:
    """One folder for each engine, so that a report meant for staging never reaches production."""
    home = os.path.expanduser("~")
    if state := os.environ.get("XDG_STATE_HOME"):
        root = Path(state, "rules-engine")
    elif os.access(home, os.W_OK):
        root = Path(home, ".local", "state", "rules-engine")
    else:
        root = Path(os.environ.get("TMPDIR") or "/var/tmp", f"rules-engine-{os.geteuid()}")
    return root / re.sub(r"[^\w.-]", "_", f"spool-{host}-{port}")


def _suffix(job_id: str) -> str:
    return f"-{blake2b(job_id.encode(errors='replace'), digest_size=8).hexdigest()}.report"


class Spool:
    def __init__(self, folder: Path) -> None:
        self.folder = folder.absolute()

    def keep(self, job_id: str, body: bytes) -> Path:
        """Returns once the report would outlast a power cut."""
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.check_owner()
        path = self.folder / f"{time.time_ns()}-{os.urandom(4).hex()}{_suffix(job_id)}"
        draft = path.with_suffix(".draft")
        try:
            with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
                file.write(body)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
        folder = os.open(self.folder, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
        return path

    def waiting(self, job_id: str | None = None) -> list[Path]:
        """Oldest first."""
        suffix = ".report" if job_id is None else _suffix(job_id)
        with suppress(OSError), os.scandir(self.folder) as entries:
            names = sorted(entry.name for entry in entries if entry.name.endswith(suffix) and _is_ours(entry))
            return [self.folder / name for name in names]
        return []

    def set_aside(self, path: Path) -> Path:
        """Keep a report that the engine cannot read, out of the way of the others."""
        return path.replace(path.with_suffix(".rejected"))

    def check_owner(self) -> None:
        """Whoever owns the folder can delete what is in it. Root may own a mounted volume."""
        if self.folder.exists() and self.folder.stat().st_uid not in (os.geteuid(), 0):
            raise PermissionError(f"{self.folder} belongs to another user")


def _is_ours(entry: os.DirEntry[str]) -> bool:
    """We send these files with our token, so no other user may supply them."""
    with suppress(FileNotFoundError):
        return entry.is_file(follow_symlinks=False) and entry.stat().st_uid == os.geteuid()
    return False
