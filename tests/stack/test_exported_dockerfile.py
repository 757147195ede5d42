import pytest

from envsmith.model.lockfile import read_lock
from envsmith.sources.download import fetch_file
from envsmith.sources.http import FileClient
from envsmith.sources.selection import select_sources
from envsmith.util.progress import Progress
from tests.stack.conftest import LASTING_CACHE
from tests.support.images import docker_build
from tests.support.index import Index

pytestmark = [pytest.mark.long, pytest.mark.usefixtures("no_gpu")]
TAG = "envsmith-test:exported"


def test_the_exported_dockerfile_of_a_real_stack_trains(real, base, engine, tmp_path):
    lock = read_lock(real.folder / "pylock.toml")
    tools = [tool for p in lock.packages if p.source_build for tool in p.source_build.requires]
    artifacts = [package.artifact for package in [*lock.packages, *tools]]
    # Served from here, so that the builder needs no way out and no certificates.
    folder = tmp_path / "index"
    folder.mkdir()
    for artifact in set(artifacts):
        path = fetch_file(artifact, FileClient(select_sources()), LASTING_CACHE, Progress())
        (folder / path.name).symlink_to(path)
    text = real("export", "dockerfile", "--base", base).ok().stdout
    with Index(folder) as index:
        assert docker_build(engine, text, TAG, index.url) is None
    try:
        assert real("smoke", "--image", TAG, "--json").ok().checks["finetune"]["status"] == "passed"
    finally:
        engine.api.remove_image(TAG)
