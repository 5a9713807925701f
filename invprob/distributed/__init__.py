"""Operators whose rows, and whose data, stay on the workers of a Dask cluster."""

from invprob.core.extras import require

require("distributed", "dask")

from invprob.distributed.nystrom import PartitionedNystrom  # noqa: E402
from invprob.distributed.operator import Partitioned  # noqa: E402

__all__ = ["Partitioned", "PartitionedNystrom"]
