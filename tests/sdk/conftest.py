"""These tests run against the installed wheel, and a scripted model behind OPENAI_BASE_URL."""

import json
import os
from pathlib import Path

import pytest
from support import Model

INHERITED = {"PATH", "DOCKER_HOST", "SSL_CERT_FILE", "SSL_CERT_DIR", "PYENV_ROOT", "PYENV_VERSION", "TMPDIR"}


@pytest.fixture
def model():
    with Model() as model:
        yield model


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch, model):
    """The working directory, with a home of its own beside it. Code runs on the host."""
    for name in set(os.environ) - INHERITED - {"FARADAY_BINARY", "PYTHONPATH"}:
        monkeypatch.delenv(name)
    for name in ["home", "project"]:
        (tmp_path / name).mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("OPENAI_BASE_URL", model.url)
    monkeypatch.setenv("OPENAI_API_KEY", "sk-fake-0123456789")
    monkeypatch.chdir(tmp_path / "project")
    Path("faraday.yaml").write_text(json.dumps({"execution": {"backend": "host"}}))
    return Path.cwd()
