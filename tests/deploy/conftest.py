import pytest
import yaml

from tests.support.tools import run_program


@pytest.fixture(scope="session")
def manifests() -> list[dict]:
    return list(yaml.safe_load_all(run_program("kustomize", "build", "deploy/kubernetes/scaled")))
