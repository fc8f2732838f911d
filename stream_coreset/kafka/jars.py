"""Apache Kafka's own jars, resolved once by Maven and kept in the user's cache."""

import hashlib
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from platformdirs import user_cache_path

from stream_coreset.errors import NeedsOperator

_POM_PATH = Path(__file__).with_name("pom.xml")
_COPY_DEPENDENCIES_GOAL = "org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies"
_INSTALL_MESSAGE = (
    "a local Kafka needs Java 17 or later and Maven: install them (`apt install default-jre-headless maven`"
    " or `brew install maven`), or use `docker compose up` instead"
)


def build_java_command(
    main_class: str, *flags: str, version: str | None = None, class_path: Sequence[Path] = ()
) -> list[str]:
    """Return the command that runs one of Kafka's classes. The first call downloads about 45 MB.

    `version` defaults to the Kafka version in pom.xml. `class_path` adds entries, such as plugins.
    """
    java = shutil.which("java")
    if java is None or _read_java_major_version(java) < 17:
        raise NeedsOperator(_INSTALL_MESSAGE)
    # Using only the C1 compiler halves the start-up time.
    startup_flags = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Djava.awt.headless=true"]
    entries = [resolve_jar_directory(version) / "*", *class_path]
    return [java, *startup_flags, *flags, "-cp", os.pathsep.join(map(str, entries)), main_class]


def _read_java_major_version(java: str) -> int:
    banner = subprocess.run([java, "-version"], capture_output=True, text=True).stderr
    version = re.search(r'version "(\d+)', banner)
    return int(version[1]) if version else 0


def resolve_jar_directory(version: str | None = None) -> Path:
    """Return the directory of Kafka's jars, downloading them if needed."""
    cache = user_cache_path("stream-coreset")
    digest = hashlib.sha256(_POM_PATH.read_bytes() + (version or "").encode()).hexdigest()
    jars = cache / f"kafka-{digest[:12]}"
    if jars.is_dir():
        return jars
    maven = shutil.which("mvn")
    if maven is None:
        raise NeedsOperator(_INSTALL_MESSAGE)
    cache.mkdir(parents=True, exist_ok=True)
    # Downloaded to a temporary directory and renamed, so that an interrupted download is never used.
    with tempfile.TemporaryDirectory(dir=cache) as download_directory:
        shutil.copy(_POM_PATH, download_directory)
        command = [
            maven,
            "-q",
            "-B",
            _COPY_DEPENDENCIES_GOAL,
            "-DincludeScope=runtime",
            "-DoutputDirectory=jars",
            *([f"-Dkafka.version={version}"] if version else []),
        ]
        result = subprocess.run(command, cwd=download_directory, capture_output=True, text=True)
        if result.returncode:
            raise NeedsOperator(
                f"Maven could not fetch Kafka's jars: {(result.stdout + result.stderr)[:600]}"
            )
        try:
            Path(download_directory, "jars").rename(jars)
        except OSError:
            if not jars.is_dir():  # Otherwise another process finished first.
                raise
    return jars
