"""Check up front that a command can write its outputs without destroying other files. Nothing here imports torch."""

import tempfile
from pathlib import Path

import safetensors

from ..errors import InputError

MODEL_FILE_NAME = "model.safetensors"
METRICS_FILE_NAME = "metrics.json"
_PREDICTION_FILE_NAMES = ("predictions.csv", "predictions.parquet", "embeddings.npz")
OUTPUT_NAMES_BY_COMMAND = {
    "fit": (*_PREDICTION_FILE_NAMES, MODEL_FILE_NAME, METRICS_FILE_NAME, "report.html"),
    "predict": _PREDICTION_FILE_NAMES,
    "evaluate": (*_PREDICTION_FILE_NAMES, METRICS_FILE_NAME, "report.html"),
    "explain": ("explanation.json", "explanation.svg"),
    "recommend": ("recommendations.csv", "recommendations.parquet", MODEL_FILE_NAME, METRICS_FILE_NAME),
}
_COMMAND_BY_MODEL_FORMAT = {"semigcn-node-classifier": "fit", "semigcn-recommender": "recommend"}


def check_output_directory(output_directory: Path, command: str, *input_paths: Path | None) -> None:
    """Create the output directory, and check that ``command`` would replace only its own earlier outputs.

    Raises:
        InputError: If the directory is not writable, or an input or another command's output would be replaced.
    """
    output_paths = [output_directory / name for name in OUTPUT_NAMES_BY_COMMAND[command]]
    resolved_paths = [path.resolve() for path in output_paths]
    for input_path in input_paths:
        if input_path and input_path.resolve() in resolved_paths:
            raise InputError(f"{input_path} would be overwritten; pass another directory as --out")
    check_writable(output_directory)
    for path in output_paths:
        if path.is_file() and command not in _find_possible_writers(path):
            raise InputError(
                f"{path} would be overwritten, and it is not from semigcn {command}; pass another directory as --out"
            )


def check_writable(output_directory: Path) -> None:
    """Create the output directory, and raise ``InputError`` if no file can be created in it."""
    try:
        output_directory.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=output_directory).close()
    except OSError as error:
        raise InputError(
            f"{output_directory} is not writable: {error.strerror}; pass another directory as --out"
        ) from error


def _find_possible_writers(path: Path) -> list[str]:
    """Return the commands that can have written the output file at ``path``, judging by the files beside it."""
    commands = [command for command, names in OUTPUT_NAMES_BY_COMMAND.items() if path.name in names]
    model_commands = _identify_model(path.with_name(MODEL_FILE_NAME))
    if len(commands) == 1:
        return commands
    if path.name == MODEL_FILE_NAME or set(model_commands) & set(commands):
        return model_commands
    if not model_commands and path.with_name(METRICS_FILE_NAME).is_file():
        return ["evaluate"]
    return ["predict"]


def _identify_model(path: Path) -> list[str]:
    """Return the commands that can have written a model file: none if it is missing or from another program."""
    if not path.is_file():
        return []
    try:
        with safetensors.safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
    except safetensors.SafetensorError:  # it is truncated, and training again is the remedy
        return list(_COMMAND_BY_MODEL_FORMAT.values())
    return [command for name, command in _COMMAND_BY_MODEL_FORMAT.items() if name == metadata.get("format")]
