"""Which of a folder's files are documents."""

import logging
import os
import re
from collections import defaultdict
from pathlib import Path

from headtrace.errors import InputError

# Hidden files, Office's lock files, editors' backups, and what file managers leave behind.
_UNSEEN = re.compile(r"(?i)\..*|~\$.*|.*~|thumbs\.db|desktop\.ini|__MACOSX|__pycache__", re.DOTALL)
_INSTALLED = ("node_modules", "site-packages")
_PICTURES = (".svg", ".eps", ".ps", ".png", ".jpg", ".jpeg", ".gif")  # some of these are written as text
_SECRET_NAME = re.compile(
    r"(?i).*\.(?:env|pem|key|ppk|tfvars|tfstate)|id_(?:rsa|dsa|ecdsa|ed25519)|htpasswd|kubeconfig|"
    r"(?:.*[-_.])?(?:credentials?|secrets?)(?:\.(?:json|ya?ml|toml|ini|cfg|conf|properties))?"
)
_PRIVATE_KEY = re.compile(rb"-----BEGIN [A-Z ]*PRIVATE KEY(?: BLOCK)?-----")
_CONTROL = re.compile(rb"[\0-\x06\x0e-\x19]")
_WIDE_MARKS = (b"\xff\xfe", b"\xfe\xff")
_OPENING_BYTES = 8192
_NAMED = 3  # files in a note


def files_in(folder: Path, known: tuple[str, ...]) -> list[Path]:
    """Those with a `known` suffix, and any other plain text, at any depth. A note names what is left out."""

    def refuse(error: OSError) -> None:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}. Check its permissions.")

    files, left_out = [], defaultdict[str, list[str]](list)
    for parent, folders, names in os.walk(folder, onerror=refuse):
        folders[:] = [name for name in folders if not _UNSEEN.fullmatch(name)]
        apart = {name for name in folders if name in _INSTALLED or Path(parent, name).is_symlink()}
        left_out["linked folders or installed packages"] += apart
        folders[:] = set(folders) - apart
        for file in (Path(parent, name) for name in names if not _UNSEEN.fullmatch(name)):
            if reason := _reason_against(file, known):
                left_out[reason].append(file.name)
            else:
                files.append(file)
    for reason, names in left_out.items():
        if shown := ", ".join(sorted(names)[:_NAMED]) + ", ..." * (len(names) > _NAMED):
            message = "Left out of %s, as %s: %s (%d in all)."
            logging.getLogger("headtrace").warning(message, folder, reason, shown, len(names))
    if not files:
        raise InputError(f"{folder} has no {', '.join(known)} or other text files. Name the files to read.")
    return sorted(files, key=lambda file: file.parts)


def _reason_against(file: Path, known: tuple[str, ...]) -> str | None:
    if not file.is_file():  # reading a pipe would never end
        return "not ordinary files"
    if (suffix := file.suffix.lower()) in known:
        return None
    try:
        with file.open("rb") as opened:
            opening = opened.read(_OPENING_BYTES)
    except OSError:
        return None  # reading it will name the cause
    if _SECRET_NAME.fullmatch(file.name) or _PRIVATE_KEY.search(opening):
        return "they may hold secrets"
    is_binary = _CONTROL.search(opening) and not opening.startswith((b"%PDF", *_WIDE_MARKS))
    return "not text or a format that is read" if is_binary or suffix in _PICTURES else None
