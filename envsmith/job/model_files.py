"""A model's small files, from a folder or the hub. Its weights and its code are never fetched."""

from __future__ import annotations

import logging
import os
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from envsmith.errors import UnfinishedError, UsageError
from envsmith.job.configs import read_json
from envsmith.sources.selection import Sources

_HUB_NAME = re.compile(r"\w[\w.-]{0,95}(/\w[\w.-]{0,95})?")


@dataclass(frozen=True)
class ModelFiles:
    """A local folder or a Hugging Face Hub repository, from which single files are read."""

    name: str
    revision: str | None = None
    # If not, only what is in the hub's cache on this machine is read.
    is_online: bool = True

    @classmethod
    def named(cls, name: str, revision: str | None = None) -> ModelFiles:
        path = Path(os.path.expanduser(name))
        if os.path.exists(path):
            return cls(str(path if path.is_dir() else path.parent))
        if not _HUB_NAME.fullmatch(name):
            fix = "Give a folder with a config.json, or a name on the hub such as org/model."
            raise UsageError.because("bad-input", f"there is no model at {name}", fix)
        return cls(name, revision)

    def file(self, name: str) -> Path | None:
        if not os.path.isdir(self.name):
            return self._downloaded(name)
        return path if (path := Path(self.name, name)).is_file() else None

    def json(self, name: str) -> dict[str, Any] | None:
        path = self.file(name)
        document = read_json(path) if path else None
        if path and not isinstance(document, dict):
            raise UsageError.because("bad-input", f"{path} holds no settings", "Save it again.")
        return document

    def _downloaded(self, name: str) -> Path | None:
        from huggingface_hub import errors, hf_hub_download  # Slow to import.
        from huggingface_hub.utils.tqdm import disable_progress_bars

        disable_progress_bars()
        logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
        try:
            offline = not self.is_online
            return Path(
                hf_hub_download(self.name, name, revision=self.revision, local_files_only=offline)
            )
        except errors.GatedRepoError as error:
            fix = "Accept its terms on the hub and set HF_TOKEN, or give a folder with its config."
            raise UsageError.because("bad-input", f"{self.name} is gated", fix) from error
        except (errors.RepositoryNotFoundError, errors.RevisionNotFoundError, ValueError) as error:
            message = f"{self.name} is neither a folder nor a model on the hub that you can access"
            fix = "Check the name and the revision; for a private model, set HF_TOKEN."
            raise UsageError.because("bad-input", message, fix) from error
        except errors.LocalEntryNotFoundError as error:
            # A mirror may say that a file is absent in no other way, and so does offline mode.
            if name != "config.json":
                return None
            if not self.is_online:
                message = f"{self.name} is not on this machine, and --source leaves the hub out"
                fix = f"Run `hf download {self.name} config.json`, or name a hub in HF_ENDPOINT."
                raise UsageError.because("bad-input", message, fix) from error
            message = f"cannot fetch the config.json of {self.name} from the hub"
            fix = "Check the name, the network and HF_TOKEN, or give a folder with its config."
            cause = [str(error.__cause__).partition("\n")[0]] if error.__cause__ else []
            raise UnfinishedError.because(
                "source-unreachable", message, fix, evidence=cause
            ) from error
        except errors.EntryNotFoundError:
            return None
        except errors.HfHubHTTPError as error:
            message = f"the hub did not return {name} of {self.name}: {str(error).splitlines()[0]}"
            raise UnfinishedError.because("source-unreachable", message, "Try again.") from error


def may_ask_the_hub(sources: Sources) -> bool:
    """Once the sources are limited, only a hub that the user has named is contacted."""
    return not sources.is_limited or bool(os.environ.get("HF_ENDPOINT"))


def read_model_config(repository: ModelFiles) -> dict[str, Any]:
    """An adapter has that of its base model."""
    config = repository.json("config.json")
    adapter = repository.json("adapter_config.json") if config is None else None
    if adapter and isinstance(base := adapter.get("base_model_name_or_path"), str):
        files = replace(ModelFiles.named(base), is_online=repository.is_online)
        config = files.json("config.json")
    if config is None:
        fix = "Give the folder that save_pretrained wrote, or a name on the hub."
        raise UsageError.because("bad-input", f"{repository.name} has no config.json", fix)
    return config
