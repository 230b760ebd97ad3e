"""An epoch's line of the history as a TensorBoard event file."""

import struct
import time

from tensorboardX.proto.event_pb2 import Event
from tensorboardX.record_writer import masked_crc32c

from seqrec_dist.core.storage import Location
from seqrec_dist.distributed.messages import EpochRecord


def write_epoch(folder: Location, record: EpochRecord) -> None:
    """Writes an epoch's scalars.

    A file per epoch: object stores cannot append, and an epoch that is trained again replaces its own.
    """
    scalars = {"train/loss": record.loss, "train/targets_per_second": record.targets_per_second}
    for protocol, metrics in record.valid.items():
        scalars |= {f"valid_{protocol}/{name}": value for name, value in metrics.items() if name != "users"}
    event = Event(wall_time=time.time(), step=record.step)
    for tag, value in scalars.items():
        event.summary.value.add(tag=tag, simple_value=value)
    content = event.SerializeToString()
    checked = (part + struct.pack("<I", masked_crc32c(part)) for part in (struct.pack("<Q", len(content)), content))
    (folder / f"events.out.tfevents.{record.epoch:010d}.seqrec").write(b"".join(checked))
