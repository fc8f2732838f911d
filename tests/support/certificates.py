"""A temporary certificate authority and its certificates, created with openssl."""

import subprocess
from pathlib import Path

_NEW_KEY = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-days", "2"]


def create_authority(directory: Path, name: str) -> Path:
    return _run_openssl_request(directory, name, "-nodes", "-addext", "keyUsage=critical,keyCertSign")


def create_certificate(signer: Path, name: str, password: str | None = None) -> Path:
    """Create a certificate for 127.0.0.1. Its key has the same path with the suffix .key."""
    encryption = ["-passout", f"pass:{password}"] if password else ["-nodes"]
    signing = ["-CA", str(signer), "-CAkey", str(signer.with_suffix(".key"))]
    extensions = ["-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE"]
    return _run_openssl_request(signer.parent, name, *encryption, *signing, *extensions)


def _run_openssl_request(directory: Path, name: str, *options: str) -> Path:
    certificate_path = directory / f"{name}.pem"
    files = ["-out", str(certificate_path), "-keyout", str(certificate_path.with_suffix(".key"))]
    command = ["openssl", "req", "-x509", *_NEW_KEY, "-subj", f"/CN={name}", *files, *options]
    subprocess.run(command, check=True, capture_output=True)
    return certificate_path
