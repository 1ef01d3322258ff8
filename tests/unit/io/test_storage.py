import numpy as np
import pytest

from rayirl.errors import StorageError
from rayirl.io import storage


def test_weights_that_cannot_be_read_are_not_called_damaged(tmp_path):
    """A damaged model is restored by training again, which an outage must not set off."""
    storage.write_model(tmp_path, {}, {"a": np.zeros(1)})
    (tmp_path / storage.WEIGHTS_FILE).unlink()
    (tmp_path / storage.WEIGHTS_FILE).mkdir()
    with pytest.raises(StorageError, match="cannot read"):
        storage.read_model(tmp_path)
