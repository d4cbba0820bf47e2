"""Runs a snippet of docs/data.md on each file named, and prints how its `df` differs from the file's JSON."""

import json
import sys
from datetime import datetime, timezone


def columns_of(df):
    library = type(df).__module__.lstrip("_").split(".")[0]
    if library == "pandas":
        return {name: df[name].astype(object).where(df[name].notna(), None).tolist() for name in df}
    if library == "polars":
        return df.to_dict(as_series=False)
    return dict(zip(df.columns, zip(*df.fetchall())))


def is_same(read, written, may_be_float):
    if isinstance(read, datetime):
        return read.replace(tzinfo=timezone.utc) == datetime.fromisoformat(written)
    if may_be_float and type(written) is int and type(read) is float:
        return read == written
    return type(read) is type(written) and read == written


def differences(snippet, path):
    scope = {}
    exec(snippet.replace("streams.jsonl", path), scope)
    columns = columns_of(scope["df"])
    with open(path, encoding="utf-8") as file:
        lines = [json.loads(line) for line in file]
    for name in {name for line in lines for name in line}:
        written = [line.get(name) for line in lines]
        may_be_float = "pandas" in snippet and None in written
        for read, value in zip(columns[name], written, strict=True):
            if not is_same(read, value, may_be_float):
                yield f"{path}: {name} is {read!r}, not {value!r}"
                break


snippet, *paths = sys.argv[1:]
print(json.dumps([difference for path in paths for difference in differences(snippet, path)]))
