"""One thread at a time builds networks.

The libraries patch `torch.nn.Module` for the whole process while they load. Two loads that overlap
leave the patch in place, and every later network without weights.
"""

from threading import RLock

BUILDING = RLock()
