"""Fetches a model's config.json from the Hugging Face Hub. This is the only use that modelviz makes of the network."""

from __future__ import annotations

from huggingface_hub import errors, hf_hub_download

from modelviz.graphlib.base.errors import ModelvizError


def fetch_config(name: str) -> str:
    """The cached file for `hf:org/name`, which may go on with a `/folder` and an `@revision`."""
    place, _, revision = name.partition(":")[2].partition("@")
    parts = place.split("/")
    repository, file = "/".join(parts[:2]), "/".join([*parts[2:], "config.json"])
    try:
        if not all(part.strip(".") for part in parts):
            raise errors.HFValidationError
        return hf_hub_download(repository, file, revision=revision or None)
    except errors.HFValidationError:
        reason = "this is not the id of a model, which looks like hf:openai-community/gpt2"
    except errors.GatedRepoError:
        reason = (
            "the model is gated: accept its terms on its page, then log in with 'hf auth login' or HF_TOKEN"
        )
    except errors.RepositoryNotFoundError:
        reason = "the Hub has no such model; if it is private, log in with 'hf auth login' or HF_TOKEN"
    except errors.RevisionNotFoundError:
        reason = f"the model has no revision '{revision}'"
    except errors.LocalEntryNotFoundError as error:
        reason = f"its config is not in the cache, and {_why_not_fetched(error.__cause__)}"
    except errors.EntryNotFoundError:
        reason = (
            f"the model has no {file}; for a part of a pipeline, add its folder, as in hf:{repository}/unet"
        )
    except Exception as error:  # each version of the client has another HTTP library's exceptions
        reason = (
            f"its config can't be fetched: {type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
        )
    raise ModelvizError(f"{name}: {reason}")


def _why_not_fetched(cause: BaseException | None) -> str:
    if isinstance(cause, errors.OfflineModeIsEnabled):
        return "HF_HUB_OFFLINE is set"
    if status := getattr(getattr(cause, "response", None), "status_code", None):
        return f"the Hub answers with HTTP status {status}"
    return "the Hub can't be reached"
