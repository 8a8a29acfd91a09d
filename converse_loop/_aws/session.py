"""A botocore session that is quick to start. Importing this loads botocore."""

import json
from typing import Any

import botocore.session
from botocore.loaders import JSONFileLoader


class _Files(JSONFileLoader):  # type: ignore[misc]
    """botocore reads its megabyte of endpoints into an `OrderedDict` for each object, which takes twice as long."""

    def load_file(self, file_path: str) -> Any:
        try:
            with open(f"{file_path}.json", "rb") as file:
                return json.load(file)
        except OSError:  # It is compressed, or in another folder.
            return super().load_file(file_path)


def new_session() -> Any:
    """Importing boto3 would bring S3's transfer manager along, for the very same clients."""
    session = botocore.session.get_session()
    session.get_component("data_loader").file_loader = _Files()
    return session
