"""What the Python examples share: their cluster's options, and finding a model's files."""

import argparse
import contextlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path

import tshard


def count(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is less than 1")
    return int(text)


def parser(description: str | None) -> argparse.ArgumentParser:
    result = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    where = result.add_argument_group("cluster", "$TSHARD_DAEMON if set, else a local one")
    choice = where.add_mutually_exclusive_group()
    choice.add_argument("--daemon", metavar="ENDPOINT", help="use this running cluster")
    choice.add_argument("--agents", type=count, help="start a local cluster of this size")
    where.add_argument("--memory", metavar="SIZE", help="of each local agent, such as 1GiB")
    return result


@contextlib.contextmanager
def cluster(options: argparse.Namespace) -> Iterator[tshard.Client]:
    """Gives a client, and turns what goes wrong with it or with a file into a message."""
    endpoint = None if options.agents else options.daemon or os.environ.get("TSHARD_DAEMON")
    if endpoint and options.memory:
        sys.exit("error: --memory is for a local cluster, which --agents starts")
    try:
        with (
            tshard.connect(endpoint)
            if endpoint
            else tshard.dev(options.agents, memory=options.memory)
        ) as client:
            yield client
    except ModuleNotFoundError as error:
        sys.exit(f"error: {error}; --help says what to install")
    except (tshard.Error, OSError, ValueError) as error:
        sys.exit(f"error: {error}")


def group_size(client: tshard.Client) -> int:
    sizes = [len(group.ranks) for group in client.groups() if group.name == "default"]
    if not any(sizes):
        raise tshard.UnavailableError("no rank is ready; see tshardctl status")
    return sizes[0]


def require_unused(client: tshard.Client, pattern: str) -> None:
    """An example replaces and deletes its tensors, so they must be nobody else's."""
    if client.tensors(pattern):
        raise ValueError(f"the cluster has tensors {pattern} already; delete them, or use --agents")


def model_folder(name: str) -> Path:
    """A folder as it is, or else the download of a model on the Hugging Face Hub."""
    if Path(name).is_dir():
        return Path(name)
    from huggingface_hub import snapshot_download

    files = ["config.json", "model.safetensors", "tokenizer.json"]
    return Path(snapshot_download(name, allow_patterns=files))
