"""Download files with known checksums. A file that fails its checksum is never stored under its final name."""

import io
import logging
import tarfile
import zlib
from collections.abc import Collection, Mapping
from pathlib import Path, PurePosixPath

import requests

from ..errors import InputError, format_argument

MAX_RETRIES = 2
CONNECT_TIMEOUT_SECONDS = 4
READ_TIMEOUT_SECONDS = 30
MAX_ARCHIVE_MEMBER_BYTES = 2**26

_TIMEOUT = (CONNECT_TIMEOUT_SECONDS, READ_TIMEOUT_SECONDS)


class _ArchiveDownloader:
    """A pooch downloader that extracts files from one ``.tar.gz`` archive.

    The archive is downloaded again only if a file is requested a second time, which means that it failed its checksum.
    """

    def __init__(self, url: str, file_names: Collection[str]) -> None:
        self._url = url
        self._file_names = file_names
        self._unclaimed_files: dict[str, bytes] = {}

    def __call__(self, file_name: str, output_path: str, _registry: object) -> None:
        if file_name not in self._unclaimed_files:
            self._unclaimed_files = self._download_archive()
        Path(output_path).write_bytes(self._unclaimed_files.pop(file_name, b""))

    def _download_archive(self) -> dict[str, bytes]:
        """Download the archive and return the contents of the requested files, by name."""
        response = requests.get(self._url, timeout=_TIMEOUT)
        response.raise_for_status()
        try:
            with tarfile.open(fileobj=io.BytesIO(response.content)) as archive:
                return self._extract_files(archive)
        except (tarfile.TarError, EOFError, zlib.error, OSError) as error:
            raise ValueError("the archive is truncated or corrupt") from error

    def _extract_files(self, archive: tarfile.TarFile) -> dict[str, bytes]:
        """Read the regular members that have a requested base name into memory."""
        contents = {}
        for member in archive:
            file_name = PurePosixPath(member.name).name
            if file_name not in self._file_names or not member.isfile():
                continue
            file = archive.extractfile(member)
            if file is not None:
                contents[file_name] = file.read(MAX_ARCHIVE_MEMBER_BYTES)
        return contents


def download_files(url: str, checksums: Mapping[str, str], directory: Path) -> None:
    """Download the files that are missing from ``directory`` or do not match their checksum.

    Args:
        url: The URL of a directory, or of a ``.tar.gz`` archive, that contains the files.
        checksums: The SHA-256 of each file, by name.
        directory: Where the files are stored.

    Raises:
        InputError: If a file still cannot be downloaded after ``MAX_RETRIES`` retries.
    """
    import pooch  # not needed for local files

    if url.endswith(".tar.gz"):
        urls = {file_name: file_name for file_name in checksums}
        downloader = _ArchiveDownloader(url, checksums)
    else:
        urls = {file_name: f"{url}/{file_name}" for file_name in checksums}
        downloader = pooch.HTTPDownloader(timeout=_TIMEOUT)
    registry = pooch.Pooch(directory, "", registry=dict(checksums), urls=urls, retry_if_failed=MAX_RETRIES)

    logger = pooch.get_logger()
    original_log_level = logger.level
    logger.setLevel(logging.WARNING)
    try:
        for file_name in checksums:
            registry.fetch(file_name, downloader=downloader)
    except (requests.RequestException, ValueError) as error:
        raise InputError(
            f"cannot download {file_name} from {url}: {_describe_download_error(error)}. "
            f"Put {', '.join(checksums)} in a directory, and pass it as {format_argument('folder')} or SEMIGCN_DATA"
        ) from error
    finally:
        logger.setLevel(original_log_level)


def _describe_download_error(error: Exception) -> str:
    """Return the cause of a failed download, as a phrase for the error message."""
    if isinstance(error, requests.HTTPError) and error.response is not None:
        return f"the server returned HTTP {error.response.status_code}"
    if isinstance(error, requests.ConnectionError | requests.Timeout):
        return "the connection failed"
    if isinstance(error, requests.RequestException):
        return "the transfer was interrupted"
    return "the response is not the published file"
